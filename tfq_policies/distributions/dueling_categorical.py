"""A categorical distribution that also holds the values behind it."""

from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp
from tensorflow_probability.python.internal import tensor_util

from tfq_policies.core import masking, specs
from tfq_policies.distributions.shifted_categorical import ShiftedCategorical
from tfq_policies.errors import SpecError


class DuelingCategorical(ShiftedCategorical):
    """`softmax(Q / temperature)` over the legal actions, with Q in the dueling form (Wang et al., 2016).

    With a state value, Q = V + A - mean(A), where the mean is over legal actions. Without one, Q = A.
    Samples, probabilities, entropy and KL all follow the temperature; the values do not.
    """

    def __init__(
        self,
        advantages: tf.Tensor,
        value: tf.Tensor | None = None,
        mask: tf.Tensor | None = None,
        temperature: float | tf.Tensor = 1.0,
        shift: int | tf.Tensor = 0,
        dtype: tf.DType = tf.int32,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "DuelingCategorical",
    ) -> None:
        """Builds one distribution for each index of `[...]`, which is the batch and then the action's shape.

        Args:
            advantages: `[..., A]`.
            value: The state value, `[...]` or `[..., 1]`.
            mask: `[..., A]`, non-zero where an action is legal.
            temperature: 0 or more, broadcasting against `[...]`. At 0 the greedy action is certain.
            shift: The first action.
            dtype: The type of the samples.
            validate_args: Whether to assert, outside XLA, that parameters and values are valid.
            allow_nan_stats: Whether an undefined statistic is NaN or an error.
            name: The name scope of the operations.
        """
        parameters = dict(locals())
        masking.check_temperature(temperature)
        super().__init__(advantages, None, dtype, False, validate_args, allow_nan_stats, shift, name, mask)
        self._value = tensor_util.convert_nonref_to_tensor(value, dtype_hint=self._logits.dtype)
        self._temperature = tensor_util.convert_nonref_to_tensor(
            temperature, dtype_hint=masking.wide_dtype(self._logits)
        )
        self._parameters = parameters
        if self._value is not None:
            rows = self._value.shape[:-1] if self._value_event_rank() else self._value.shape
            if not masking.broadcasts_to(rows, self._logits.shape[:-1]):
                raise SpecError(
                    f"A value of shape {self._value.shape} does not fit advantages of shape {self._logits.shape}."
                )

    @classmethod
    def _parameter_properties(cls, dtype: tf.DType, num_classes: int | None = None) -> dict[str, Any]:
        inherited = ShiftedCategorical.parameter_properties(dtype, num_classes)
        return {
            "advantages": inherited["logits"],
            "value": tfp.util.ParameterProperties(event_ndims=cls._value_event_rank, is_preferred=False),
            "mask": inherited["mask"],
            "temperature": tfp.util.ParameterProperties(is_preferred=False),
            "shift": inherited["shift"],
        }

    def _value_event_rank(self) -> int:
        """Returns 1 if the value has a trailing axis in the place of the actions', else 0."""
        if self._value is None or not self._value.shape or self._value.shape.rank != self._logits.shape.rank:
            return 0
        return int(self._value.shape[-1] == 1)

    @property
    def advantages(self) -> tf.Tensor:
        """The advantages as given."""
        return self._logits

    @property
    def value(self) -> tf.Tensor | None:
        """The state value as given."""
        return self._value

    @property
    def temperature(self) -> tf.Tensor:
        """What Q is divided by."""
        return self._temperature

    @property
    def logits(self) -> tf.Tensor:
        """Unnormalised log-probabilities at the temperature, `-inf` where illegal."""
        return self.logits_parameter()

    @property
    def probs(self) -> tf.Tensor:
        """The probabilities at the temperature, 0 where illegal."""
        return self.probs_parameter()

    def _scores(self) -> tf.Tensor:
        # V and the mean cancel in the softmax, and leaving them out keeps the advantages' digits.
        return masking.tempered_logits(tf.convert_to_tensor(self._logits), self._mask, self._temperature)

    def state_value(self) -> tf.Tensor:
        """Returns V, `[...]`. Without one, the logsumexp of the legal advantages, or 0 if none is legal."""
        if self._value is None:
            return self._per_row(masking.masked_logsumexp(tf.convert_to_tensor(self._logits), self._mask))
        value = tf.convert_to_tensor(self._value)
        return self._per_row(value[..., 0] if self._value_event_rank() else value)

    def action_value(self, action: tf.Tensor | None = None) -> tf.Tensor:
        """Returns Q of `action`, `[...]`, or of every action, `[..., A]`.

        An illegal action keeps its own value, so choose with `mode()`. One out of range gets NaN.
        """
        q_values = tf.convert_to_tensor(self._logits)
        if self._value is not None:
            q_values = masking.dueling_q_values(q_values, self.state_value()[..., None], self._mask)
        return q_values if action is None else masking.pick(q_values, specs.to_index(action, self._shift))
