"""Boltzmann exploration."""

import tensorflow as tf
from tf_agents.policies import tf_policy

from tfq_policies import exploration
from tfq_policies.action_values.base import ActionValue
from tfq_policies.core.specs import Nest
from tfq_policies.policies.wrapper import PolicyWrapper
from tfq_policies.xla.hyperparameter import Hyperparameter, Source


class BoltzmannPolicy(PolicyWrapper):
    """Samples legal actions in proportion to `exp(Q / temperature)`.

    Args:
        policy: One of our policies, or a TF-Agents policy whose distribution has logits. Around another
            `BoltzmannPolicy`, the temperatures multiply.
        temperature: A number, tensor, variable, schedule or callable, from 0 (greedy) up. None means 1.
        name: The name of the module.
    """

    is_tempered = True

    def __init__(self, policy: tf_policy.TFPolicy, temperature: Source | None = 1.0, name: str | None = None) -> None:
        super().__init__(policy, name)
        self._temperature = temperature
        inner = self._source.rates if self._source.is_tempered else []
        self.rates = [Hyperparameter("temperature", 1.0 if temperature is None else temperature), *inner]

    def _explore(self, value: ActionValue, rate: tf.Tensor) -> Nest:
        return exploration.boltzmann(value, rate)
