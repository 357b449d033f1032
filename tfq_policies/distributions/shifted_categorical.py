"""A categorical distribution over a range of integers, of which a mask marks the legal."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from tensorflow_probability import distributions as tfd

from tfq_policies.core import masking, randomness, specs
from tfq_policies.distributions import categorical_math
from tfq_policies.errors import SpecError

_THINNEST_PLAIN_TAIL = 1e-20  # Below this its terms may underflow, so a tail's logarithm is summed in log space.


def _as_shift(shift: Any) -> int | tf.Tensor:
    """Returns a constant scalar as a Python int, which is part of the composite tensor's type, else a tensor."""
    given = shift if tf.is_tensor(shift) else np.asarray(shift)
    if isinstance(shift, float) and shift.is_integer():
        return int(shift)
    if not tf.as_dtype(given.dtype).is_integer:
        raise SpecError(f"The shift must be an integer or integers, but got {shift!r}.")
    if tf.is_tensor(given):
        return given
    return tf.constant(given) if given.ndim else int(given)


def _on_exact_value(method: Callable[..., tf.Tensor]) -> Callable[..., tf.Tensor]:
    """Keeps TFP from casting a NumPy argument to the samples' dtype, which could move it into the support."""
    return lambda self, value, name, **kwargs: method(self, tf.convert_to_tensor(value), name, **kwargs)


class ShiftedCategorical(tfd.Categorical):
    """A categorical distribution over `shift` to `shift + A - 1` that never draws an illegal action.

    `logits` and `probs` are the arguments as given; `logits_parameter()` and `probs_parameter()`
    honour the mask. A row with no legal action is treated as all legal.
    """

    def __init__(
        self,
        logits: tf.Tensor | None = None,
        probs: tf.Tensor | None = None,
        dtype: tf.DType = tf.int32,
        force_probs_to_zero_outside_support: bool = False,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        shift: int | tf.Tensor = 0,
        name: str = "ShiftedCategorical",
        mask: tf.Tensor | None = None,
    ) -> None:
        """Takes the arguments of TF-Agents' class of this name, and a mask.

        Args:
            logits: `[..., A]`, unnormalised log-probabilities. Give these or `probs`.
            probs: `[..., A]`, probabilities. A mask renormalises them over the legal actions.
            dtype: The type of the samples.
            force_probs_to_zero_outside_support: No effect: they are always zero there.
            validate_args: Whether to assert, outside XLA, that parameters and values are valid.
            allow_nan_stats: Whether an undefined statistic is NaN or an error.
            shift: The first action. An integer, or integers that broadcast against `[...]`.
            name: The name scope of the operations.
            mask: `[..., A]`, non-zero where an action is legal.
        """
        parameters = dict(locals())
        self._shift = _as_shift(shift)
        super().__init__(
            logits, probs, tf.as_dtype(dtype), force_probs_to_zero_outside_support, validate_args, allow_nan_stats, name
        )
        self._mask = masking.as_mask(mask, self._given)
        self._parameters = parameters

    @classmethod
    def _parameter_properties(cls, dtype: tf.DType, num_classes: int | None = None) -> dict[str, Any]:
        return {
            **tfd.Categorical.parameter_properties(dtype, num_classes),
            "shift": tfp.util.ParameterProperties(is_preferred=False),
            "mask": tfp.util.ParameterProperties(event_ndims=1, is_preferred=False),
        }

    @property
    def shift(self) -> int | tf.Tensor:
        """The first action."""
        return self._shift

    @property
    def mask(self) -> tf.Tensor | None:
        """The legal actions as booleans, or None if all are legal."""
        return self._mask

    @property
    def _given(self) -> tf.Tensor:
        return self._probs if self._logits is None else self._logits

    def _scores(self) -> tf.Tensor:
        """Returns logits before the mask is applied."""
        given = tf.convert_to_tensor(self._given)
        return masking.safe_log(masking.widen(given)) if self._logits is None else given

    def _wide_probs(self) -> tf.Tensor:
        if self._logits is None and self._mask is None:
            return masking.widen(tf.convert_to_tensor(self._probs))
        return tf.nn.softmax(masking.centred_logits(self._scores(), self._mask))

    def _log_probs(self) -> tf.Tensor:
        return masking.masked_log_softmax(self._scores(), self._mask)

    def _narrow(self, result: tf.Tensor) -> tf.Tensor:
        """Returns a result that was computed in float32 or wider in the parameters' dtype."""
        return tf.cast(result, self._given.dtype)

    def _logits_parameter_no_checks(self) -> tf.Tensor:
        return self._narrow(masking.masked_fill(self._scores(), self._mask, -math.inf))

    def _probs_parameter_no_checks(self) -> tf.Tensor:
        return self._narrow(self._wide_probs())

    def _sample_n(self, n: int | tf.Tensor, seed: randomness.Seed = None) -> tf.Tensor:
        scores, batch_shape = self._scores(), self.batch_shape_tensor()
        width = masking.size(scores)

        def as_rows(values: tf.Tensor) -> tf.Tensor:
            return tf.reshape(tf.broadcast_to(values, tf.concat([batch_shape, [width]], axis=0)), [-1, width])

        index = categorical_math.sample(as_rows(scores), None if self._mask is None else as_rows(self._mask), n, seed)
        return specs.to_action(tf.reshape(index, tf.concat([[n], batch_shape], axis=0)), self._shift, self.dtype)

    def _mode(self) -> tf.Tensor:
        index = masking.masked_argmax(tf.convert_to_tensor(self._given), self._mask)
        return specs.to_action(tf.broadcast_to(index, self.batch_shape_tensor()), self._shift, self.dtype)

    _call_prob = _on_exact_value(tfd.Categorical._call_prob)
    _call_log_prob = _on_exact_value(tfd.Categorical._call_log_prob)
    _call_cdf = _on_exact_value(tfd.Categorical._call_cdf)
    _call_log_cdf = _on_exact_value(tfd.Categorical._call_log_cdf)
    _call_survival_function = _on_exact_value(tfd.Categorical._call_survival_function)
    _call_log_survival_function = _on_exact_value(tfd.Categorical._call_log_survival_function)

    def _index_at_or_below(self, value: tf.Tensor) -> tf.Tensor:
        if value.dtype.is_floating:
            value = tf.floor(tf.clip_by_value(masking.widen(value), -(2.0**62), 2.0**62))
        return specs.to_index(value, self._shift)

    def _log_prob(self, value: tf.Tensor) -> tf.Tensor:
        index = self._index_at_or_below(value)
        if value.dtype.is_floating:
            index = tf.where(tf.equal(tf.floor(value), value), index, -1)
        return self._narrow(categorical_math.log_prob(self._scores(), self._mask, index))

    def _in_tail(self, value: tf.Tensor, upper: bool) -> tf.Tensor:
        """Returns which actions, `[..., A]`, are above `value` if `upper`, and which are not otherwise."""
        above = tf.range(masking.size(self._given), dtype=tf.int64) > self._index_at_or_below(value)[..., None]
        return above if upper else ~above

    def _tail(self, value: tf.Tensor, upper: bool) -> tf.Tensor:
        # Each tail is summed directly: 1 minus the other would lose a thin one's digits.
        return tf.minimum(tf.reduce_sum(tf.where(self._in_tail(value, upper), self._wide_probs(), 0), axis=-1), 1)

    def _log_tail(self, value: tf.Tensor, upper: bool) -> tf.Tensor:
        tail, log_probs = self._tail(value, upper), self._log_probs()
        counted = self._in_tail(value, upper) & (log_probs > -math.inf)
        thin = tf.reduce_logsumexp(tf.where(counted, log_probs, -math.inf), axis=-1)
        is_thick = tail > _THINNEST_PLAIN_TAIL
        return tf.where(is_thick, tf.math.log(tf.where(is_thick, tail, 1)), thin)

    def _cdf(self, value: tf.Tensor) -> tf.Tensor:
        return self._narrow(self._tail(value, upper=False))

    def _log_cdf(self, value: tf.Tensor) -> tf.Tensor:
        return self._narrow(self._log_tail(value, upper=False))

    def _survival_function(self, value: tf.Tensor) -> tf.Tensor:
        return self._narrow(self._tail(value, upper=True))

    def _log_survival_function(self, value: tf.Tensor) -> tf.Tensor:
        return self._narrow(self._log_tail(value, upper=True))

    def _per_row(self, statistic: tf.Tensor) -> tf.Tensor:
        """Returns a statistic that ignores the shift, in the whole batch shape."""
        return self._narrow(tf.broadcast_to(statistic, self.batch_shape_tensor()))

    def _entropy(self) -> tf.Tensor:
        return self._per_row(categorical_math.entropy(self._scores(), self._mask))

    def _index_moments(self) -> tuple[tf.Tensor, tf.Tensor]:
        probs = tf.exp(self._log_probs())
        index = tf.cast(tf.range(masking.size(probs)), probs.dtype)
        mean = tf.reduce_sum(probs * index, axis=-1)
        return mean, tf.reduce_sum(probs * tf.square(index - mean[..., None]), axis=-1)

    def _mean(self) -> tf.Tensor:
        mean, _ = self._index_moments()
        shift = np.asarray(self._shift, np.float64) if isinstance(self._shift, int) else self._shift
        return self._per_row(mean + tf.cast(shift, mean.dtype))

    def _variance(self) -> tf.Tensor:
        return self._per_row(self._index_moments()[1])

    def _sample_control_dependencies(self, value: tf.Tensor) -> list[tf.Operation]:
        if not self.validate_args:
            return []
        index = self._index_at_or_below(value)
        in_range = (index >= 0) & (index < tf.cast(masking.size(self._given), tf.int64))
        return [tf.debugging.assert_equal(in_range, True, "A value lies outside shift to shift + A - 1.")]


