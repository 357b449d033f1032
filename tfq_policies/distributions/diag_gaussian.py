"""Independent Gaussians, from one flat network output."""

import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp
from tensorflow_probability import distributions as tfd
from tensorflow_probability.python.internal import tensor_util

from tfq_policies.core import masking, randomness
from tfq_policies.distributions import categorical_math
from tfq_policies.errors import SpecError

_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


class DiagGaussian(tfd.AutoCompositeTensorDistribution):
    """A Gaussian whose means are the first half of `inputs`, `[..., 2 D]`, and log standard deviations the second.

    It works on the logarithms, so entropy and KL stay exact where a standard deviation would underflow.
    """

    def __init__(
        self,
        inputs: tf.Tensor,
        action_shape: Sequence[int] | None = None,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "DiagGaussian",
    ) -> None:
        """`action_shape` is the shape of a sample, of D elements in all; the default is `[D]`."""
        parameters = dict(locals())
        self._inputs = tensor_util.convert_nonref_to_tensor(inputs, dtype_hint=tf.float32)
        shape, dtype = self._inputs.shape, self._inputs.dtype
        if not shape.rank or shape[-1] is None or shape[-1] % 2 or not dtype.is_floating:
            raise SpecError(f"DiagGaussian needs floats of a known, even width, but got {dtype.name} of shape {shape}.")
        self._action_shape = tf.TensorShape([shape[-1] // 2] if action_shape is None else action_shape)
        if 2 * self._action_shape.num_elements() != shape[-1]:
            raise SpecError(f"Inputs of shape {shape} do not hold two numbers for each of {self._action_shape}.")
        super().__init__(dtype, tfd.FULLY_REPARAMETERIZED, validate_args, allow_nan_stats, parameters, name=name)

    @classmethod
    def _parameter_properties(cls, dtype: tf.DType, num_classes: int | None = None) -> dict[str, Any]:
        return {"inputs": tfp.util.ParameterProperties(event_ndims=1)}

    @property
    def inputs(self) -> tf.Tensor:
        """The network output as given."""
        return self._inputs

    @property
    def log_std(self) -> tf.Tensor:
        """The log standard deviations, in the shape of a sample."""
        return tf.cast(self._halves()[1], self.dtype)

    def _halves(self) -> list[tf.Tensor]:
        """Returns the means and log standard deviations, in float32 or wider."""
        inputs = masking.widen(tf.convert_to_tensor(self._inputs))
        shape = tf.concat([tf.shape(inputs)[:-1], self._event_shape_tensor()], axis=0)
        static_shape = inputs.shape[:-1] + self._action_shape
        return [tf.ensure_shape(tf.reshape(half, shape), static_shape) for half in tf.split(inputs, 2, axis=-1)]

    def _total(self, per_element: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.reduce_sum(per_element, axis=list(range(-self._action_shape.rank, 0))), self.dtype)

    def _event_shape(self) -> tf.TensorShape:
        return self._action_shape

    def _event_shape_tensor(self) -> tf.Tensor:
        return tf.constant(self._action_shape.as_list(), tf.int32)

    def _sample_n(self, n: int | tf.Tensor, seed: randomness.Seed = None) -> tf.Tensor:
        mean, log_std = self._halves()
        noise = randomness.normal(tf.concat([[n], tf.shape(mean)], axis=0), randomness.as_seed(seed))
        return tf.cast(mean + tf.exp(log_std) * tf.cast(noise, mean.dtype), self.dtype)

    def _log_prob(self, value: tf.Tensor) -> tf.Tensor:
        if not value.shape[-1:].is_compatible_with(self._action_shape[-1:]) and self._action_shape.rank:
            raise SpecError(f"Actions of shape {value.shape} do not end in the action shape {self._action_shape}.")
        mean, log_std = self._halves()
        distance = (tf.cast(value, mean.dtype) - mean) * tf.exp(-log_std)
        return self._total(-0.5 * tf.square(distance) - log_std - _HALF_LOG_TWO_PI)

    def _entropy(self) -> tf.Tensor:
        return self._total(self._halves()[1] + (0.5 + _HALF_LOG_TWO_PI))

    def _mean(self) -> tf.Tensor:
        return tf.cast(self._halves()[0], self.dtype)

    def _mode(self) -> tf.Tensor:
        return self._mean()

    def _stddev(self) -> tf.Tensor:
        return tf.exp(self.log_std)

    def _default_event_space_bijector(self) -> tfp.bijectors.Bijector:
        return tfp.bijectors.Identity()


@tfd.RegisterKL(DiagGaussian, DiagGaussian)
def _kl_divergence(p: DiagGaussian, q: DiagGaussian, name: str | None = None) -> tf.Tensor:
    if p.event_shape != q.event_shape:
        raise SpecError(f"KL needs equal action shapes, but got {p.event_shape} and {q.event_shape}.")
    with tf.name_scope(name or "kl_diag_gaussian"):
        (mean_p, log_std_p), (mean_q, log_std_q) = p._halves(), q._halves()
        distance, log_ratio = (mean_p - mean_q) * tf.exp(-log_std_q), log_std_p - log_std_q
        per_element = 0.5 * (tf.square(distance) + tf.math.expm1(2 * log_ratio)) - log_ratio
        return categorical_math.never_negative(p._total(per_element))


@tfd.RegisterKL(DiagGaussian, tfd.MultivariateNormalLinearOperator)
@tfd.RegisterKL(tfd.MultivariateNormalLinearOperator, DiagGaussian)
def _kl_with_tfp(p: tfd.Distribution, q: tfd.Distribution, name: str | None = None) -> tf.Tensor:
    p, q = (tfd.MultivariateNormalDiag(d.mean(), d.stddev()) if isinstance(d, DiagGaussian) else d for d in (p, q))
    return tfd.kl_divergence(p, q, name=name)
