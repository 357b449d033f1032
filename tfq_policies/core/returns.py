"""Multi-step returns that stop where an episode does."""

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


def n_step_returns(window: Trajectory, gamma: float, n: int, starts: int | None = None) -> Returns:
    """Returns the `n`-step returns from the first `starts` frames of windows `[B, T]`; by default, all but the last.

    A return is cut short by the end of its episode or of the window. After a time limit, it bootstraps
    from the episode's own last observation.
    """
    step_type, next_step_type = window.step_type[:, :-1], window.next_step_type[:, :-1]
    reward, discount = window.reward[:, :-1], window.discount[:, :-1]
    # A reset in mid-episode, or a loop that stores no last frame, loses the next observation.
    is_cut_off = tf.equal(window.step_type[:, 1:], StepType.FIRST) & tf.not_equal(next_step_type, StepType.FIRST)
    is_transition = tf.not_equal(step_type, StepType.LAST) & (~is_cut_off | tf.equal(discount, 0))

    def ahead(values: tf.Tensor, steps: int) -> tf.Tensor:
        return (tf.pad(values[:, steps:], [[0, 0], [0, steps]]) if steps else values)[:, :starts]

    valid = going = ahead(is_transition, 0)
    rewards = tf.zeros_like(ahead(reward, 0))
    discounts = tf.cast(valid, rewards.dtype)
    ends = tf.range(tf.shape(valid)[1])
    for steps in range(min(n, reward.shape[1] or n)):
        going &= ahead(is_transition, steps) & tf.not_equal(discounts, 0)
        rewards += tf.where(going, discounts * ahead(reward, steps), 0)
        discounts = tf.where(going, discounts * gamma * tf.cast(ahead(discount, steps), rewards.dtype), discounts)
        ends += tf.cast(going, tf.int32)
    return Returns(rewards, discounts, ends, valid)
