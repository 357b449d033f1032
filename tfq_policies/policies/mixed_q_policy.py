"""The policy of a network for functions with arguments."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import tensorflow as tf
from tf_agents.networks import network
from tf_agents.trajectories import TimeStep

from tfq_policies import exploration
from tfq_policies.action_values.function_call import FunctionCallActionValue
from tfq_policies.action_values.function_table import FUNCTION, FunctionTable
from tfq_policies.core import randomness
from tfq_policies.core.specs import Nest
from tfq_policies.errors import ConfigError
from tfq_policies.exploration import structured
from tfq_policies.networks.heads import Head
from tfq_policies.networks.q_function import Splitter
from tfq_policies.policies.q_policy import QPolicy
from tfq_policies.xla.hyperparameter import Hyperparameter


class Choice(NamedTuple):
    """An action, and how it came about.

    Attributes:
        action: As the environment takes it: a dict in which a point is `(x, y)`, or the flat alternative.
        indices: A dict of the position `[...]` in each entry of the table, or the `Alternative` that was chosen.
        distributions: A dict of the `ShiftedCategorical` that each position was drawn from, given the
            function, or the one over all the alternatives.
        log_probability: That of the whole action, `[...]`.
        state: The policy's next state.
    """

    action: Nest
    indices: Nest
    distributions: Nest
    log_probability: tf.Tensor
    state: Nest


class MixedQPolicy(QPolicy):
    """A `QPolicy` for a network that gives a dict of Q-maps and a dict of Q-vectors.

    The action spec says how it acts. With the table's `flat_action_spec()` the entries are alternatives, in one
    `ShiftedCategorical`. With its `action_spec()`, a step draws a function and then the arguments that it uses.

    Args:
        function_table: A `FunctionTable`, if the network has none as its attribute `function_table`.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Nest,
        q_network: network.Network,
        emit_log_probability: bool = False,
        observation_and_action_constraint_splitter: Splitter | None = None,
        validate_action_spec_and_network: bool = True,
        name: str | None = None,
        *,
        function_table: FunctionTable | Mapping[str, Any] | None = None,
        head: Head | None = None,
        jit_compile: bool | None = None,
    ) -> None:
        table = FunctionTable.of(function_table or getattr(q_network, "function_table", None))
        super().__init__(
            time_step_spec,
            action_spec,
            q_network,
            emit_log_probability,
            observation_and_action_constraint_splitter,
            validate_action_spec_and_network,
            name,
            head=head,
            jit_compile=jit_compile,
            function_table=table,
        )
        self.function_table = table
        self._compiled_choose = self._compiled(self._choose)

    def choose(
        self,
        time_step: TimeStep,
        policy_state: Nest = (),
        seed: randomness.Seed = None,
        *,
        epsilon: float | tf.Tensor | None = None,
        temperature: float | tf.Tensor | None = None,
    ) -> Choice:
        """Acts on a batch: epsilon-greedily, which at 0 is greedy, or at a temperature, which by default is 1."""
        if epsilon is not None and temperature is not None:
            raise ConfigError(f"Give epsilon or temperature, not both, but they are {epsilon} and {temperature}.")
        if epsilon is None:
            rate = Hyperparameter("temperature", 1.0 if temperature is None else temperature)
        else:
            rate = Hyperparameter("epsilon", epsilon, maximum=1.0)
        time_step, seed = tf.nest.map_structure(tf.convert_to_tensor, time_step), randomness.as_seed(seed)
        return self._compiled_choose(time_step, policy_state, tf.cast(seed, tf.int64), rate(), epsilon is None)

    def _choose(self, time_step: TimeStep, state: Nest, seed: tf.Tensor, rate: tf.Tensor, is_warm: bool) -> Choice:
        value, state = self.action_value(time_step, state)
        rule = exploration.boltzmann if is_warm else exploration.epsilon_greedy
        distributions = rule(value, rate)
        action = exploration.sample(value, distributions, seed)
        logs = exploration.log_probability(value, distributions, action, self.action_spec)
        indices: Nest
        if isinstance(value, FunctionCallActionValue):
            indices = {name: self.function_table.to_index(name, argument) for name, argument in action.items()}
            distributions = structured.entry_distributions(value, rule, rate, indices[FUNCTION])
        else:
            indices = self.function_table.decode(action, int(self.action_spec.minimum))
        return Choice(action, indices, distributions, tf.add_n(tf.nest.flatten(logs)), state)
