"""What an agent does to train, kept apart from it so that a user's subclass may use any name that stock leaves free.

The settings stay on the agent, under stock's private names, since programs assign to them.
"""

import contextlib
import functools
import math
from collections.abc import Iterator
from typing import Any

import tensorflow as tf
from tf_agents.agents import data_converter
from tf_agents.agents.dqn.dqn_agent import DqnLossInfo
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.trajectories import Trajectory
from tf_agents.utils import common

from tfq_policies.agents import replicas, summaries, td, updates
from tfq_policies.agents.descent import Descent, Loss, Update
from tfq_policies.agents.target import TargetTracker
from tfq_policies.core import masking, randomness
from tfq_policies.core.specs import Nest
from tfq_policies.networks.q_function import QFunction
from tfq_policies.xla import compilation, faithful
from tfq_policies.xla.python_state import PythonState

_SETTINGS = (
    *("_q_network", "_target_q_network", "_observation_and_action_constraint_splitter", "_optimizer", "_gamma"),
    *("_td_errors_loss_fn", "_reward_scale_factor", "_gradient_clipping", "_train_step_counter", "_update_target"),
    *("_debug_summaries", "_summarize_grads_and_vars", "_enable_summaries"),
)
_FAULT = "Loss is inf or nan, or its gradient is, or an action is outside its spec. The weights are unchanged"

type Step = tuple[Update, dict[str, tf.Tensor], tf.Tensor]
"""An update, the Q-values for debug summaries, and a number that is NaN unless the update was applied."""


