"""One Q-value for each of a range of integer actions."""

from typing import Any

import tensorflow as tf

from tfq_policies.action_values.base import ActionValue
from tfq_policies.core import masking, specs


class DiscreteActionValue(ActionValue):
    """Q-values `[..., A]` of the actions `shift` to `shift + A - 1`, of which `mask` marks the legal."""

    def __init__(
        self,
        q_values: tf.Tensor,
        *,
        mask: tf.Tensor | None = None,
        shift: int | tf.Tensor = 0,
        dtype: tf.DType = tf.int32,
    ) -> None:
        self.q_values = tf.convert_to_tensor(q_values, dtype_hint=tf.float32)
        self.mask = masking.as_mask(mask, self.q_values)
        self.shift = shift
        self.dtype = dtype

    @property
    def greedy_actions(self) -> tf.Tensor:
        return specs.to_action(masking.masked_argmax(self.q_values, self.mask), self.shift, self.dtype)

    def evaluate_actions(self, actions: tf.Tensor) -> tf.Tensor:
        return masking.pick(self.q_values, specs.to_index(actions, self.shift))

    @property
    def has_legal_action(self) -> tf.Tensor:
        return tf.constant(True) if self.mask is None else tf.reduce_any(self.mask, axis=-1)

    @property
    def params(self) -> tuple[tf.Tensor, ...]:
        return (self.q_values,)

    def __getitem__(self, index: Any) -> "DiscreteActionValue":
        mask = None if self.mask is None else tf.broadcast_to(self.mask, tf.shape(self.q_values))[index]
        return DiscreteActionValue(self.q_values[index], mask=mask, shift=self.shift, dtype=self.dtype)
