"""C51 (Bellemare et al., 2017), with the arguments that TF-Agents gives it."""

from typing import Any

import tensorflow as tf
from tf_agents.agents.categorical_dqn import categorical_dqn_agent
from tf_agents.networks import network
from tf_agents.trajectories import TimeStep

from tfq_policies.agents.dqn import DqnAgent
from tfq_policies.core.specs import Nest
from tfq_policies.core.stock_classes import replaces
from tfq_policies.errors import ConfigError
from tfq_policies.networks.heads import CategoricalHead, ElementLoss
from tfq_policies.networks.q_function import Splitter
from tfq_policies.xla.hyperparameter import Source


@replaces(categorical_dqn_agent.CategoricalDqnAgent)
class CategoricalDqnAgent(DqnAgent, categorical_dqn_agent.CategoricalDqnAgent):
    """Stock's `CategoricalDqnAgent`: a `DqnAgent` with a `CategoricalHead`, which also takes that agent's keywords.

    Unlike stock's, it applies importance weights and returns TD errors, so it works with prioritized replay.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Nest,
        categorical_q_network: network.Network,
        optimizer: Any,
        observation_and_action_constraint_splitter: Splitter | None = None,
        min_q_value: float = -10.0,
        max_q_value: float = 10.0,
        epsilon_greedy: Source | None = 0.1,
        n_step_update: int = 1,
        boltzmann_temperature: Source | None = None,
        target_categorical_q_network: network.Network | None = None,
        target_update_tau: float = 1.0,
        target_update_period: int = 1,
        td_errors_loss_fn: ElementLoss | None = None,
        gamma: float = 1.0,
        reward_scale_factor: float = 1.0,
        gradient_clipping: float | None = None,
        debug_summaries: bool = False,
        summarize_grads_and_vars: bool = False,
        train_step_counter: tf.Variable | None = None,
        name: str | None = None,
        **keywords: Any,
    ) -> None:
        atoms = [_atoms(net) for net in (categorical_q_network, target_categorical_q_network) if net is not None]
        if atoms[0] != atoms[-1]:
            raise ConfigError(f"The network and its target have different numbers of atoms: {atoms[0]} vs. {atoms[1]}.")
        head = CategoricalHead(atoms[0], float(min_q_value), float(max_q_value))
        self._num_atoms, self._min_q_value, self._max_q_value = head.atoms, min_q_value, max_q_value
        self._support = tf.constant(head.support)
        super().__init__(
            time_step_spec,
            action_spec,
            categorical_q_network,
            optimizer,
            observation_and_action_constraint_splitter,
            epsilon_greedy,
            n_step_update,
            boltzmann_temperature,
            target_q_network=target_categorical_q_network,
            target_update_tau=target_update_tau,
            target_update_period=target_update_period,
            td_errors_loss_fn=td_errors_loss_fn,
            gamma=gamma,
            reward_scale_factor=reward_scale_factor,
            gradient_clipping=gradient_clipping,
            debug_summaries=debug_summaries,
            summarize_grads_and_vars=summarize_grads_and_vars,
            train_step_counter=train_step_counter,
            name=name,
            head=head,
            **keywords,
        )


def _atoms(net: network.Network) -> int:
    if not hasattr(net, "num_atoms"):
        raise TypeError(f"Expected {net.name} to have property `num_atoms`, as a CategoricalQNetwork does.")
    return int(net.num_atoms)
