"""Running statistics that put observations and returns in the units that a network learns well in."""

import math

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import StepType, Trajectory

from tfq_policies.action_values.base import ActionValue
from tfq_policies.action_values.rescaling import rescaled
from tfq_policies.core import moments, specs
from tfq_policies.core.moments import StepMoments
from tfq_policies.core.specs import Kind, Nest
from tfq_policies.networks.features import as_numbers, image_axes

_LARGE_IMAGE = 4_000  # Numbers in a leaf.
# Rewards are sparse until this share of the steps brings a reward or an ending that tells one policy from another.
_EVENTFUL_ENOUGH = 0.008
_SHIFT, _SCALE, _SPARSITY, _FEATURES = range(4)
_LARGEST_REWARD = 1  # Its place in the statistics.


class _Leaf:
    """Where the statistics of a leaf lie. Each element has its own, but an image's are by channel."""

    def __init__(self, spec: tf.TensorSpec, start: int) -> None:
        shared_axes = image_axes(spec) or ()
        self.axes = [0, *(1 + axis for axis in shared_axes)]
        self.shape = [1 if axis in shared_axes else size for axis, size in enumerate(spec.shape)]
        self.columns = slice(start, start + math.prod(self.shape))


def _is_quantity(spec: tf.TensorSpec) -> bool:
    """Says whether a leaf is in some units, as a category and a flag are not. A small image may hold codes."""
    kind = specs.kind_of(spec)
    if kind is Kind.PIXELS:
        return spec.shape.num_elements() < _LARGE_IMAGE
    is_flag = hasattr(spec, "minimum") and np.min(spec.minimum) >= 0 and np.max(spec.maximum) <= 1
    return spec.dtype.is_floating or (spec.dtype.is_integer and not is_flag and kind is not Kind.CATEGORICAL)


