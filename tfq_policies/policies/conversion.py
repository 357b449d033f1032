"""Restates a TF-Agents policy as one of ours that acts in the same way."""

from tf_agents.policies import boltzmann_policy, epsilon_greedy_policy, greedy_policy, tf_policy

from tfq_policies.policies.base import ValuePolicy
from tfq_policies.policies.boltzmann import BoltzmannPolicy
from tfq_policies.policies.epsilon_greedy import EpsilonGreedyPolicy
from tfq_policies.policies.greedy import GreedyPolicy
from tfq_policies.policies.stock import as_value_policy
from tfq_policies.xla.hyperparameter import Hyperparameter


def replace_stock_wrapper(policy: tf_policy.TFPolicy) -> tf_policy.TFPolicy:
    """Returns our wrapper in place of a stock greedy, epsilon-greedy or Boltzmann one, and others as they are."""
    if type(policy) is greedy_policy.GreedyPolicy:
        return GreedyPolicy(policy.wrapped_policy)
    if type(policy) is epsilon_greedy_policy.EpsilonGreedyPolicy:
        inherited = policy.info_fields_to_inherit_from_greedy
        ours = EpsilonGreedyPolicy(policy.wrapped_policy, policy._epsilon, policy._exploration_mask, inherited)
        ours.rates = [Hyperparameter("epsilon", policy._epsilon, 1.0, (policy, "_epsilon"))]
        return ours
    if type(policy) is boltzmann_policy.BoltzmannPolicy:
        return BoltzmannPolicy(policy._wrapped_policy, policy._temperature)
    return policy


def equivalent(policy: tf_policy.TFPolicy) -> ValuePolicy:
    """Returns one of our policies with the same distribution as `policy`."""
    return as_value_policy(replace_stock_wrapper(policy))
