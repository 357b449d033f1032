"""Boltzmann exploration."""

import tensorflow as tf
from tf_agents.policies import boltzmann_policy, tf_policy
from tf_agents.trajectories import PolicyStep, TimeStep

from tfq_policies import exploration
from tfq_policies.action_values.base import ActionValue
from tfq_policies.core.specs import Nest
from tfq_policies.core.stock_classes import overridden, replaces
from tfq_policies.policies.wrapper import PolicyWrapper
from tfq_policies.xla.hyperparameter import Source


@replaces(boltzmann_policy.BoltzmannPolicy)
class BoltzmannPolicy(PolicyWrapper):
    """Samples legal actions in proportion to `exp(Q / temperature)`.

    Args:
        policy: One of our policies, or a TF-Agents policy whose distribution has logits. Around another
            `BoltzmannPolicy`, the temperatures multiply.
        temperature: A number, tensor, variable, schedule or callable, from 0 (greedy) up. None means 1.
        name: The name of the module.
    """

    is_tempered = True
    _get_temperature_value = boltzmann_policy.BoltzmannPolicy._get_temperature_value
    _apply_temperature = boltzmann_policy.BoltzmannPolicy._apply_temperature

    def __init__(self, policy: tf_policy.TFPolicy, temperature: Source | None = 1.0, name: str | None = None) -> None:
        super().__init__(policy, name)
        self._temperature = 1.0 if temperature is None else temperature
        inner = self._source.rates if self._source.is_tempered else []
        self.rates = [self._rate_from("_temperature", "_get_temperature_value"), *inner]

    def _distribution(self, time_step: TimeStep, policy_state: Nest) -> PolicyStep:
        if overridden(self, ["_apply_temperature"]):
            return boltzmann_policy.BoltzmannPolicy._distribution(self, time_step, policy_state)
        return super()._distribution(time_step, policy_state)

    def _explore(self, value: ActionValue, rate: tf.Tensor) -> Nest:
        return exploration.boltzmann(value, rate)
