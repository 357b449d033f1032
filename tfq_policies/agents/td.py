"""The one temporal-difference loss: `return + discount * target.evaluate(selector.greedy_actions)`."""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf
from tf_agents.trajectories import Trajectory, Transition

from tfq_policies.action_values.base import ActionValue, Estimate
from tfq_policies.agents.traces import Trace
from tfq_policies.core import randomness, specs
from tfq_policies.core.returns import Returns, lambda_returns, n_step_returns, transitions
from tfq_policies.core.specs import Nest
from tfq_policies.networks.heads import ElementLoss, ScalarHead, Target
from tfq_policies.networks.q_function import QFunction
from tfq_policies.xla.compilation import barrier

_WIDEST_GAP = 0.3  # In standardised returns. An action that is worse than this needs no help to look so.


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


class Targeted(NamedTuple):
    """Transitions `[B]` whose targets have been computed already. `step_type` is `[B, 1]`, as a window's."""

    step_type: tf.Tensor
    observation: Nest
    action: Nest
    target: Target
    valid: tf.Tensor


type Batch = Trajectory | Targeted
type Penalty = Callable[[ActionValue, Nest], tf.Tensor]


@dataclasses.dataclass(frozen=True)
class Terms:
    """What the target and its loss may have beyond stock's.

    Attributes:
        td_lambda: Gives lambda, which makes each return a lambda-return of the greedy policy. Without it, an n-step
            return counts whatever was done next, exploration included.
        trace: Gives a scalar head its trace instead, from its one-step errors `[B, T]` and which of them are real.
        ceiling: Gives the most that a return can be, at which a scalar head's lambda-return is clipped.
        action_gap: Gives the share of an action's shortfall from the best that is taken off such a return, which is
            advantage learning (Bellemare et al., 2016). Small differences then outgrow the network's errors.
        penalty: Maps the online action value and the stored actions to an addition to each transition's loss.
        additive: Whether the branches of an action are fitted to the target together, by their mean, or each alone.
    """

    td_lambda: Callable[[], tf.Tensor | float] | None = None
    trace: Callable[[tf.Tensor, tf.Tensor], Trace] | None = None
    ceiling: Callable[[], tf.Tensor | float] = lambda: math.inf
    action_gap: Callable[[], tf.Tensor | float] | None = None
    penalty: Penalty | None = None
    additive: bool = False


