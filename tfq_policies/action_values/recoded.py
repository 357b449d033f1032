"""An action value that is another one, with its actions written differently."""

import abc

import tensorflow as tf

from tfq_policies.action_values.base import ActionValue, Estimate, describe
from tfq_policies.core.specs import Nest


class RecodedActionValue(ActionValue):
    """Answers by `inner`, whose actions are the numbers that `encode` gives and `decode` takes."""

    def __init__(self, inner: ActionValue) -> None:
        self._inner = inner

    @abc.abstractmethod
    def encode(self, actions: Nest) -> Nest: ...

    @abc.abstractmethod
    def decode(self, numbers: Nest, /) -> Nest: ...

    @property
    def greedy_actions(self) -> Nest:
        return self.decode(self._inner.greedy_actions)

    def evaluate_actions(self, actions: Nest) -> tf.Tensor:
        return self._inner.evaluate_actions(self.encode(actions))

    def estimate(self, actions: Nest) -> Estimate:
        return self._inner.estimate(self.encode(actions))

    @property
    def has_legal_action(self) -> tf.Tensor:
        return self._inner.has_legal_action

    @property
    def params(self) -> tuple[tf.Tensor, ...]:
        return self._inner.params

    def __repr__(self) -> str:
        return f"{type(self).__name__}(greedy_actions={tf.nest.map_structure(describe, self.greedy_actions)})"
