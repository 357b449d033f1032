"""One Q-value for each of a range of integer actions."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfq_policies.action_values.base import ActionValue, as_floats, describe, slice_batch
from tfq_policies.core import masking, specs
from tfq_policies.errors import SpecError

Formatter = Callable[[np.ndarray], Any]


class DiscreteActionValue(ActionValue):
    """Q-values `[..., A]` of the actions `shift` to `shift + A - 1`, of which `mask` marks the legal.

    `q_values` stays as given. `evaluate_actions` gives an illegal action its own value, and NaN to
    one out of range.
    """

    def __init__(
        self,
        q_values: tf.Tensor,
        q_values_formatter: Formatter | None = None,
        *,
        mask: tf.Tensor | None = None,
        shift: int | tf.Tensor = 0,
        dtype: tf.DType = tf.int32,
    ) -> None:
        """`q_values_formatter` maps the Q-values, as an array, to what the repr shows; `dtype` is the actions'."""
        self.q_values = as_floats(q_values, "q_values", "A")
        self.q_values_formatter = q_values_formatter
        self.mask = masking.as_mask(mask, self.q_values)
        self.shift = shift
        self.dtype = dtype

    @property
    def n_actions(self) -> int | tf.Tensor:
        """A, the number of actions, legal or not."""
        return masking.size(self.q_values)

    @property
    def greedy_actions(self) -> tf.Tensor:
        return specs.to_action(masking.masked_argmax(self.q_values, self.mask), self.shift, self.dtype)

    def evaluate_actions(self, actions: tf.Tensor) -> tf.Tensor:
        return masking.pick(self.q_values, self._index_of(actions))

    def _index_of(self, actions: tf.Tensor) -> tf.Tensor:
        index, rows = specs.to_index(actions, self.shift), self.q_values.shape[:-1]
        # A column of actions would broadcast to a matrix of every action in every row.
        if rows.rank and rows[-1] != 1 and index.shape.rank and index.shape.as_list() == [*rows, 1]:
            raise SpecError(f"Actions of shape {index.shape} do not fit Q-values of shape {self.q_values.shape}.")
        return index

    @property
    def has_legal_action(self) -> tf.Tensor:
        return tf.constant(True) if self.mask is None else tf.reduce_any(self.mask, axis=-1)

    def compute_expectation(self, beta: float | tf.Tensor) -> tf.Tensor:
        """Returns the mean `[...]` of the legal Q-values under `softmax(beta * Q)`, or 0 if none is legal."""
        q_values = masking.widen(self.q_values)
        beta = tf.cast(tf.convert_to_tensor(beta, dtype_hint=q_values.dtype), q_values.dtype)
        signed = tf.where(beta[..., None] < 0, -q_values, q_values)
        probs = tf.nn.softmax(masking.tempered_logits(signed, self.mask, 1 / tf.abs(beta)))
        expectation = tf.reduce_sum(probs * tf.where(probs > 0, q_values, 0), axis=-1)
        return tf.cast(tf.where(self.has_legal_action, expectation, 0), self.q_values.dtype)

    @property
    def params(self) -> tuple[tf.Tensor, ...]:
        return (self.q_values,)

    def __getitem__(self, index: Any) -> DiscreteActionValue:
        return DiscreteActionValue(slice_batch(self.q_values, index, 1), **self._sliced_options(index))

    def _sliced_options(self, index: Any) -> dict[str, Any]:
        """Returns the constructor's keywords for part of the batch."""
        shape = tf.shape(self.q_values)
        mask = None if self.mask is None else slice_batch(tf.broadcast_to(self.mask, shape), index, 1)
        shift = self.shift
        if not isinstance(shift, int):
            shift = slice_batch(tf.broadcast_to(shift, shape[:-1]), index, 0)
        return {"q_values_formatter": self.q_values_formatter, "mask": mask, "shift": shift, "dtype": self.dtype}

    def __repr__(self) -> str:
        q_values = describe(self.q_values, self.q_values_formatter)
        mask = "" if self.mask is None else f", mask={describe(self.mask)}"
        return f"{type(self).__name__}(greedy_actions={describe(self.greedy_actions)}, q_values={q_values}{mask})"
