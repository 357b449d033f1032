"""A critic that scores the actions it is shown, as in DDPG (Lillicrap et al., 2016)."""

from collections.abc import Callable
from typing import Any, NoReturn

import tensorflow as tf

from tfq_policies.action_values.base import ActionValue
from tfq_policies.core.specs import Nest


class SingleActionValue(ActionValue):
    """Q(s, a) is `evaluator(a)`, and the greedy action is `maximizer()`, which runs on each request."""

    def __init__(self, evaluator: Callable[[Nest], tf.Tensor], maximizer: Callable[[], Nest] | None = None) -> None:
        if not callable(evaluator) or not (maximizer is None or callable(maximizer)):
            raise TypeError(f"The evaluator and maximizer must be functions, but got {evaluator!r} and {maximizer!r}.")
        self.evaluator = evaluator
        self.maximizer = maximizer

    @property
    def greedy_actions(self) -> Nest:
        if self.maximizer is None:
            raise NotImplementedError("A SingleActionValue needs a maximizer for greedy actions, max and advantages.")
        return self.maximizer()

    def evaluate_actions(self, actions: Nest) -> tf.Tensor:
        return self.evaluator(actions)

    @property
    def params(self) -> tuple[tf.Tensor, ...]:
        """Empty: the tensors are inside the evaluator, and gradients reach them through it."""
        return ()

    def __getitem__(self, index: Any) -> NoReturn:
        raise NotImplementedError("A SingleActionValue cannot be indexed, because its evaluator takes the whole batch.")

    def __repr__(self) -> str:
        return f"SingleActionValue(evaluator={_name(self.evaluator)}, maximizer={_name(self.maximizer)})"


def _name(function: Callable[..., Any] | None) -> str:
    return getattr(function, "__name__", repr(function))
