"""The policy of a Q-network."""

from collections.abc import Callable

import tensorflow as tf
from tf_agents.networks import network
from tf_agents.policies import q_policy
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import TimeStep

from tfq_policies.action_values.function_table import FunctionTable
from tfq_policies.core.specs import Nest
from tfq_policies.core.stock_classes import replaces
from tfq_policies.errors import SpecError
from tfq_policies.networks.heads import Head
from tfq_policies.networks.q_function import QFunction
from tfq_policies.policies.base import Evaluation, ValuePolicy


@replaces(q_policy.QPolicy)
class QPolicy(ValuePolicy):
    """Samples legal actions from the softmax of a network's Q-values; a wrapper makes it greedy or explore.

    Args:
        time_step_spec: The spec of one time step.
        action_spec: Any bounded spec, or nest of them, that the head can act in.
        q_network: A TF-Agents network, or an agent's `q_function`, which brings its own splitter and head.
        emit_log_probability: Whether the info holds the log-probability of each leaf of the action.
        observation_and_action_constraint_splitter: Maps an observation to the network's input and the mask.
            An observation with an entry `action_mask` needs none.
        validate_action_spec_and_network: Whether to check the network's output against the action spec.
        name: The name of the module.
        head: Says which action value the network's output forms; by default the network's own, or Q-values.
        jit_compile: None compiles as far as the result stays the same, and True insists on XLA. False runs the
            policy as stock TF-Agents does: eagerly, or as part of the caller's `tf.function`.
        function_table: The functions and argument types that the network gives values for, as for `MixedQPolicy`.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Nest,
        q_network: network.Network | QFunction,
        emit_log_probability: bool = False,
        observation_and_action_constraint_splitter: Callable[[Nest], tuple[Nest, Nest]] | None = None,
        validate_action_spec_and_network: bool = True,
        name: str | None = None,
        *,
        head: Head | None = None,
        jit_compile: bool | None = None,
        function_table: FunctionTable | None = None,
    ) -> None:
        time_step_spec, action_spec = tensor_spec.from_spec(time_step_spec), tensor_spec.from_spec(action_spec)
        if isinstance(q_network, QFunction):
            q_function = q_network
        else:
            splitter, validate = observation_and_action_constraint_splitter, validate_action_spec_and_network
            options = (splitter, head, validate, function_table)
            q_function = QFunction(q_network, time_step_spec.observation, action_spec, *options)
        _check_compatible(action_spec, getattr(q_function.network, "action_spec", None))
        super().__init__(
            time_step_spec,
            action_spec,
            policy_state_spec=q_function.state_spec,
            clip=False,
            emit_log_probability=emit_log_probability,
            observation_and_action_constraint_splitter=q_function.splitter,
            name=name,
            jit_compile=jit_compile,
        )
        self._q_network = q_function.network
        self._flat_action_spec = tf.nest.flatten(action_spec)[0]
        self.q_function = q_function

    def _evaluate(self, time_step: TimeStep, policy_state: Nest, seed: tf.Tensor | None) -> Evaluation:
        return Evaluation(*self.q_function(time_step.observation, time_step.step_type, policy_state))


def _check_compatible(action_spec: Nest, network_spec: Nest) -> None:
    if network_spec is None:
        return
    ours, theirs = tf.nest.flatten(action_spec), tf.nest.flatten(tensor_spec.from_spec(network_spec))
    if len(ours) != len(theirs) or not all(map(tf.TensorSpec.is_compatible_with, ours, theirs, strict=True)):
        raise SpecError(
            f"action_spec must be compatible with q_network.action_spec, but they are {action_spec} and {network_spec}."
        )