class Trainer:
    """Computes the loss of `agent`, and takes its steps.

    Attributes:
        count: The number of updates. The agent's `train_step_counter` may be the global step, and shared.
        target_updater: The agent's `_update_target`, if that is no user's, so that a step may include it.
    """

    def __init__(
        self,
        agent: Any,
        online: QFunction,
        target: QFunction,
        tau: float,
        max_gradient_norm: float | None,
        jit_compile: bool | None,
        seed: int,
        terms: td.Terms,
    ) -> None:
        self.online, self.target, self.tau, self.jit_compile, self.terms = online, target, tau, jit_compile, terms
        self.tracker = TargetTracker(online.network, target.network)
        self.count: Any = None
        self.target_updater: Any = None
        self.is_recurrent = bool(tf.nest.flatten(online.state_spec))
        self._agent, self._seed = agent, seed
        self._max_gradient_norm = None if max_gradient_norm == math.inf else max_gradient_norm
        self._prepared: list[object] = []

        def state() -> PythonState:
            return PythonState().with_attributes(agent, _SETTINGS)

        self._compiled_step = faithful.Faithful("agent.train", self._whole_step, state, jit_compile)
        # Replicas cannot meet inside a nested function, so only what each does alone is compiled.
        self._compiled_differentiate = faithful.Faithful("agent.train", self.differentiate, state, jit_compile)

    def td_loss(self) -> td.TdLoss:
        agent = self._agent
        element_loss = compilation.with_autograph(agent._td_errors_loss_fn)
        settings = (agent.double is True, agent._gamma, agent._reward_scale_factor, element_loss)
        return td.TdLoss(self.online, self.target, *settings, self.terms)

    def prepare_optimizer(self) -> None:
        """Has the optimizer make its variables. Until it must, a program may still set it up, or set the weights."""
        optimizer, weights = self._agent._optimizer, self.online.network.trainable_weights
        if optimizer is not None and weights and list(map(id, [optimizer, *weights])) != list(map(id, self._prepared)):
            updates.create_optimizer_variables(optimizer, weights)
            self._prepared = [optimizer, *weights]

    def descent(self) -> Descent:
        self.prepare_optimizer()
        agent = self._agent
        norms = (agent._gradient_clipping, self._max_gradient_norm)
        return Descent(self.online.network, agent._optimizer, *norms, self.count)

    def differentiate(self, window: td.Batch, weights: tf.Tensor | None, state: Nest, sparse: bool = False) -> Update:
        loss = functools.partial(self._window_loss, window, weights, state, True, self.td_loss())
        return self.descent().differentiate(loss, sparse)

    def loss(self, experience: Nest, weights: tf.Tensor | None, training: bool, td_loss: td.TdLoss) -> LossInfo:
        """Returns the loss of a `Trajectory` or a `Transition`, and writes its summaries."""
        agent, window = self._agent, self._as_window(experience)
        info, parts = self._window_loss(self._with_faults_marked(window), weights, (), training, td_loss)
        if not compilation.in_xla():
            step = tf.cast(agent.train_step_counter, tf.int64)
            summaries.write_loss(
                info, parts, summaries.q_values(td_loss, window) if agent.debug_summaries else {}, step
            )
            if agent.summarize_grads_and_vars:
                summaries.write_weights(self.online.network, step)
        return info

    def train(self, experience: Nest, weights: tf.Tensor | None, cause: str | None) -> LossInfo:
        """Takes a step and writes its summaries. Given a `cause`, it calls the agent's `_loss`, uncompiled."""
        agent, network = self._agent, self.online.network
        self.tracker.follow_adaptation()
        self.prepare_optimizer()
        # Summaries describe the agent before the step, and the condition for writing them may read its counter.
        records = False if compilation.in_xla() else tf.summary.should_record_summaries()
        may_record = tf.get_static_value(records) in (True, None)
        step = tf.cast(agent.train_step_counter, tf.int64) if may_record else None
        if may_record and agent.summarize_grads_and_vars:
            summaries.write_variables(network, step)
            if not cause:
                summaries.write_weights(network, step)

        if cause:
            faithful.report("agent.train", "uncompiled", cause)
            update, values, checked = self._hooked_step(experience, weights)
        else:
            weights = None if weights is None else tf.convert_to_tensor(weights, dtype_hint=tf.float32)
            take_step = self._replica_step if randomness.is_replica() else self._compiled_step
            update, values, checked = take_step(self._as_window(experience), weights)
        if not compilation.in_xla():
            tf.debugging.check_numerics(checked, _FAULT)
        if agent._update_target is not self.target_updater:
            compilation.with_autograph(agent._update_target)()

        if may_record:
            with tf.summary.record_if(records):
                summaries.write_loss(update.info, update.losses, values, step)
                if update.gradients:
                    summaries.write_gradients(network, update.gradients, step)
        return update.info

    @contextlib.contextmanager
    def int64_step(self) -> Iterator[None]:
        """Lets stock's code, or a copy of it, write summaries at the agent's step, which they take only as int64."""
        attributes, counter = vars(self._agent), self._agent.train_step_counter
        attributes["_train_step_counter"] = counter if counter.dtype == tf.int64 else tf.cast(counter, tf.int64)
        try:
            yield
        finally:
            attributes["_train_step_counter"] = counter

    def _hooked_step(self, experience: Nest, weights: tf.Tensor | None) -> Step:
        agent, descent = self._agent, self.descent()
        settings = {name: getattr(agent, f"_{name}") for name in ("td_errors_loss_fn", "gamma", "reward_scale_factor")}

        def loss() -> Loss:
            with self.int64_step():
                return compilation.with_autograph(agent._loss)(
                    experience, **settings, weights=weights, training=True
                ), {}

        differentiate = functools.partial(descent.differentiate, loss, self._keeps_sparse())
        return self._counted(descent.learn(differentiate, tf.nest.flatten(experience)[0]), {})

    def _whole_step(self, window: Trajectory, weights: tf.Tensor | None) -> Step:
        return self._step(functools.partial(self.differentiate, sparse=self._keeps_sparse()), window, weights)

    def _replica_step(self, window: Trajectory, weights: tf.Tensor | None) -> Step:
        return self._step(self._compiled_differentiate, window, weights)

    def _step(self, differentiate: Any, window: Trajectory, weights: tf.Tensor | None) -> Step:
        values = summaries.q_values(self.td_loss(), window) if self._agent.debug_summaries else {}
        differentiate = functools.partial(differentiate, self._with_faults_marked(window), weights, ())
        return self._counted(self.descent().learn(differentiate, window.step_type), values)

    def _keeps_sparse(self) -> bool:
        # With momentum, an optimizer moves only the rows that a sparse gradient names.
        is_gated = isinstance(self._agent._optimizer, updates.GatedAdam)
        return not (is_gated or compilation.in_xla() or randomness.is_replica())

    def _counted(self, update: Update, values: dict[str, tf.Tensor]) -> Step:
        agent, updater = self._agent, self.target_updater

        def count(is_finite: tf.Tensor) -> None:
            agent.train_step_counter.assign_add(tf.cast(is_finite, agent.train_step_counter.dtype))
            if agent._update_target is updater and updater._period is not None:
                is_due = tf.equal(self.count % tf.cast(updater._period, self.count.dtype), 0)
                self.tracker.update(self.tau, tf.cast(is_due & is_finite, tf.int64))

        replicas.once(count, update.is_finite)
        update = update if agent.summarize_grads_and_vars else update._replace(gradients=[])
        return update, values, tf.where(update.is_finite, 0.0, math.nan)

    def _window_loss(
        self, window: td.Batch, weights: tf.Tensor | None, state: Nest, training: bool, td_loss: td.TdLoss
    ) -> Loss:
        network, n_step = self.online.network, self._agent._n_step_update
        if self.is_recurrent and not tf.nest.flatten(state):
            state = network.get_initial_state(masking.size(window.step_type, 0))
        seed = randomness.for_replica(randomness.fold(tf.constant([self._seed, 0], tf.int64), self.count))
        in_window = 0 if self.is_recurrent else (window.step_type.shape[1] or 1) - 1
        errors = td_loss(window, in_window or n_step, state, training, seed)
        each = tf.reduce_sum(errors.loss, axis=1) if self.is_recurrent else errors.loss
        weights = None if weights is None else tf.cast(weights, each.dtype)
        total = common.aggregate_losses(each, weights, regularization_loss=network.losses)
        name = "critic_loss" if hasattr(self._agent, "_next_q_distribution") else "td_loss"
        parts = {name: total.weighted, "reg_loss": total.regularization, "total_loss": total.total_loss}
        return LossInfo(total.total_loss, DqnLossInfo(td_loss=each, td_error=errors.error)), parts

    def _as_window(self, experience: Nest) -> Trajectory:
        """Checks a `Trajectory` or a `Transition` against the specs, and returns what the loss reads of it."""
        context = self._agent.data_context
        if hasattr(experience, "next_time_step"):
            convert = data_converter.AsTransition(context, squeeze_time_dim=not self.is_recurrent)
            window = td.as_window(convert(tf.nest.map_structure(tf.convert_to_tensor, experience)), self.is_recurrent)
        else:
            window = data_converter.AsTrajectory(context, self._agent.train_sequence_length)(experience)
        return tf.nest.map_structure(tf.convert_to_tensor, window._replace(policy_info=()))

    def _with_faults_marked(self, window: Trajectory) -> Trajectory:
        """Makes the reward NaN where a discrete action is outside its spec. Stock raises there, which XLA cannot."""
        reward = window.reward
        for action, spec in zip(tf.nest.flatten(window.action), tf.nest.flatten(self._agent.action_spec), strict=True):
            if spec.dtype.is_integer and spec.shape.rank == 0:
                action = tf.cast(action, tf.int64)
                reward = tf.where((action >= int(spec.minimum)) & (action <= int(spec.maximum)), reward, math.nan)
        return window._replace(reward=reward)
