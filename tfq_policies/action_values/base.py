"""The interface that acting, exploring and bootstrapping all ask."""

import abc
from typing import Any, NamedTuple

import tensorflow as tf

from tfq_policies.core.specs import Nest


class Estimate(NamedTuple):
    """What an action value predicts for one action a row, in the form that a head's loss takes.

    Attributes:
        parts: `[..., P, K]`. One part for each branch of the action, of K numbers each: a Q-value,
            quantiles, or log-probabilities of atoms.
        weights: `[..., P]`, each part's share of the value. They sum to 1; an unused part has 0.
    """

    parts: tf.Tensor
    weights: tf.Tensor

    @classmethod
    def whole(cls, numbers: tf.Tensor) -> "Estimate":
        """Returns the estimate whose only part is `numbers`, `[..., K]`."""
        return cls(numbers[..., None, :], tf.ones_like(numbers[..., :1]))


class ActionValue(abc.ABC):
    """Q(s, ·) for a batch of states. The batch `[...]` may have any rank."""

    @property
    @abc.abstractmethod
    def greedy_actions(self) -> Nest:
        """The best legal action of each row."""

    @abc.abstractmethod
    def evaluate_actions(self, actions: Nest) -> tf.Tensor:
        """Returns Q(s, a), `[...]`."""

    @property
    @abc.abstractmethod
    def params(self) -> tuple[tf.Tensor, ...]:
        """The tensors that gradients flow to."""

    @abc.abstractmethod
    def __getitem__(self, index: Any) -> "ActionValue":
        """Returns the action value of part of the batch."""

    @property
    def has_legal_action(self) -> tf.Tensor:
        """Whether each row has an action to bootstrap from; broadcasts to `[...]`."""
        return tf.constant(True)

    @property
    def max(self) -> tf.Tensor:
        """The greedy action's value, `[...]`, or 0 for a row with no legal action."""
        best = self.evaluate_actions(self.greedy_actions)
        return tf.where(self.has_legal_action, best, tf.zeros_like(best))

    def estimate(self, actions: Nest) -> Estimate:
        """Returns what is predicted for `actions`, for a head's loss."""
        return Estimate.whole(self.evaluate_actions(actions)[..., None])

    def compute_advantage(self, actions: Nest) -> tf.Tensor:
        """Returns Q(s, a) minus the max."""
        return self.evaluate_actions(actions) - self.max

    def compute_double_advantage(self, actions: Nest, argmax_actions: Nest) -> tf.Tensor:
        """Returns Q(s, actions) minus Q(s, argmax_actions)."""
        return self.evaluate_actions(actions) - self.evaluate_actions(argmax_actions)
