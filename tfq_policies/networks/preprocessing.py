"""What happens to an observation before the network: the user's own function, then frame stacking."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import StepType

from tfq_policies.core import specs
from tfq_policies.core.specs import Mark, Nest
from tfq_policies.errors import SpecError
from tfq_policies.networks.output_specs import output_specs


class Rescale:
    """A preprocessor that maps `low` to -1 and `high` to 1. Each is a number, or one for each element."""

    def __init__(self, low: Any, high: Any) -> None:
        low, high = np.asarray(low, np.float64), np.asarray(high, np.float64)
        if not np.all((low < high) & np.isfinite(low) & np.isfinite(high)):
            raise SpecError(f"Rescale needs finite bounds with low below high, but got {low} and {high}.")
        self._middle, self._scale = ((high + low) / 2).astype(np.float32), (2 / (high - low)).astype(np.float32)

    def __call__(self, features: tf.Tensor) -> tf.Tensor:
        return (tf.cast(features, tf.float32) - self._middle) * self._scale


class MoverFirst:
    """A preprocessor that shows a board as its mover sees it, so that one network need not learn the game twice.

    Each of two seats in turn adds a piece to its plane along `axis`. The `planes` change places when the second is to
    move, which is when the first has more pieces.
    """

    def __init__(self, axis: int, planes: Sequence[int]) -> None:
        self._axis, self._planes = axis + 1, planes

    def __call__(self, boards: tf.Tensor) -> tf.Tensor:
        planes, (first, second) = tf.unstack(boards, axis=self._axis), self._planes
        lead = tf.reduce_sum(tf.cast(planes[first], tf.float32) - tf.cast(planes[second], tf.float32), [1, 2])
        planes[first], planes[second] = planes[second], planes[first]
        return specs.where_rows(lead > 0, tf.stack(planes, self._axis), boards)


class _Specs:
    """Holds nests of specs where `tf.Module` does not wrap them for tracking."""

    def __init__(self, observation: Nest, frame: Nest, own_state: Nest, frame_stack: int) -> None:
        self.input = observation
        self.frame = specs.join_mask(frame, specs.split_mask(observation)[1])
        stacked = specs.stacked(frame, frame_stack)
        self.output = specs.join_mask(stacked, specs.split_mask(observation)[1])
        self.state = {"preprocessor": own_state} if tf.nest.flatten(own_state) else {}
        if frame_stack > 1:
            self.state |= {"frames": specs.batched(stacked), "started": tf.TensorSpec([], tf.bool)}


class Preprocessing(tf.Module):
    """Applies `function` to the features of an observation, and stacks the latest results on a new last axis.

    The action mask passes through. The state resets when an episode starts, and zeros are a valid first state.

    Args:
        observation_spec: The spec of one observation.
        function: Maps a batch of features to a batch of features, with TensorFlow ops. One that has a
            `state_spec` is called as `function(features, state)` and returns both; its state starts as zeros.
        frame_stack: How many frames to stack. An episode's first frame stands in for those before it.
        legacy: Whether networks are to read the results as they did in release 0.1, whose weights need that.
    """

    def __init__(
        self, observation_spec: Nest, function: Any = None, frame_stack: int = 1, legacy: bool = False
    ) -> None:
        super().__init__(name="preprocessing")
        self.function = function
        self.frame_stack = frame_stack
        self.legacy = legacy
        own_state = tensor_spec.from_spec(getattr(function, "state_spec", ()))
        frame = specs.split_mask(observation_spec)[0]
        if function is not None:
            frame = output_specs(lambda *inputs: self._apply(*inputs)[0], frame, own_state, legacy)
        if legacy:
            frame = tf.nest.map_structure(lambda leaf: specs.marked(leaf, Mark.LEGACY), frame)
        self._specs = _Specs(observation_spec, frame, own_state, frame_stack)

    @property
    def is_identity(self) -> bool:
        return self.function is None and self.frame_stack == 1

    @property
    def input_spec(self) -> Nest:
        return self._specs.input

    @property
    def frame_spec(self) -> Nest:
        """The spec of an observation after the function and before stacking, which is what a replay stores."""
        return self._specs.frame

    @property
    def output_spec(self) -> Nest:
        return self._specs.output

    @property
    def state_spec(self) -> Nest:
        return self._specs.state or ()

    def _apply(self, features: Nest, state: Nest) -> tuple[Nest, Nest]:
        if hasattr(self.function, "state_spec"):
            return self.function(features, state)
        return (features if self.function is None else self.function(features)), ()

    def __call__(self, observation: Nest, step_type: tf.Tensor, state: Nest) -> tuple[Nest, Nest]:
        """Returns the network's observation for a batch `[B]`, and the next state."""
        features, mask = specs.split_mask(observation)
        is_first = tf.equal(step_type, StepType.FIRST)
        own_state = state["preprocessor"] if "preprocessor" in self._specs.state else ()
        own_state = specs.where_rows(is_first, tf.nest.map_structure(tf.zeros_like, own_state), own_state)
        features, own_state = self._apply(features, own_state)
        next_state = {"preprocessor": own_state} if "preprocessor" in self._specs.state else {}
        if self.frame_stack > 1:
            newest = tf.nest.map_structure(lambda leaf: leaf[..., None], features)
            history = specs.where_rows(is_first | ~state["started"], newest, state["frames"])
            features = tf.nest.map_structure(lambda old, new: tf.concat([old[..., 1:], new], -1), history, newest)
            next_state |= {"frames": features, "started": tf.ones_like(is_first)}
        return specs.join_mask(features, mask), next_state or ()

    def newest_frame(self, output: Nest) -> Nest:
        """Returns the observation of `frame_spec` that an output ends with."""
        if self.frame_stack == 1:
            return output
        features, mask = specs.split_mask(output)
        return specs.join_mask(tf.nest.map_structure(lambda leaf: leaf[..., -1], features), mask)