class _Next(NamedTuple):
    """What the target network makes of the frames that transitions lead to. The last two serve only a trace."""

    greedy: Estimate
    can_bootstrap: tf.Tensor
    is_greedy: tf.Tensor = ()
    taken: tf.Tensor = ()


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

    def __call__(self, batch: Batch, n_step: int, state: Nest, training: bool, seed: tf.Tensor) -> TdErrors:
        """Returns the errors of windows `[B, T]`. A recurrent network starts each from `state`."""
        if isinstance(batch, Targeted):
            value = self.online(batch.observation, batch.step_type[:, 0], training=training, seed=seed)[0]
            return self._errors(value, batch.action, batch.target, batch.valid, seed)
        if not tf.nest.flatten(self.online.state_spec):
            first = tf.nest.map_structure(lambda leaf: leaf[:, 0], self.targeted(batch, n_step, 1, seed))
            return self(first, n_step, state, training, seed)
        frames = (batch.observation, batch.step_type, state)
        value = self.online(*frames, training, seed)[0]
        after = self._next(self.target(*frames, seed=randomness.fold(seed, 0))[0], value, batch.action)
        after = tf.nest.map_structure(lambda leaf: leaf[:, 1:], after)
        target, valid = self._targets(batch, after, n_step, None, seed)
        return self._errors(value, batch.action, target, valid, seed, lambda leaf: leaf[:, :-1])

    def targeted(self, window: Trajectory, n_step: int, starts: int, seed: tf.Tensor) -> Targeted:
        """Returns the first `starts` transitions of each of the windows `[B, T]`, with their targets, `[B, starts]`."""
        frames = (window.observation, window.step_type, window.action)

        def next_of(observation: Nest, step_type: tf.Tensor, action: Nest) -> _Next:
            selector = self.online(observation, step_type)[0] if self.double else None
            return self._next(self.target(observation, step_type, seed=randomness.fold(seed, 0))[0], selector, action)

        if starts == 1 and (self.terms.td_lambda is None or n_step == 1):
            # Only the frame that the return ends on needs the network.
            returns = n_step_returns(window, self.gamma, n_step, 1, barrier=barrier)
            ends = returns.ends[:, 0]
            last = tf.nest.map_structure(lambda x: x[:, 1] if n_step == 1 else tf.gather(x, ends, batch_dims=1), frames)
            after = tf.nest.map_structure(lambda leaf: leaf[:, None], next_of(*last))
            target, valid = self._target(returns, after), returns.valid
        else:
            # A network need not take a time axis.
            later = tf.nest.map_structure(lambda leaf: tf.reshape(leaf[:, 1:], [-1, *leaf.shape[2:]]), frames)
            length = window.step_type.shape[1] - 1
            after = tf.nest.map_structure(lambda x: tf.reshape(x, [-1, length, *x.shape[1:]]), next_of(*later))
            target, valid = self._targets(window, after, n_step, starts, seed)
        observation, step_type, action = tf.nest.map_structure(lambda leaf: leaf[:, :starts], frames)
        return Targeted(step_type[..., None], observation, action, target, valid)

    def _next(self, target: ActionValue, online: ActionValue | None, action: Nest) -> _Next:
        selector = online if self.double and online is not None else target
        greedy = tf.nest.map_structure(tf.stop_gradient, selector.greedy_actions)
        estimate = target.estimate(greedy)
        after = _Next(estimate, tf.broadcast_to(target.has_legal_action, tf.shape(estimate.weights)[:-1]))
        if self.terms.td_lambda is None:
            return after
        is_greedy = specs.rows_equal(greedy, action, after.can_bootstrap.shape.rank)
        return after._replace(is_greedy=is_greedy, taken=target.evaluate_actions(action))

    def _targets(
        self, window: Trajectory, after: _Next, n_step: int, starts: int | None, seed: tf.Tensor
    ) -> tuple[Target, tf.Tensor]:
        """Returns the targets of the first `starts` frames, and which are transitions. `after` is of frames 1 to T."""
        follows = None
        if self.terms.td_lambda and n_step > 1:
            decay = self.terms.td_lambda()
            if isinstance(self.online.head, ScalarHead):
                return tf.nest.map_structure(lambda leaf: leaf[:, :starts], self._lambda_targets(window, after, decay))
            # A mixture of distributions is not their mean, so each return is given a random length instead.
            goes_on = after.is_greedy & (randomness.uniform(tf.shape(after.taken), randomness.fold(seed, 1)) < decay)
            follows = tf.roll(goes_on, 1, axis=1)
        returns = n_step_returns(window, self.gamma, n_step, starts, follows, barrier)
        ends = tf.maximum(returns.ends - 1, 0)
        after = tf.nest.map_structure(lambda leaf: tf.gather(leaf, ends, batch_dims=1), after)
        return self._target(returns, after), returns.valid

    def _lambda_targets(self, window: Trajectory, after: _Next, decay: tf.Tensor | float) -> tuple[Target, tf.Tensor]:
        valid = transitions(window)
        step = self._target(Returns(window.reward[:, :-1], self.gamma * window.discount[:, :-1], (), valid), after)
        best = step.mean(step.parts)[..., 0]
        errors = (step.rewards + step.discounts * best)[:, 1:] - after.taken[:, :-1]
        decay, tolerance = self.terms.trace(errors, valid[:, 1:]) if self.terms.trace else Trace(decay)
        as_good = tf.exp(-tf.abs(best - after.taken) / tf.cast(tolerance, best.dtype))
        # A comparison with NaN is false, so a value or a tolerance that gives one leaves a plain cut.
        trust = tf.where(after.is_greedy, tf.ones_like(best), tf.where(as_good > 0, as_good, 0))
        trust = tf.where(tf.not_equal(step.discounts, 0), trust, 0)
        next_value = best + tf.where(trust > 0, trust * (after.taken - best), 0)
        traces = tf.where(tf.roll(valid, -1, axis=1), tf.cast(decay, trust.dtype) * trust, 0)
        returns = lambda_returns(step.rewards, step.discounts, next_value, traces)
        if self.terms.action_gap:
            # The network has not seen a window's first frame, so that one keeps its plain return.
            shortfall = tf.pad(tf.where(best > after.taken, best - after.taken, 0)[:, :-1], [[0, 0], [1, 0]])
            returns -= tf.cast(self.terms.action_gap(), returns.dtype) * tf.minimum(shortfall, _WIDEST_GAP)
        ceiling = tf.cast(self.terms.ceiling(), returns.dtype)
        returns = tf.where(tf.math.is_finite(returns) & (returns > ceiling), ceiling, returns)
        return step._replace(rewards=tf.stop_gradient(returns), discounts=tf.zeros_like(returns)), valid

    def _target(self, returns: Returns, after: _Next) -> Target:
        dtype = after.greedy.parts.dtype
        discounts = tf.where(after.can_bootstrap, tf.cast(returns.discounts, dtype), 0)
        # Multiplying by a discount of 0 would not get rid of an infinite or NaN value.
        parts = specs.where_rows(tf.not_equal(discounts, 0), after.greedy.parts, tf.zeros((), dtype))
        rewards = tf.cast(self.reward_scale * returns.rewards, dtype)
        return Target(*map(tf.stop_gradient, (rewards, discounts, parts, after.greedy.weights)))

    def _errors(
        self,
        value: ActionValue,
        action: Nest,
        target: Target,
        valid: tf.Tensor,
        seed: tf.Tensor,
        starts: Callable[[tf.Tensor], tf.Tensor] = lambda leaf: leaf,
    ) -> TdErrors:
        """`starts` picks, from the frames that `value` is of, those that have a target."""
        estimate = tf.nest.map_structure(starts, value.estimate(action))
        if self.terms.additive and estimate.parts.shape[-2] > 1:
            estimate = Estimate.whole(tf.reduce_sum(estimate.weights[..., None] * estimate.parts, axis=-2))
        counts = valid[..., None] & (estimate.weights > 0)
        parts = specs.where_rows(counts, estimate.parts, tf.zeros((), estimate.parts.dtype))
        losses, errors = self.online.head.loss(parts, target, self.element_loss, seed)

        def total(values: tf.Tensor) -> tf.Tensor:
            return tf.reduce_sum(tf.where(counts, estimate.weights * values, 0), axis=-1)

        loss = total(losses)
        if self.terms.penalty:
            loss += tf.where(valid, starts(self.terms.penalty(value, action)), 0)
        # Errors of opposite sign in two branches must not cancel in a priority.
        size = total(tf.abs(errors))
        return TdErrors(loss, tf.where(total(errors) < 0, -size, size))
