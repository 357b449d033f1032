"""Fits the length of lambda-returns to the TD errors that they are meant to remove.

Where one error says nothing of the next, the errors are the task's noise, which a long return would only add up.
Where they keep their sign from step to step, the values are biased, and a long return corrects that sooner.
"""

from typing import NamedTuple

import tensorflow as tf

MOST_TOLERANCE = 0.3  # In standardised returns.
_SHORTEST, _LONGEST = 0.7, 0.98
_TOLERATED_STEPS = 25  # So many steps' bias can hide which of two actions is the better.


class Trace(NamedTuple):
    """How far a return follows the stored actions.

    Attributes:
        decay: Lambda.
        tolerance: The difference in value within which the next action counts as greedy. Of two actions that seem
            about as good, the larger value is mostly error, which a max would add up.
    """

    decay: tf.Tensor | float
    tolerance: tf.Tensor | float = 0.0


def fitted(errors: tf.Tensor, valid: tf.Tensor) -> Trace:
    """Returns the trace for consecutive one-step `errors`, `[B, T]`. Its tolerance vanishes with their bias."""
    valid &= tf.math.is_finite(errors)
    errors = tf.where(valid, tf.cast(errors, tf.float32), 0)
    count = tf.maximum(tf.reduce_sum(tf.cast(valid, tf.float32)), 1)
    agreement = tf.nn.relu(tf.reduce_sum(tf.sign(errors[:, 1:] * errors[:, :-1])) / count)
    usual_size = tf.square(tf.reduce_sum(tf.sqrt(tf.abs(errors))) / count)  # Rare, large errors count for little.
    return Trace(
        tf.minimum(_SHORTEST + agreement, _LONGEST),
        tf.minimum(_TOLERATED_STEPS * agreement * usual_size, MOST_TOLERANCE),
    )
