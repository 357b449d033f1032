"""A distribution of returns over fixed atoms for each action (C51; Bellemare et al., 2017)."""

from typing import Any

import tensorflow as tf

from tfq_policies.action_values.base import Estimate, as_floats, slice_batch
from tfq_policies.action_values.discrete import DiscreteActionValue, Formatter
from tfq_policies.core import masking
from tfq_policies.errors import SpecError


class DistributionalDiscreteActionValue(DiscreteActionValue):
    """Probabilities `q_dist`, `[..., A, atoms]`, of the returns `z_values`, `[atoms]`. Q is their mean."""

    def __init__(
        self,
        q_dist: tf.Tensor,
        z_values: tf.Tensor,
        q_values_formatter: Formatter | None = None,
        *,
        mask: tf.Tensor | None = None,
        shift: int | tf.Tensor = 0,
        dtype: tf.DType = tf.int32,
    ) -> None:
        self.q_dist = as_floats(q_dist, "q_dist", "A", "atoms")
        self.z_values = tf.cast(tf.convert_to_tensor(z_values, dtype_hint=self.q_dist.dtype), self.q_dist.dtype)
        if not self.z_values.shape.is_compatible_with(self.q_dist.shape[-1:]):
            raise SpecError(f"z_values of shape {self.z_values.shape} do not fit q_dist of shape {self.q_dist.shape}.")
        self._logits: tf.Tensor | None = None
        q_values = tf.reduce_sum(self.q_dist * self.z_values, axis=-1)
        super().__init__(q_values, q_values_formatter, mask=mask, shift=shift, dtype=dtype)

    @classmethod
    def from_logits(cls, logits: tf.Tensor, z_values: tf.Tensor, **options: Any) -> DistributionalDiscreteActionValue:
        """Takes the atoms' logits, `[..., A, atoms]`, which keep `estimate` exact where a probability underflows."""
        logits = as_floats(logits, "logits", "A", "atoms")
        action_value = cls(tf.nn.softmax(logits), z_values, **options)
        action_value._logits = logits
        return action_value

    def _of_actions(self, per_atom: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        return masking.pick(per_atom, self._index_of(actions)[..., None], axis=-2)

    def evaluate_actions_as_distribution(self, actions: tf.Tensor) -> tf.Tensor:
        """Returns the probabilities `[..., atoms]` of the return of `actions`."""
        return self._of_actions(self.q_dist, actions)

    @property
    def max_as_distribution(self) -> tf.Tensor:
        """The greedy action's probabilities, `[..., atoms]`. A row with no legal action counts all as legal."""
        return self.evaluate_actions_as_distribution(self.greedy_actions)

    def estimate(self, actions: tf.Tensor) -> Estimate:
        """Returns the log-probabilities of the atoms."""
        if self._logits is None:
            return Estimate.whole(masking.safe_log(self.evaluate_actions_as_distribution(actions)))
        return Estimate.whole(tf.nn.log_softmax(self._of_actions(self._logits, actions)))

    @property
    def params(self) -> tuple[tf.Tensor, ...]:
        return (self.q_dist if self._logits is None else self._logits,)

    def __getitem__(self, index: Any) -> DistributionalDiscreteActionValue:
        build = type(self) if self._logits is None else self.from_logits
        return build(slice_batch(self.params[0], index, 2), self.z_values, **self._sliced_options(index))
