"""Multi-step returns that stop where an episode does."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf
from tf_agents.trajectories import StepType, Trajectory


class Returns(NamedTuple):
    """The target of each start `[B, S]` is `rewards + discounts * value[ends]`.

    Attributes:
        rewards: The discounted sum of the rewards on the way.
        discounts: The weight of the bootstrap value: 0 after a termination.
        ends: The frame of the window to bootstrap from, int32.
        valid: Whether the start is a transition at all. An episode's last frame is not.
    """

    rewards: tf.Tensor
    discounts: tf.Tensor
    ends: tf.Tensor
    valid: tf.Tensor


def n_step_returns(
    window: Trajectory,
    gamma: float,
    n: int,
    starts: int | None = None,
    barrier: Callable[[tf.Tensor], tf.Tensor] = tf.identity,
) -> Returns:
    """Returns the `n`-step returns from the first `starts` frames of windows `[B, T]`; by default, all but the last.

    A return is cut short by the end of its episode or of the window. After a time limit, it bootstraps
    from the episode's own last observation. `barrier` is applied to what a compiler should compute only once.
    """
    step_type, next_step_type = window.step_type[:, :-1], window.next_step_type[:, :-1]
    reward, discount = window.reward[:, :-1], window.discount[:, :-1]
    # A reset in mid-episode, or a loop that stores no last frame, loses the next observation.
    is_cut_off = tf.equal(window.step_type[:, 1:], StepType.FIRST) & tf.not_equal(next_step_type, StepType.FIRST)
    is_transition = tf.not_equal(step_type, StepType.LAST) & (~is_cut_off | tf.equal(discount, 0))
    places = tf.range(tf.shape(reward)[1]) if starts is None else tf.range(starts)

    def ahead(values: tf.Tensor) -> tf.Tensor:
        """Returns `[B, S, n]`: what follows each start, padded past the end of the window."""
        if starts == 1:
            return values[:, None, :n]
        return tf.gather(tf.pad(values, [[0, 0], [0, n]]), places[:, None] + tf.range(n), axis=1)

    is_transition, factors = ahead(is_transition), gamma * tf.cast(ahead(discount), reward.dtype)
    weights = tf.constant(1, reward.dtype)
    if n > 1:
        is_transition, factors = barrier(is_transition), barrier(factors)
        weights = tf.math.cumprod(tf.where(is_transition, factors, 0), axis=-1, exclusive=True)
    counts, valid = is_transition & tf.not_equal(weights, 0), is_transition[..., 0]
    return Returns(
        tf.reduce_sum(tf.where(counts, weights * ahead(reward), 0), axis=-1),
        tf.where(valid, tf.reduce_prod(tf.where(counts, factors, 1), axis=-1), 0),
        places + tf.reduce_sum(tf.cast(counts, tf.int32), axis=-1),
        valid,
    )
