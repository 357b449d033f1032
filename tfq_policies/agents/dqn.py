"""Deep Q-learning (Mnih et al., 2015), for every head, as a TF-Agents agent."""

import functools
import math
from typing import Any

import tensorflow as tf
from tf_agents.agents import data_converter, tf_agent
from tf_agents.agents.dqn import dqn_agent
from tf_agents.networks import network
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import TimeStep
from tf_agents.utils import common

from tfq_policies.agents import td
from tfq_policies.agents.descent import Update
from tfq_policies.agents.trainer import Trainer
from tfq_policies.core import losses
from tfq_policies.core.specs import Nest
from tfq_policies.core.stock_classes import overridden, replaces
from tfq_policies.errors import ConfigError
from tfq_policies.networks.heads import ElementLoss, Head, ScalarHead
from tfq_policies.networks.q_function import QFunction, Splitter
from tfq_policies.policies.boltzmann import BoltzmannPolicy
from tfq_policies.policies.epsilon_greedy import EpsilonGreedyPolicy
from tfq_policies.policies.greedy import GreedyPolicy
from tfq_policies.policies.q_policy import QPolicy
from tfq_policies.xla.compilation import with_autograph
from tfq_policies.xla.hyperparameter import Source

# Stock's loss goes through these: the last one makes the policies that select the next action.
_LOSS_HOOKS = ("_compute_q_values", "_compute_next_q_values", "_td_loss", "_next_q_distribution", "_setup_policy")


