"""The one temporal-difference loss: `return + discount * target.evaluate(selector.greedy_actions)`."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf
from tf_agents.trajectories import Trajectory, Transition

from tfq_policies.action_values.base import ActionValue, Estimate
from tfq_policies.core import randomness, specs
from tfq_policies.core.returns import n_step_returns
from tfq_policies.core.specs import Nest
from tfq_policies.networks.heads import ElementLoss, Target
from tfq_policies.networks.q_function import QFunction
from tfq_policies.xla.compilation import barrier


class TdErrors(NamedTuple):
    """Each is `[B]`, or `[B, T - 1]` for a recurrent network, and 0 where a frame starts no transition."""

    loss: tf.Tensor
    error: tf.Tensor


def as_window(transition: Transition, has_time: bool) -> Trajectory:
    """Returns transitions `[B]` as windows `[B, 2]`, or consecutive ones `[B, T]` as `[B, T + 1]`."""
    before, step, after = transition
    if not has_time:
        before, step, after = tf.nest.map_structure(
            lambda leaf: leaf[:, None], (before, step._replace(state=()), after)
        )

    def extended(values: Nest, last: Nest) -> Nest:
        return tf.nest.map_structure(lambda leaf, end: tf.concat([leaf, end[:, -1:]], axis=1), values, last)

    unused = (step.action, (), after.step_type, after.reward, after.discount)
    frames = extended((before.step_type, before.observation), (after.step_type, after.observation))
    return Trajectory(*frames, *extended(unused, unused))


type Batch = Trajectory
"""What a loss is taken over. It has a `step_type`, `[B, T]`."""


@dataclasses.dataclass(frozen=True)
class Terms:
    """What the target and its loss may have beyond stock's.

    Attributes:
        penalty: Maps the online action value and the stored actions to an addition to each transition's loss.
    """

    penalty: Callable[[ActionValue, Nest], tf.Tensor] | None = None


class TdLoss(NamedTuple):
    """What defines the loss, apart from the data.

    Attributes:
        double: Whether the online network selects the next action (van Hasselt et al., 2016).
    """

    online: QFunction
    target: QFunction
    double: bool
    gamma: float
    reward_scale: float
    element_loss: ElementLoss
    terms: Terms = Terms()

    def __call__(self, window: Trajectory, n_step: int, state: Nest, training: bool, seed: tf.Tensor) -> TdErrors:
        """Returns the errors of windows `[B, T]`. A recurrent network starts each from `state`."""
        is_recurrent = bool(tf.nest.flatten(self.online.state_spec))
        returns = n_step_returns(window, self.gamma, n_step, None if is_recurrent else 1, barrier)
        frames = (window.observation, window.step_type)
        if is_recurrent:
            value, _ = self.online(*frames, state, training, seed)
            estimate = tf.nest.map_structure(lambda leaf: leaf[:, :-1], value.estimate(window.action))
            after = self._next_estimate(self.target(*frames, state, seed=randomness.fold(seed, 0))[0], value)
            after = tf.nest.map_structure(lambda leaf: tf.gather(leaf, returns.ends, batch_dims=1), after)
        else:
            returns, first, action = tf.nest.map_structure(lambda leaf: leaf[:, 0], (returns, frames, window.action))
            value = self.online(first[0], first[1], training=training, seed=seed)[0]
            estimate = value.estimate(action)
            last = tf.nest.map_structure(
                lambda leaf: leaf[:, 1] if n_step == 1 else tf.gather(leaf, returns.ends, batch_dims=1), frames
            )
            selector = self.online(*last)[0] if self.double else None
            after = self._next_estimate(self.target(last[0], last[1], seed=randomness.fold(seed, 0))[0], selector)

        dtype = estimate.parts.dtype
        next_estimate, can_bootstrap = after
        discounts = tf.where(can_bootstrap, tf.cast(returns.discounts, dtype), 0)
        # Multiplying by a discount of 0 would not get rid of an infinite or NaN value.
        next_parts = specs.where_rows(tf.not_equal(discounts, 0), next_estimate.parts, tf.zeros((), dtype))
        rewards = tf.cast(self.reward_scale * returns.rewards, dtype)
        target = Target(*map(tf.stop_gradient, (rewards, discounts, next_parts, next_estimate.weights)))
        counts = returns.valid[..., None] & (estimate.weights > 0)
        parts = specs.where_rows(counts, estimate.parts, tf.zeros((), dtype))
        losses, errors = self.online.head.loss(parts, target, self.element_loss, seed)

        def total(values: tf.Tensor) -> tf.Tensor:
            return tf.reduce_sum(tf.where(counts, estimate.weights * values, 0), axis=-1)

        # Errors of opposite sign in two branches must not cancel in a priority.
        size = total(tf.abs(errors))
        loss = total(losses)
        if self.terms.penalty:
            penalty = (
                self.terms.penalty(value, window.action)[:, :-1] if is_recurrent else self.terms.penalty(value, action)
            )
            loss += tf.where(returns.valid, penalty, 0)
        return TdErrors(loss, tf.where(total(errors) < 0, -size, size))

    def _next_estimate(self, target: ActionValue, online: ActionValue | None) -> tuple[Estimate, tf.Tensor]:
        selector = online if self.double and online is not None else target
        estimate = target.estimate(tf.nest.map_structure(tf.stop_gradient, selector.greedy_actions))
        return estimate, tf.broadcast_to(target.has_legal_action, tf.shape(estimate.weights)[:-1])
