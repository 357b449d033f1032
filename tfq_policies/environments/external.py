"""Reads the steps of an environment whose loop someone else owns, just as `train` would read them."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
import tensorflow as tf

from tfq_policies.core import specs
from tfq_policies.environments import spaces
from tfq_policies.environments.gymnasium_batch import SerialBatch


class _Echo(gymnasium.Env):
    """Gives back whatever it was last told."""

    def __init__(self, observation_space: gymnasium.Space, action_space: gymnasium.Space, step: tuple) -> None:
        self.observation_space, self.action_space, self.told = observation_space, action_space, step

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        return self.told[0], self.told[-1]

    def step(self, action: Any) -> tuple:
        return self.told


def _every_value(space: gymnasium.Space) -> Any:
    """Returns a mask that allows every value of one leaf of the action, as a row for each element."""
    counts = specs.value_counts(spaces.action_spec(space))
    return tuple(np.ones(count, bool) for count in counts.flat)


class ExternalEnv(SerialBatch):
    """One environment. A discrete action always has a mask, which is all legal on a step that gives none.

    Attributes:
        has_seen_mask: Whether any step has given a mask.
    """

    def __init__(self, observation_space: gymnasium.Space, action_space: gymnasium.Space, example: Any, mask: Any):
        """`example` is an observation, and `mask` its mask, which shows the form of all those to come."""
        self.has_seen_mask = isinstance(example, Mapping) and specs.ACTION_MASK in example
        leaves = tf.nest.flatten(spaces.action_spec(action_space))
        if mask is None and all(leaf.dtype.is_integer for leaf in leaves):
            mask = spaces.map_leaves(lambda _, leaf: _every_value(leaf), action_space)
        self._echo = _Echo(observation_space, action_space, (example, {specs.ACTION_MASK: mask}))
        super().__init__([self._echo], None, ())
        self._unread_action = [np.zeros([1, *leaf.shape], leaf.dtype.as_numpy_dtype) for leaf in leaves]

    def read(self, observation: Any, mask: Any, outcome: tuple[float, bool, bool] | None) -> list[np.ndarray]:
        """Returns a flattened time step. `outcome` is the reward, terminated and truncated, or None at a start."""
        self.has_seen_mask |= mask is not None
        self._echo.told = (observation, *(outcome or ()), {specs.ACTION_MASK: mask})
        self._ended[0] = outcome is None
        return self.step(self._unread_action)

    def action(self, leaves: Sequence[np.ndarray]) -> Any:
        """Returns flattened actions `[1, ...]` in the action space's own form."""
        return self._build_action(leaves, 0)

    def _read_mask(self, mask: Any, is_last: bool) -> list[np.ndarray]:
        return super()._read_mask(mask, is_last=True)
