"""The interface that acting, exploring and bootstrapping all ask."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfq_policies.core.specs import Nest
from tfq_policies.errors import SpecError


def as_floats(values: tf.Tensor, name: str, *axes: str) -> tf.Tensor:
    """Returns `values` as a floating-point tensor, checked to have room for the named last `axes`."""
    values = tf.convert_to_tensor(values)
    if values.shape.rank is not None and values.shape.rank < len(axes):
        raise SpecError(f"{name} must have shape [..., {', '.join(axes)}], but has {values.shape}.")
    return values if values.dtype.is_floating else tf.cast(values, tf.float32)


def slice_batch(values: tf.Tensor, index: Any, event_rank: int) -> tf.Tensor:
    """Returns `values[index]`, where `index` reaches all but the last `event_rank` axes.

    Besides ints and slices, `index` may be a vector of row numbers or of booleans.
    """
    if isinstance(index, list | np.ndarray) or tf.is_tensor(index):
        rows = tf.convert_to_tensor(index)
        if rows.dtype == tf.bool:
            return tf.boolean_mask(values, rows)
        return tf.gather(values, tf.where(rows < 0, rows + tf.shape(values, rows.dtype)[0], rows))
    parts = index if isinstance(index, tuple) else (index,)
    return values[(*parts, *[slice(None)] * event_rank)]


def describe(values: tf.Tensor, formatter: Callable[[np.ndarray], Any] | None = None) -> str:
    """Returns the numbers of an eager tensor for a repr, or the shape of a symbolic one."""
    if not hasattr(values, "numpy"):
        return f"<{values.dtype.name} {values.shape}>"
    return str(formatter(values.numpy()) if formatter else values.numpy())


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
    def whole(cls, numbers: tf.Tensor) -> Estimate:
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
    def __getitem__(self, index: Any) -> ActionValue:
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
