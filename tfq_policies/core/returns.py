"""Multi-step returns that stop where an episode does. A discount is negative where the turn passes to an opponent."""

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


def transitions(window: Trajectory) -> tf.Tensor:
    """Says which of the frames of windows `[B, T + 1]` start a transition, `[B, T]`."""
    # A reset in mid-episode, or a loop that stores no last frame, loses the next observation.
    is_first, leads_to_first = (tf.equal(types, StepType.FIRST) for types in (window.step_type, window.next_step_type))
    is_cut_off = is_first[:, 1:] & ~leads_to_first[:, :-1]
    return tf.not_equal(window.step_type[:, :-1], StepType.LAST) & (~is_cut_off | tf.equal(window.discount[:, :-1], 0))


def n_step_returns(
    window: Trajectory,
    gamma: float,
    n: int,
    starts: int | None = None,
    follows: tf.Tensor | None = None,
    barrier: Callable[[tf.Tensor], tf.Tensor] = tf.identity,
) -> Returns:
    """Returns the `n`-step returns from the first `starts` frames of windows `[B, T + 1]`; by default, from `T`.

    A return is cut short by the end of its episode or of the window, and before a transition that it may not
    follow, by `follows`, `[B, T]`. After a time limit, it bootstraps from the episode's own last observation.
    `barrier` is applied to what a compiler should compute only once.
    """
    reward, discount = window.reward[:, :-1], window.discount[:, :-1]
    places = tf.range(tf.shape(reward)[1]) if starts is None else tf.range(starts)

    def ahead(values: tf.Tensor) -> tf.Tensor:
        """Returns `[B, S, n]`: what follows each start, padded past the end of the window."""
        if starts == 1:
            return values[:, None, :n]
        return tf.gather(tf.pad(values, [[0, 0], [0, n]]), places[:, None] + tf.range(n), axis=1)

    is_transition, factors = ahead(transitions(window)), gamma * tf.cast(ahead(discount), reward.dtype)
    weights = tf.constant(1, reward.dtype)
    if n > 1:
        if follows is not None:
            is_transition &= ahead(follows) | (tf.range(n) < 1)
        is_transition, factors = barrier(is_transition), barrier(factors)
        weights = tf.math.cumprod(tf.where(is_transition, factors, 0), axis=-1, exclusive=True)
    counts, valid = is_transition & tf.not_equal(weights, 0), is_transition[..., 0]
    return Returns(
        tf.reduce_sum(tf.where(counts, weights * ahead(reward), 0), axis=-1),
        tf.where(valid, tf.reduce_prod(tf.where(counts, factors, 1), axis=-1), 0),
        places + tf.reduce_sum(tf.cast(counts, tf.int32), axis=-1),
        valid,
    )


def lambda_returns(rewards: tf.Tensor, discounts: tf.Tensor, values: tf.Tensor, traces: tf.Tensor) -> tf.Tensor:
    """Returns `G[t] = rewards[t] + discounts[t] * (values[t] + traces[t] * (G[t + 1] - values[t]))`. All are `[B, T]`.

    With traces of lambda after a greedy action and 0 after any other, this is Watkins's (1989) Q(lambda).

    Args:
        discounts: With gamma in them.
        values: Of the state that each transition leads to.
        traces: From 0 to 1. Where one is 0, what follows may be anything. The last is not used.
    """

    def step_back(later: tf.Tensor, step: tuple[tf.Tensor, ...]) -> tf.Tensor:
        reward, discount, value, trace = step
        return reward + discount * (value + tf.where(trace > 0, trace * (later - value), 0))

    # A loop, since LLVM's time to compile a chain of steps doubles with each.
    steps = tuple(map(tf.transpose, (rewards, discounts, values, tf.pad(traces[:, :-1], [[0, 0], [0, 1]]))))
    return tf.transpose(tf.scan(step_back, steps, tf.zeros_like(rewards[:, 0]), reverse=True))