class Normalizer(tf.Module):
    """Standardises the numbers in observations, and maps returns to about unit spread and back.

    The statistics are averages over the batches given to `update`, in which later ones count for more.

    Args:
        observation_spec: The spec of an observation as it comes.
        wanted: For each leaf of its features, whether to standardise it if it is a quantity.
        gamma: The discount of the returns, or None to leave them as they are.
        is_exploring: An output of 0 stands for the mean return. For a learner that explores, it stands for a return
            of 0 while rewards are sparse: where steps cost something, that draws it to what it has not tried.
    """

    def __init__(
        self, observation_spec: Nest, wanted: list[bool], gamma: float | None, is_exploring: bool = True
    ) -> None:
        super().__init__(name="normalizer")
        features, mask = specs.split_mask(observation_spec)
        leaves: list[_Leaf | None] = []
        outputs, width = [], 0
        for spec, is_wanted in zip(tf.nest.flatten(features), wanted, strict=True):
            leaves.append(leaf := _Leaf(spec, width) if is_wanted and _is_quantity(spec) else None)
            outputs.append(as_numbers(spec) if leaf else spec)
            width = leaf.columns.stop if leaf else width
        output_spec = specs.join_mask(tf.nest.pack_sequence_as(features, outputs), mask)
        self._leaves, self._output_spec = (lambda: leaves), (lambda: output_spec)  # A module would wrap the nests.
        self._gamma, self._is_exploring, self._width = gamma, is_exploring, width
        self._applied = tf.constant([0.0, 1.0, 1.0] + [0.0] * 2 * width)
        self._is_idle = not width and gamma is None
        if not self._is_idle:
            # Acting reads only this: three numbers about returns, then each feature's mean, then 1 / its deviation.
            self._applied = tf.Variable(self._applied, False, name="applied")
            self._sizes = (1, 1, 1, len(StepMoments._fields), width, width)
            self._statistics = tf.Variable(tf.zeros([sum(self._sizes)], tf.float64), False, name="statistics")

    @property
    def output_spec(self) -> Nest:
        return self._output_spec()

    @property
    def scale(self) -> tf.Tensor:
        """How much return one unit of the network's output stands for."""
        return self._applied[_SCALE]

    @property
    def sparsity(self) -> tf.Tensor:
        """1 while every step has looked alike to the learner, and 0 once rewards give it enough to go on."""
        return self._applied[_SPARSITY]

    def ceiling(self) -> tf.Tensor | float:
        """Returns the standardised return of earning the largest reward so far on every step."""
        if self._gamma is None or self._gamma == 1:
            return math.inf
        largest = tf.cast(self._statistics[_LARGEST_REWARD], tf.float32)
        # Before the first reward there is no bound, and a bonus for novelty must count.
        return tf.where(largest > 0, (largest / (1 - self._gamma) - self._applied[_SHIFT]) / self.scale, math.inf)

    def observation(self, observation: Nest) -> Nest:
        """Returns a batch of observations as the network takes them. A feature that has never varied is 0."""
        if not self._width:
            return observation
        features, mask = specs.split_mask(observation)
        rows = tf.split(self._applied[_FEATURES:], 2)

        def standardized(values: tf.Tensor, leaf: _Leaf) -> tf.Tensor:
            statistics = (tf.reshape(row[leaf.columns], leaf.shape) for row in rows)
            return moments.standardized(tf.cast(values, tf.float32), *statistics)

        pairs = zip(tf.nest.flatten(features), self._leaves(), strict=True)
        flat = [standardized(values, leaf) if leaf else values for values, leaf in pairs]
        return specs.join_mask(tf.nest.pack_sequence_as(features, flat), mask)

    def windows(self, windows: Trajectory) -> Trajectory:
        """Returns windows `[B, T]` as the agent learns from them. Their returns are the real ones, standardised."""
        windows = windows._replace(observation=self.observation(windows.observation))
        if self._gamma is None:
            return windows
        shift = self._applied[_SHIFT] * (1 - self._gamma * windows.discount)
        return windows._replace(reward=(windows.reward - shift) / self.scale)

    def action_value(self, value: ActionValue) -> ActionValue:
        """Returns the network's action value in the units of the task's rewards."""
        return value if self._gamma is None else rescaled(value, self.scale, self._applied[_SHIFT])

    def update(self, windows: Trajectory, pace: tf.Tensor | float = 1.0) -> None:
        """Takes in the first observation of each of the windows `[B, T]`, and all their transitions.

        After the first batch, a `pace` below 1 makes the batch count for less.
        """
        if self._is_idle:
            return
        batches, largest, optimism, steps, means, variances = tf.split(self._statistics.read_value(), list(self._sizes))
        counts = tf.not_equal(windows.step_type, StepType.LAST)
        rate = tf.where(batches > 0, tf.cast(pace, tf.float64) * 3 / (batches + 3), 1)
        rate = tf.where(tf.reduce_any(counts), rate, 0)
        applied = [tf.cast(self._applied[:_FEATURES], tf.float64)]
        if self._gamma is not None:
            r, g = (tf.where(counts, tf.cast(part, tf.float64), 0) for part in (windows.reward, windows.discount))
            g *= self._gamma
            totals = tf.reduce_sum(tf.stack([r, g, r * r, r * g, g * g]), [1, 2])
            steps += rate * (totals / tf.maximum(tf.reduce_sum(tf.cast(counts, tf.float64)), 1) - steps)
            largest = tf.maximum(largest, tf.reduce_max(tf.abs(r)))
            mean, variance = StepMoments(*tf.unstack(steps)).return_moments()
            sparsity = tf.nn.relu(1 - moments.eventful_share(r + g * mean, counts, largest[0]) / _EVENTFUL_ENOUGH)
            optimism += rate * (sparsity * float(self._is_exploring) - optimism)
            # Rewards are seldom independent, and a better policy moves the mean, so returns spread further than that.
            drift = mean * (0.05 + 0.15 * optimism[0] + 0.15 * float(not self._is_exploring))
            scale = tf.maximum(tf.sqrt(variance + drift**2), largest[0] / 4)
            applied = [tf.stack([mean * (1 - optimism[0]), tf.where(scale > 0, scale, 1), sparsity])]
        if self._width:
            mean, variance = self._feature_moments(windows)
            variances = (1 - rate) * (variances + rate * tf.square(mean - means)) + rate * variance
            means += rate * (mean - means)
            applied += [means, tf.where(variances > 1e-70, tf.math.rsqrt(variances), 0)]
        self._statistics.assign(tf.concat([batches + tf.sign(rate), largest, optimism, steps, means, variances], 0))
        self._applied.assign(tf.cast(tf.concat(applied, 0), tf.float32))

    def _feature_moments(self, windows: Trajectory) -> list[tf.Tensor]:
        pairs = zip(tf.nest.flatten(specs.split_mask(windows.observation)[0]), self._leaves(), strict=True)
        found = [
            moments.trimmed_moments(tf.cast(values[:, 0], tf.float64), leaf.axes) for values, leaf in pairs if leaf
        ]
        return [tf.concat([tf.reshape(part, [-1]) for part in parts], 0) for parts in zip(*found, strict=True)]
