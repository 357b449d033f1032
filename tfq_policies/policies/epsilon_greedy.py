"""Epsilon-greedy exploration."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from tf_agents.policies import epsilon_greedy_policy, tf_policy

from tfq_policies import exploration
from tfq_policies.action_values.base import ActionValue
from tfq_policies.core import specs
from tfq_policies.core.specs import Nest
from tfq_policies.core.stock_classes import replaces
from tfq_policies.errors import SpecError
from tfq_policies.policies import bandit_info
from tfq_policies.policies.base import Evaluation
from tfq_policies.policies.greedy import GreedyPolicy
from tfq_policies.policies.wrapper import PolicyWrapper
from tfq_policies.xla.hyperparameter import Source


@replaces(epsilon_greedy_policy.EpsilonGreedyPolicy)
class EpsilonGreedyPolicy(PolicyWrapper):
    """Takes a uniformly random legal action with probability `epsilon`, and otherwise the greedy one.

    Args:
        policy: Any TF-Agents policy that has a distribution.
        epsilon: A number, tensor, variable, schedule or callable, between 0 and 1.
        exploration_mask: For each action, whether a random step may take it. A row in which it allows no
            legal action explores all the legal ones.
        info_fields_to_inherit_from_greedy: Fields of the info that describe the greedy action even on a
            random step. Only the log-probability, the policy type and the chosen arm's features differ.
        name: The name of the module.
    """

    _get_epsilon = epsilon_greedy_policy.EpsilonGreedyPolicy._get_epsilon

    def __init__(
        self,
        policy: tf_policy.TFPolicy,
        epsilon: Source,
        exploration_mask: Sequence[int] | None = None,
        info_fields_to_inherit_from_greedy: Sequence[str] = (),
        name: str | None = None,
    ) -> None:
        super().__init__(policy, name)
        self._epsilon, self._exploration_mask = epsilon, exploration_mask
        self.rates = [self._rate_from("_epsilon", "_get_epsilon", maximum=1.0)]
        self._greedy_policy = GreedyPolicy(policy)  # Where a stock policy's checkpoint keeps the network.
        self._restriction = {} if exploration_mask is None else {"allowed": self._allowed(exploration_mask)}
        self.info_fields_to_inherit_from_greedy = info_fields_to_inherit_from_greedy

    def _allowed(self, exploration_mask: Sequence[int]) -> np.ndarray:
        allowed = np.asarray(exploration_mask) != 0
        counts = [int(specs.value_counts(spec).max()) for spec in tf.nest.flatten(self.action_spec)]
        if any(allowed.shape != (count,) for count in counts):
            raise SpecError(f"exploration_mask has shape {allowed.shape}, but the number of actions is {counts}.")
        return allowed

    def _explore(self, value: ActionValue, rate: tf.Tensor) -> Nest:
        return exploration.epsilon_greedy(value, rate, **self._restriction)

    def _draw(self, value: ActionValue, rate: tf.Tensor, seed: tf.Tensor) -> tuple[Nest, tf.Tensor]:
        return exploration.choose(value, rate, seed, **self._restriction)

    def _amend_info(self, info: Nest, evaluation: Evaluation, explored: tf.Tensor) -> Nest:
        info = bandit_info.with_uniform_rows(info, explored)
        if not self.info_fields_to_inherit_from_greedy:
            return info
        best = evaluation.value.greedy_actions
        greedy = bandit_info.with_chosen_arm(evaluation.info, evaluation.arm_features, best, self.action_spec)
        fields = {field: getattr(greedy, field) for field in self.info_fields_to_inherit_from_greedy if greedy}
        if "log_probability" in self.info_fields_to_inherit_from_greedy and self.emit_log_probability:
            fields["log_probability"] = tf.nest.map_structure(tf.zeros_like, info.log_probability)
        return info._replace(**fields) if fields else info