@replaces(dqn_agent.DqnAgent)
class DqnAgent(dqn_agent.DqnAgent):
    """Stock's `DqnAgent`, compiled with XLA, for any action spec and head.

    Returns stop at the end of an episode, a recurrent network may use `n_step_update`, and an update that
    is not finite changes nothing. Under a `tf.distribute` strategy, the replicas take the step of their joined batch.
    A subclass may override any of stock's hooks; if one changes the loss, `train` runs uncompiled.

    Args:
        head: Which action value the network's output forms; by default the network's own, or Q-values.
        max_gradient_norm: Clips all the gradients by their global norm. Stock's `gradient_clipping` clips each alone.
        jit_compile: None compiles as far as the result stays the same. True insists on XLA; False runs as stock does.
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
        is_copy = target_q_network is None
        target_q_network = q_network.copy(name="TargetQNetwork") if target_q_network is None else target_q_network
        online = QFunction(q_network, time_step_spec.observation, action_spec, splitter, head, validate=False)
        target = QFunction(target_q_network, time_step_spec.observation, action_spec, splitter, online.head, False)
        options = (target_update_tau, max_gradient_norm, jit_compile, seed, td_terms or td.Terms())
        self._tfq_trainer = trainer = Trainer(self, online, target, *options)

        # Stock's attributes, which its hooks and users' subclasses read.
        self._q_network, self._target_q_network = q_network, target_q_network
        self._observation_and_action_constraint_splitter = online.splitter
        if train_step_counter is None:
            train_step_counter = tf.compat.v1.train.get_or_create_global_step()
        self._epsilon_greedy = _following(train_step_counter, epsilon_greedy)
        self._boltzmann_temperature = _following(train_step_counter, boltzmann_temperature)
        self._optimizer = optimizer
        self._n_step_update = n_step_update
        self._td_errors_loss_fn = td_errors_loss_fn or losses.huber
        self._gamma = gamma
        self._reward_scale_factor = reward_scale_factor
        self._gradient_clipping = gradient_clipping

        self._check_action_spec(action_spec)
        self._check_network_output(q_network, "q_network")
        if not is_copy:
            self._check_network_output(target_q_network, "target_q_network")
        self._update_target = self._get_target_updater(target_update_tau, target_update_period)
        if overridden(self, ["_get_target_updater"]):
            trainer.count = common.create_variable("update_count", 0)
        else:  # Where stock's checkpoints keep the count.
            trainer.target_updater, trainer.count = self._update_target, self._update_target._counter
        policies = self._setup_policy(time_step_spec, action_spec, self._boltzmann_temperature, emit_log_probability)
        tf_agent.TFAgent.__init__(
            self,
            time_step_spec,
            action_spec,
            *policies,
            train_sequence_length=None if trainer.is_recurrent else n_step_update + 1,
            debug_summaries=debug_summaries,
            summarize_grads_and_vars=summarize_grads_and_vars,
            train_step_counter=train_step_counter,
            training_data_spec=training_data_spec,
        )
        if trainer.is_recurrent:
            self._as_transition = data_converter.AsTransition(self.data_context, squeeze_time_dim=False)
        else:
            self._as_transition = data_converter.AsNStepTransition(self.data_context, gamma, n_step_update)
        trainer.tracker.follow_adaptation()
        if tf.distribute.has_strategy():  # The scope will be over by the first step.
            trainer.prepare_optimizer()

    # What stock lacks. The agent itself relies on none of these names, so a subclass may reuse them.

    @functools.cached_property
    def q_function(self) -> QFunction:
        """The online network, as a function from observations to action values."""
        return self._tfq_trainer.online

    @functools.cached_property
    def update_count(self) -> tf.Variable:
        """The number of updates. `train_step_counter` is by default the global step, which may be shared."""
        return self._tfq_trainer.count

    def td_loss(self) -> td.TdLoss:
        """Returns what defines this agent's loss, apart from the data."""
        return self._tfq_trainer.td_loss()

    def update_target(self, times: tf.Tensor, tau: float | None = None) -> None:
        """Applies `times` updates, perhaps none, to the target network."""
        self._tfq_trainer.tracker.update(self._tfq_trainer.tau if tau is None else tau, times)

    def learn(self, window: td.Batch, weights: tf.Tensor | None = None, state: Nest = ()) -> Update:
        """Takes one gradient step, without checks, hooks, summaries, target updates or compilation of its own.

        This is for building into a larger graph. A recurrent network starts each window from `state`.
        """
        differentiate = functools.partial(self._tfq_trainer.differentiate, window, weights, state)
        return self._tfq_trainer.descent().learn(differentiate, window.step_type)

    def differentiate(self, window: td.Batch, weights: tf.Tensor | None = None, state: Nest = ()) -> Update:
        """The first half of `learn`: the gradient of each trainable weight, or None, and whether the loss is finite."""
        return self._tfq_trainer.differentiate(window, weights, state)

    def descend(
        self, gradients: list[tf.Tensor | None], is_finite: tf.Tensor
    ) -> tuple[list[tf.Tensor | None], tf.Tensor, tf.Tensor]:
        """The second half: clips and applies the gradients, unless they or the loss are not finite.

        Returns the clipped gradients, whether they were applied, and their norm.
        """
        return self._tfq_trainer.descent().descend(gradients, is_finite)

    def learned_variables(self) -> list[tf.Variable]:
        """Returns everything that updates change: both networks, the optimizer and the count."""
        self._tfq_trainer.prepare_optimizer()
        networks = [*self._q_network.variables, *self._target_q_network.variables]
        return [*networks, *self._optimizer.variables(), self._tfq_trainer.count]

    # Stock's hooks.

    def _check_action_spec(self, action_spec: Nest) -> None:
        # The head has checked the spec. Only stock's loss is bound to one action that starts at 0.
        cause = _why_stocks_loss(self)
        try:
            super()._check_action_spec(action_spec)
        except (AttributeError, ValueError) as error:  # An unbounded spec has no minimum.
            if cause:
                raise ConfigError(f"Stock's limits apply, because {cause}. {error}") from None
        head = self._tfq_trainer.online.head
        if cause and type(head) is not ScalarHead and not hasattr(self, "_next_q_distribution"):
            raise ConfigError(f"The network must give plain Q-values, because {cause}, but its head is {head}.")

    def _check_network_output(self, net: network.Network, label: str) -> None:
        trainer = self._tfq_trainer
        (trainer.target if net is trainer.target.network else trainer.online).check()

    def _setup_policy(
        self,
        time_step_spec: TimeStep,
        action_spec: Nest,
        boltzmann_temperature: Source | None,
        emit_log_probability: bool,
    ) -> tuple[GreedyPolicy, EpsilonGreedyPolicy | BoltzmannPolicy]:
        trainer = self._tfq_trainer
        of = functools.partial(QPolicy, time_step_spec, action_spec, jit_compile=trainer.jit_compile)
        policy = of(trainer.online, emit_log_probability)
        self._target_greedy_policy = GreedyPolicy(of(trainer.target))
        if boltzmann_temperature is not None:
            return GreedyPolicy(policy), BoltzmannPolicy(policy, boltzmann_temperature)
        epsilon = 0.0 if self._epsilon_greedy is None else self._epsilon_greedy
        return GreedyPolicy(policy), EpsilonGreedyPolicy(policy, epsilon)

    def _get_target_updater(self, tau: float = 1.0, period: int | None = 1) -> common.Periodically:
        return common.Periodically(
            functools.partial(self._tfq_trainer.tracker.update, tau), period, "periodic_update_targets"
        )

    def _initialize(self) -> None:
        trainer = self._tfq_trainer
        trainer.tracker.follow_adaptation()
        # An agent that has been restored keeps its target network.
        trainer.tracker.update(1.0, tf.cast(tf.equal(trainer.count, 0), tf.int64))

    def _train(self, experience: Nest, weights: tf.Tensor | None) -> tf_agent.LossInfo:
        return self._tfq_trainer.train(experience, weights, _why_stocks_loss(self, ("_loss", *_LOSS_HOOKS)))

    def _loss(
        self,
        experience: Nest,
        td_errors_loss_fn: ElementLoss | None = None,
        gamma: float | None = None,
        reward_scale_factor: float | None = None,
        weights: tf.Tensor | None = None,
        training: bool = False,
    ) -> tf_agent.LossInfo:
        trainer = self._tfq_trainer
        given: dict[str, Any] = {"element_loss": td_errors_loss_fn, "gamma": gamma, "reward_scale": reward_scale_factor}
        loss = trainer.td_loss()._replace(**{name: value for name, value in given.items() if value is not None})
        if not _why_stocks_loss(self):
            return trainer.loss(experience, weights, training, loss)
        with trainer.int64_step():
            stock_loss = with_autograph(super()._loss)
            return stock_loss(experience, td_errors_loss_fn, loss.gamma, loss.reward_scale, weights, training)

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        self._tfq_trainer.prepare_optimizer()  # So that a checkpoint is whole, and restores at once.
        return {"update_count": self._tfq_trainer.count} | super()._trackable_children(save_type, **kwargs)


@replaces(dqn_agent.DdqnAgent)
class DdqnAgent(DqnAgent, dqn_agent.DdqnAgent):
    """`DqnAgent` in which the online network selects the next action (van Hasselt et al., 2016)."""

    double = True


def _why_stocks_loss(agent: DqnAgent, hooks: tuple[str, ...] = _LOSS_HOOKS) -> str | None:
    """Says why the agent's loss must go through stock's methods, if it must."""
    if hook := overridden(agent, hooks):
        return f"{type(agent).__name__} overrides {hook}"
    return None if agent._tfq_trainer.online.is_dense else "its observations are sparse or ragged"


def _following(step: tf.Variable, rate: Any) -> Source | None:
    """Returns a Keras schedule as a function of nothing, which follows `step`, and anything else as it is."""
    is_schedule = isinstance(rate, tf.keras.optimizers.schedules.LearningRateSchedule)
    return functools.partial(rate, step) if is_schedule else rate


def _check_range(name: str, value: Any, low: float, high: float) -> None:
    if isinstance(value, int | float) and not low <= value <= high:
        raise ConfigError(f"{name} must be between {low:g} and {high:g}, but is {value}.")
