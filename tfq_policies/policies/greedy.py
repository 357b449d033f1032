"""The policy that never explores."""

import tensorflow as tf
from tf_agents.policies import greedy_policy

from tfq_policies import exploration
from tfq_policies.action_values.base import ActionValue
from tfq_policies.core.specs import Nest
from tfq_policies.core.stock_classes import replaces
from tfq_policies.policies.wrapper import PolicyWrapper


@replaces(greedy_policy.GreedyPolicy)
class GreedyPolicy(PolicyWrapper):
    """Takes the best legal action of `policy`, or the mode of its distribution if it has no Q-values."""

    is_stochastic = False

    def _explore(self, value: ActionValue, rate: None) -> Nest:
        return exploration.greedy(value)

    def _draw(self, value: ActionValue, rate: None, seed: None) -> tuple[Nest, None]:
        return value.greedy_actions, None

    def _log_probability(self, value: ActionValue, rate: None, actions: Nest) -> Nest:
        def certain(action: tf.Tensor, spec: tf.TensorSpec) -> tf.Tensor:
            return tf.zeros(tf.shape(action)[: action.shape.rank - spec.shape.rank])

        return tf.nest.map_structure(certain, actions, self.action_spec)
