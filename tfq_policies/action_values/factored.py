"""An action of many discrete parts, each with Q-values of its own (Tavakoli et al., 2018)."""

import functools
from typing import Any

import tensorflow as tf
from tf_agents.utils import nest_utils

from tfq_policies.action_values.base import ActionValue, Estimate, describe
from tfq_policies.core.specs import Nest


class FactoredActionValue(ActionValue):
    """Q(s, a) is the mean, over the elements of the action, of each element's own Q-value.

    Attributes:
        branches: A nest like the action, of discrete action values whose batch is `[..., *leaf shape]`.
        batch_rank: The rank of `[...]`.
    """

    def __init__(self, branches: Nest, batch_rank: int = 1) -> None:
        self.branches = branches
        self.batch_rank = batch_rank

    def _joined(self, leaves: list[tf.Tensor], event_rank: int) -> tf.Tensor:
        """Returns `[..., P, *event]` from each branch's `[..., *leaf shape, *event]`."""

        def flatten(leaf: tf.Tensor) -> tf.Tensor:
            split = leaf.shape.rank - event_rank
            inner = [leaf.shape[self.batch_rank : split].num_elements(), *leaf.shape[split:]]
            return tf.reshape(leaf, tf.concat([tf.shape(leaf)[: self.batch_rank], inner], axis=0))

        return tf.concat([flatten(leaf) for leaf in leaves], axis=self.batch_rank)

    def _pairs(self, actions: Nest) -> list[tuple[Any, tf.Tensor]]:
        leaves = nest_utils.flatten_up_to(self.branches, actions, check_types=False)
        return list(zip(tf.nest.flatten(self.branches), leaves, strict=True))

    @property
    def q_values(self) -> Nest:
        """A nest like the action, of `[..., *leaf shape, A]`, where A is the leaf's largest count."""
        return tf.nest.map_structure(lambda branch: branch.q_values, self.branches)

    @property
    def greedy_actions(self) -> Nest:
        return tf.nest.map_structure(lambda branch: branch.greedy_actions, self.branches)

    def evaluate_actions(self, actions: Nest) -> tf.Tensor:
        values = [branch.evaluate_actions(action) for branch, action in self._pairs(actions)]
        return tf.reduce_mean(self._joined(values, 0), axis=-1)

    def estimate(self, actions: Nest) -> Estimate:
        parts = self._joined([branch.estimate(action).parts for branch, action in self._pairs(actions)], 1)
        return Estimate(parts, tf.ones_like(parts[..., 0]) / parts.shape[-2])

    @property
    def has_legal_action(self) -> tf.Tensor:
        """Whether every element has a legal value."""
        each = [branch.has_legal_action for branch in tf.nest.flatten(self.branches)]
        rows = [tf.reduce_all(legal, list(range(self.batch_rank, legal.shape.rank))) for legal in each]
        return functools.reduce(tf.logical_and, rows)

    @property
    def params(self) -> tuple[tf.Tensor, ...]:
        return tuple(param for branch in tf.nest.flatten(self.branches) for param in branch.params)

    def __getitem__(self, index: Any) -> FactoredActionValue:
        branches = tf.nest.map_structure(lambda branch: branch[index], self.branches)
        before, after = (tf.nest.flatten(nest)[0].q_values.shape.rank for nest in (self.branches, branches))
        return FactoredActionValue(branches, self.batch_rank + after - before)

    def __repr__(self) -> str:
        return f"FactoredActionValue(greedy_actions={tf.nest.map_structure(describe, self.greedy_actions)})"
