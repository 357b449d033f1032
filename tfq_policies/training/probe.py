"""Tells whether two policies are the same function, by what they make of a few made-up observations."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import restart

from tfq_policies.core import specs
from tfq_policies.core.specs import Nest
from tfq_policies.policies.preprocessed import PreprocessedPolicy

_ROWS, _MOST_NUMBERS = 4, 64


def observations(spec: Nest) -> Nest:
    """Returns a batch that fits `spec`, and is always the same. Every action is legal."""

    def leaf(part: tf.TensorSpec) -> np.ndarray:
        # The golden ratio spreads the values evenly, with no random generator that could change between releases.
        shape, dtype = (_ROWS, *part.shape), part.dtype.as_numpy_dtype
        shares = (np.arange(1, np.prod(shape) + 1) * 0.6180339887 % 1).reshape(shape)
        low = np.clip(-1e3, getattr(part, "minimum", 0), getattr(part, "maximum", 1)).astype(float)
        high = np.minimum(getattr(part, "maximum", 1), low + 2e3)
        return np.ones(shape, bool) if part.dtype.is_bool else (low + shares * (high - low)).astype(dtype)

    return tf.nest.map_structure(leaf, spec)


def fingerprint(policy: PreprocessedPolicy) -> list[float]:
    """Returns some of the preprocessor's outputs and the greedy values, or none if they cannot be repeated."""
    step = restart(tf.nest.map_structure(tf.constant, observations(policy.time_step_spec.observation)), _ROWS)
    inputs = policy.preprocessing

    def numbers() -> list[float]:
        features, _ = inputs(step.observation, step.step_type, specs.zeros(inputs.state_spec, _ROWS))
        value, _ = policy.action_value(step, policy.get_initial_state(_ROWS))
        flat = np.concatenate([np.ravel(leaf) for leaf in tf.nest.flatten(features)], dtype=float)
        return np.nan_to_num([*flat[:: len(flat) // _MOST_NUMBERS + 1], *np.ravel(value.max)]).tolist()

    try:
        first = numbers()
        return first if agree(first, numbers()) else []
    except tf.errors.InvalidArgumentError:  # The user's code may refuse an observation that its task never gives.
        return []


def agree(first: Sequence[float] | np.ndarray, second: Sequence[float] | np.ndarray) -> bool:
    """Says whether two sets of outputs differ by no more than two processors' rounding might."""
    if np.shape(first) != np.shape(second):
        return False
    return np.allclose(first, second, rtol=1e-2, atol=1e-3 * np.median(np.abs(first)) + 1e-6, equal_nan=True)
