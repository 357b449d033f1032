"""A policy that takes and gives labels, such as "sunny" and "buy", where the one inside it has their codes."""

from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np
import tensorflow as tf
import tree
from tf_agents.trajectories import PolicyStep, TimeStep

from tfq_policies.action_values.base import ActionValue
from tfq_policies.core import specs
from tfq_policies.core.specs import Nest
from tfq_policies.errors import SpecError
from tfq_policies.policies.base import ValuePolicy


class LabelledPolicy(ValuePolicy):
    """Acts as the greedy `policy` does. Its mask and Q-values are in the order of the action's labels.

    Attributes:
        labels: What the codes 0, 1, ... stand for, under names such as `actions` and `observations/weather`.
    """

    is_stochastic = False

    def __init__(self, policy: ValuePolicy, labels: Mapping[str, Any]) -> None:
        self._policy, self._labels = policy, lambda: labels  # A module would wrap the dict.

        def labelled(spec: tf.TensorSpec, names: tf.Tensor) -> tf.TensorSpec:
            return tf.TensorSpec(spec.shape, names.dtype)

        features, mask = specs.split_mask(policy.time_step_spec.observation)
        observation_spec = specs.join_mask(self._map(labelled, "observations", features), mask)
        super().__init__(
            policy.time_step_spec._replace(observation=observation_spec),
            self._map(labelled, "actions", policy.action_spec),
            policy.policy_state_spec,
            clip=False,
            jit_compile=False,  # XLA has no strings.
        )

    @property
    def labels(self) -> Mapping[str, Any]:
        return self._labels()

    def _map(self, function: Any, root: str, nest: Nest) -> Nest:
        """Applies `function(leaf, labels)` to each leaf that has labels."""

        def convert(path: tuple[Any, ...], leaf: Any) -> Any:
            names = self.labels.get("/".join([root, *map(str, path)]))
            return leaf if names is None else function(leaf, tf.constant(np.array(names)))

        return tree.map_structure_with_path(convert, nest)

    def _get_initial_state(self, batch_size: int | tf.Tensor | None) -> Nest:
        return self._policy.get_initial_state(batch_size)

    def _evaluate(self, time_step: TimeStep, policy_state: Nest, seed: tf.Tensor | None) -> NoReturn:
        raise SpecError("A policy with labels gives actions, but no distribution.")

    def _decide(
        self, time_step: TimeStep, policy_state: Nest, rate: None, seed: tf.Tensor | None
    ) -> tuple[PolicyStep, ActionValue]:
        features, mask = specs.split_mask(time_step.observation)
        observation = specs.join_mask(self._map(_codes, "observations", features), mask)
        step, value = self._policy.decide(time_step._replace(observation=observation), policy_state, seed)
        return step._replace(
            action=self._map(lambda codes, names: tf.gather(names, codes), "actions", step.action)
        ), value


def _codes(labels: tf.Tensor, names: tf.Tensor) -> tf.Tensor:
    """Returns the place of each label among `names`, or -1."""
    places = tf.range(1, names.shape[0] + 1)
    return tf.cast(tf.reduce_sum(tf.cast(tf.equal(labels[..., None], names), tf.int32) * places, -1) - 1, tf.int64)
