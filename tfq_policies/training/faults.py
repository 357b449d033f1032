"""What can go wrong inside XLA, which cannot raise: it returns a code instead."""

import enum
import functools

import tensorflow as tf

from tfq_policies.core.specs import Nest
from tfq_policies.errors import DivergenceError, EnvironmentFault


class Fault(enum.IntEnum):
    NONE = 0
    DIVERGED = 1
    NO_LEGAL_ACTION = 2
    REWARD = 3
    OBSERVATION = 4

    def code(self, happened: tf.Tensor) -> tf.Tensor:
        """Returns this fault as an int64 if any of `happened`, and otherwise 0. The largest code counts."""
        return tf.cast(tf.reduce_any(happened), tf.int64) * self.value


def is_not_finite(values: Nest) -> tf.Tensor:
    """Says whether any float in a nest is infinite or NaN."""
    floats = [leaf for leaf in tf.nest.flatten(values) if leaf.dtype.is_floating]
    return functools.reduce(
        tf.logical_or, [~tf.reduce_all(tf.math.is_finite(leaf)) for leaf in floats], tf.constant(False)
    )


def report(code: int, steps: int) -> None:
    """Raises the error that `code` stands for, if any."""
    if code == Fault.DIVERGED:
        raise DivergenceError(
            f"An update at step {steps:,} had a loss or gradient that is inf or NaN, and was not applied. "
            "Lower learning_rate or reward_scale, or scale the observations."
        )
    if code:
        gave = {
            Fault.NO_LEGAL_ACTION: "a mask with no legal action, on a step that does not end the episode",
            Fault.REWARD: "a reward that is NaN or infinite",
            Fault.OBSERVATION: "an observation that is NaN or infinite",
        }
        raise EnvironmentFault(f"After {steps:,} steps, the environment gave {gave[Fault(code)]}.")
