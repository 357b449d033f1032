"""Deep Q-learning (Mnih et al., 2015), for every head, as a TF-Agents agent."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf
from tf_agents.agents import data_converter, tf_agent
from tf_agents.agents.dqn.dqn_agent import DqnLossInfo
from tf_agents.networks import network
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import TimeStep, Trajectory
from tf_agents.utils import common, eager_utils, nest_utils

from tfq_policies.agents import replicas, td, updates
from tfq_policies.core import losses, masking, randomness
from tfq_policies.core.specs import Nest
from tfq_policies.errors import ConfigError, SpecError
from tfq_policies.networks.heads import ElementLoss, Head
from tfq_policies.networks.q_function import QFunction, Splitter
from tfq_policies.policies.boltzmann import BoltzmannPolicy
from tfq_policies.policies.epsilon_greedy import EpsilonGreedyPolicy
from tfq_policies.policies.greedy import GreedyPolicy
from tfq_policies.policies.q_policy import QPolicy
from tfq_policies.xla import compilation, rewriting
from tfq_policies.xla.hyperparameter import Source


class Update(NamedTuple):
    """What one gradient step did. It was applied only if `is_finite`."""

    info: tf_agent.LossInfo
    losses: dict[str, tf.Tensor]
    is_finite: tf.Tensor
    gradients: list[tf.Tensor | None]
    gradient_norm: tf.Tensor | None = None


class DqnAgent(tf_agent.TFAgent):
    """Stock's `DqnAgent`, compiled with XLA, for any action spec and head.

    Returns stop at the end of an episode, a recurrent network may use `n_step_update`, and an update that
    is not finite changes nothing. Under a `tf.distribute` strategy, the replicas take the step of their joined batch.

    Args:
        head: Which action value the network's output forms; by default the network's own, or Q-values.
        max_gradient_norm: Clips all the gradients by their global norm. Stock's `gradient_clipping` clips each alone.
        jit_compile: True insists on XLA, None uses it if the network allows, and False runs as stock does.
        seed: Seeds the quantile levels of IQN.
        td_terms: Further terms of the target and its loss, which `train` and `fit` use.
    """

    double = False
    """Whether the online network selects the next action."""

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Nest,
        q_network: network.Network,
        optimizer: Any,
        observation_and_action_constraint_splitter: Splitter | None = None,
        epsilon_greedy: Source | None = 0.1,
        n_step_update: int = 1,
        boltzmann_temperature: Source | None = None,
        emit_log_probability: bool = False,
        target_q_network: network.Network | None = None,
        target_update_tau: float = 1.0,
        target_update_period: int | None = 1,
        td_errors_loss_fn: ElementLoss | None = None,
        gamma: float = 1.0,
        reward_scale_factor: float = 1.0,
        gradient_clipping: float | None = None,
        debug_summaries: bool = False,
        summarize_grads_and_vars: bool = False,
        train_step_counter: tf.Variable | None = None,
        training_data_spec: Nest = None,
        name: str | None = None,
        *,
        head: Head | None = None,
        max_gradient_norm: float | None = None,
        jit_compile: bool | None = None,
        seed: int = 0,
        td_terms: td.Terms | None = None,
    ) -> None:
        tf.Module.__init__(self, name=name)
        if epsilon_greedy is not None and boltzmann_temperature is not None:
            raise ConfigError(
                f"Configured both epsilon_greedy value {epsilon_greedy} and temperature {boltzmann_temperature}, "
                "however only one of them can be used for exploration. Pass epsilon_greedy=None."
            )
        _check_range("n_step_update", n_step_update, 1, math.inf)
        _check_range("gamma", gamma, 0, 1)
        _check_range("target_update_tau", target_update_tau, 0, 1)
        _check_range("target_update_period", target_update_period, 1, math.inf)
        _check_range("max_gradient_norm", max_gradient_norm, 1e-30, math.inf)
        time_step_spec, action_spec = tensor_spec.from_spec(time_step_spec), tensor_spec.from_spec(action_spec)
        splitter = observation_and_action_constraint_splitter
        policy = QPolicy(
            time_step_spec, action_spec, q_network, emit_log_probability, splitter, head=head, jit_compile=jit_compile
        )
        is_copy = target_q_network is None
        target_q_network = q_network.copy(name="TargetQNetwork") if target_q_network is None else target_q_network
        self.q_function = policy.q_function
        self._target = QFunction(
            target_q_network, time_step_spec.observation, action_spec, splitter, self.q_function.head, not is_copy
        )
        self._q_network = q_network
        self._target_q_network = common.maybe_copy_target_network_with_checks(q_network, target_q_network)
        if boltzmann_temperature is not None:
            collect_policy = BoltzmannPolicy(policy, boltzmann_temperature)
        else:
            collect_policy = EpsilonGreedyPolicy(policy, 0.0 if epsilon_greedy is None else epsilon_greedy)
        self._is_recurrent = bool(tf.nest.flatten(q_network.state_spec))
        super().__init__(
            time_step_spec,
            action_spec,
            GreedyPolicy(policy),
            collect_policy,
            train_sequence_length=None if self._is_recurrent else n_step_update + 1,
            debug_summaries=debug_summaries,
            summarize_grads_and_vars=summarize_grads_and_vars,
            train_step_counter=train_step_counter,
            training_data_spec=training_data_spec,
        )
        self._observation_and_action_constraint_splitter = splitter
        self._optimizer = optimizer
        self._n_step_update = n_step_update
        self._td_errors_loss_fn = td_errors_loss_fn or losses.huber
        self._gamma = gamma
        self._reward_scale_factor = reward_scale_factor
        self._gradient_clipping = gradient_clipping
        self._max_gradient_norm = None if max_gradient_norm == math.inf else max_gradient_norm
        self._target_update_tau = target_update_tau
        self._target_update_period = target_update_period
        self._seed = seed
        self._td_terms = td_terms or td.Terms()
        # Apart from `train_step_counter`, which is by default the global step and may be shared.
        self.update_count = common.create_variable("update_count", 0)
        if optimizer is not None and q_network.trainable_weights:
            updates.create_optimizer_variables(optimizer, q_network.trainable_weights)

        def compiled(function: Callable[..., Update]) -> Callable[..., Update]:
            # A partial is not tracked, which keeps traces out of a SavedModel.
            return functools.partial(function if jit_compile is False else compilation.compiled(function, jit_compile))

        self._compiled_step = compiled(lambda window, weights: self._step(self.differentiate, window, weights))
        # Replicas cannot meet inside a nested function, so only what each does alone is compiled.
        self._replica_step = functools.partial(self._step, compiled(self.differentiate))

    def _initialize(self) -> None:
        # An agent that has been restored keeps its target network.
        self.update_target(tf.cast(tf.equal(self.update_count, 0), tf.int64), tau=1.0)

    def update_target(self, times: tf.Tensor, tau: float | None = None) -> None:
        """Applies `times` updates, perhaps none, to the target network."""
        tau = self._target_update_tau if tau is None else tau
        networks = (self._target_q_network.variables, self._q_network.variables)
        replicas.once(functools.partial(updates.track, *networks, tau), times)

    def learn(self, window: td.Batch, weights: tf.Tensor | None = None, state: Nest = ()) -> Update:
        """Takes one gradient step, without checks, summaries, target updates or compilation of its own.

        This is for building into a larger graph. A recurrent network starts each window from `state`.
        """
        return self._learn(self.differentiate, window, weights, state)

    def differentiate(self, window: td.Batch, weights: tf.Tensor | None = None, state: Nest = ()) -> Update:
        """The first half of `learn`: the gradient of each trainable weight, or None, and whether the loss is finite."""
        variables = self._q_network.trainable_weights
        if not variables:
            raise SpecError("No variables in the agent's q_network.")
        with rewriting.for_the_cpu():
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(variables)
                info, parts = self._window_loss(window, weights, state, True, self.td_loss())
            found = tape.gradient(info.loss, variables)
        gradients = [None if gradient is None else tf.convert_to_tensor(gradient) for gradient in found]
        return Update(info, parts, tf.math.is_finite(info.loss), gradients)

    def descend(
        self, gradients: list[tf.Tensor | None], is_finite: tf.Tensor, before: updates.Snapshot | None = None
    ) -> tuple[list[tf.Tensor | None], tf.Tensor, tf.Tensor]:
        """The second half: clips and applies the gradients, unless they or the loss are not finite.

        Returns the clipped gradients, whether they were applied, and their norm.
        """
        before = before or replicas.once(self._snapshot)
        variables = self._q_network.trainable_weights
        found = {place: gradient for place, gradient in enumerate(gradients) if gradient is not None}
        values, norm = updates.clip(list(found.values()), self._gradient_clipping, self._max_gradient_norm)
        clipped = dict(zip(found, values, strict=True))
        is_finite &= tf.math.is_finite(norm)
        pairs = [(gradient, variables[place]) for place, gradient in clipped.items()]
        if isinstance(self._optimizer, updates.GatedAdam):
            self._optimizer.apply_if(is_finite, pairs)
        else:
            replicas.apply_gradients(self._optimizer, pairs)

        def settle(is_finite: tf.Tensor) -> None:
            before.restore_unless(is_finite)
            self.update_count.assign_add(tf.cast(is_finite, self.update_count.dtype))

        replicas.once(settle, is_finite)
        return [clipped.get(place) for place in range(len(variables))], is_finite, norm

    def learned_variables(self) -> list[tf.Variable]:
        """Returns everything that updates change: both networks, the optimizer and the count."""
        networks = [*self._q_network.variables, *self._target_q_network.variables]
        return [*networks, *self._optimizer.variables(), self.update_count]

    def _snapshot(self) -> updates.Snapshot:
        if isinstance(self._optimizer, updates.GatedAdam):
            return updates.Snapshot(self._q_network.non_trainable_weights)
        return updates.Snapshot([*self._q_network.variables, *self._optimizer.variables()])

    def _learn(
        self, differentiate: Callable[..., Update], window: Trajectory, weights: tf.Tensor | None, state: Nest
    ) -> Update:
        before = replicas.once(self._snapshot)  # Already the forward pass may move batch normalisation's averages.
        info, parts, is_finite, gradients, _ = differentiate(window, weights, state)
        if randomness.is_replica():
            gradients, is_finite = replicas.join(gradients, is_finite, tf.shape(window.step_type)[0])
        gradients, is_finite, norm = self.descend(gradients, is_finite, before)
        return Update(info, parts, is_finite, gradients, norm)

    def _step(self, differentiate: Callable[..., Update], window: Trajectory, weights: tf.Tensor | None) -> Update:
        update = self._learn(differentiate, window, weights, ())
        replicas.once(self._count_step, update.is_finite)
        return update if self.summarize_grads_and_vars else update._replace(gradients=[])

    def _count_step(self, is_finite: tf.Tensor) -> None:
        self.train_step_counter.assign_add(tf.cast(is_finite, self.train_step_counter.dtype))
        if self._target_update_period is not None:
            is_due = tf.equal(self.update_count % tf.cast(self._target_update_period, self.update_count.dtype), 0)
            self.update_target(tf.cast(is_due & is_finite, tf.int64))

    def _train(self, experience: Nest, weights: tf.Tensor | None) -> tf_agent.LossInfo:
        weights = None if weights is None else tf.convert_to_tensor(weights, dtype_hint=tf.float32)
        step = self._replica_step if randomness.is_replica() else self._compiled_step
        update = step(self._as_window(experience), weights)
        if not compilation.in_xla():
            checked = tf.where(update.is_finite, 0.0, math.nan)
            tf.debugging.check_numerics(checked, "Loss is inf or nan, or its gradient is. The weights are unchanged")
            self._summarize(update.info, update.losses, update.gradients)
        return update.info

    def _loss(
        self,
        experience: Nest,
        td_errors_loss_fn: ElementLoss | None = None,
        gamma: float | None = None,
        reward_scale_factor: float | None = None,
        weights: tf.Tensor | None = None,
        training: bool = False,
    ) -> tf_agent.LossInfo:
        given: dict[str, Any] = {"element_loss": td_errors_loss_fn, "gamma": gamma, "reward_scale": reward_scale_factor}
        td_loss = self.td_loss()._replace(**{name: value for name, value in given.items() if value is not None})
        info, parts = self._window_loss(self._as_window(experience), weights, (), training, td_loss)
        if not compilation.in_xla():
            self._summarize(info, parts, [])
        return info

    def td_loss(self) -> td.TdLoss:
        """Returns what defines this agent's loss, apart from the data."""
        scale = self._reward_scale_factor
        return td.TdLoss(
            self.q_function, self._target, self.double, self._gamma, scale, self._td_errors_loss_fn, self._td_terms
        )

    def _window_loss(
        self, window: Trajectory, weights: tf.Tensor | None, state: Nest, training: bool, td_loss: td.TdLoss
    ) -> tuple[tf_agent.LossInfo, dict[str, tf.Tensor]]:
        if self._is_recurrent and not tf.nest.flatten(state):
            state = self._q_network.get_initial_state(masking.size(window.step_type, 0))
        seed = randomness.for_replica(randomness.fold(tf.constant([self._seed, 0], tf.int64), self.update_count))
        n_step = self._n_step_update if self._is_recurrent else (window.step_type.shape[1] or 1) - 1
        errors = td_loss(window, n_step or self._n_step_update, state, training, seed)
        each = tf.reduce_sum(errors.loss, axis=1) if self._is_recurrent else errors.loss
        weights = None if weights is None else tf.cast(weights, each.dtype)
        total = common.aggregate_losses(each, weights, regularization_loss=self._q_network.losses)
        parts = {"td_loss": total.weighted, "reg_loss": total.regularization, "total_loss": total.total_loss}
        return tf_agent.LossInfo(total.total_loss, DqnLossInfo(td_loss=each, td_error=errors.error)), parts

    def _as_window(self, experience: Nest) -> Trajectory:
        """Checks a `Trajectory` or a `Transition` against the specs, and returns what the loss reads of it."""
        context = self.data_context
        if hasattr(experience, "next_time_step"):
            convert = data_converter.AsTransition(context, squeeze_time_dim=not self._is_recurrent)
            window = td.as_window(convert(tf.nest.map_structure(tf.convert_to_tensor, experience)), self._is_recurrent)
        else:
            window = data_converter.AsTrajectory(context, self.train_sequence_length)(experience)
            window = nest_utils.prune_extra_keys(context.trajectory_spec, window)
        return tf.nest.map_structure(tf.convert_to_tensor, window._replace(policy_info=()))

    def _summarize(
        self, info: tf_agent.LossInfo, parts: dict[str, tf.Tensor], gradients: list[tf.Tensor | None]
    ) -> None:
        step = self.train_step_counter
        common.summarize_scalar_dict(parts, step=step, name_scope="Losses/")
        if self.debug_summaries:
            common.generate_tensor_summaries("td_error", info.extra.td_error, step)
            common.generate_tensor_summaries("td_loss", info.extra.td_loss, step)
        if gradients:
            pairs = list(zip(gradients, self._q_network.trainable_weights, strict=True))
            eager_utils.add_variables_summaries(pairs, step)
            eager_utils.add_gradients_summaries(pairs, step)


class DdqnAgent(DqnAgent):
    """`DqnAgent` in which the online network selects the next action (van Hasselt et al., 2016)."""

    double = True


def _check_range(name: str, value: Any, low: float, high: float) -> None:
    if isinstance(value, int | float) and not low <= value <= high:
        raise ConfigError(f"{name} must be between {low:g} and {high:g}, but is {value}.")