def _as_shifted(distribution: tfd.Categorical) -> ShiftedCategorical:
    if isinstance(distribution, ShiftedCategorical):
        return distribution
    # TF-Agents' shifted and masked categoricals have these attributes too.
    shift, mask = getattr(distribution, "shift", 0), getattr(distribution, "mask", None)
    return ShiftedCategorical(distribution.logits, distribution.probs, shift=shift, mask=mask)


@tfd.RegisterKL(ShiftedCategorical, ShiftedCategorical)
@tfd.RegisterKL(ShiftedCategorical, tfd.Categorical)
@tfd.RegisterKL(tfd.Categorical, ShiftedCategorical)
def _kl_divergence(first: tfd.Categorical, second: tfd.Categorical, name: str | None = None) -> tf.Tensor:
    """Compares the two action by action, so their shifts and widths may differ."""
    with tf.name_scope(name or "kl_shifted_categorical"):
        p, q = _as_shifted(first), _as_shifted(second)
        log_p, log_q = p._log_probs(), q._log_probs()
        same_shift = isinstance(p.shift, int) and isinstance(q.shift, int) and p.shift == q.shift
        if not same_shift or log_p.shape[-1] is None or log_p.shape[-1] != log_q.shape[-1]:
            index = specs.to_index(p.shift, q.shift)[..., None] + tf.range(masking.size(log_p), dtype=tf.int64)
            log_q = masking.pick(log_q[..., None, :], index, outside=-math.inf)
        return p._narrow(categorical_math.kl_divergence(log_p, log_q))
