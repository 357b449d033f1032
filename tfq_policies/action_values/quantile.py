"""Quantiles of the return of each action (QR-DQN and IQN; Dabney et al., 2018)."""

from typing import Any

import tensorflow as tf

from tfq_policies.action_values.base import Estimate, as_floats, slice_batch
from tfq_policies.action_values.discrete import DiscreteActionValue, Formatter
from tfq_policies.core import masking


class QuantileDiscreteActionValue(DiscreteActionValue):
    """`quantiles`, `[..., taus, A]`, of each action's return. Q is their mean."""

    def __init__(
        self,
        quantiles: tf.Tensor,
        q_values_formatter: Formatter | None = None,
        *,
        mask: tf.Tensor | None = None,
        shift: int | tf.Tensor = 0,
        dtype: tf.DType = tf.int32,
    ) -> None:
        self.quantiles = as_floats(quantiles, "quantiles", "taus", "A")
        q_values = tf.cast(tf.reduce_mean(masking.widen(self.quantiles), axis=-2), self.quantiles.dtype)
        super().__init__(q_values, q_values_formatter, mask=mask, shift=shift, dtype=dtype)

    def evaluate_actions_as_quantiles(self, actions: tf.Tensor) -> tf.Tensor:
        """Returns the quantiles `[..., taus]` of the return of `actions`."""
        return masking.pick(self.quantiles, self._index_of(actions)[..., None])

    def estimate(self, actions: tf.Tensor) -> Estimate:
        """Returns the quantiles."""
        return Estimate.whole(self.evaluate_actions_as_quantiles(actions))

    @property
    def params(self) -> tuple[tf.Tensor, ...]:
        return (self.quantiles,)

    def __getitem__(self, index: Any) -> QuantileDiscreteActionValue:
        return QuantileDiscreteActionValue(slice_batch(self.quantiles, index, 2), **self._sliced_options(index))
