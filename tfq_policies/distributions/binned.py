"""A continuous action that takes evenly spaced values."""

from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp

from tfq_policies.core import randomness


def bin_value(index: tf.Tensor, low: tf.Tensor, high: tf.Tensor, bins: int) -> tf.Tensor:
    """Returns the value at `index` among `bins` from `low` to `high`, both included."""
    low = tf.convert_to_tensor(low)
    share = tf.cast(index, low.dtype) / (bins - 1)
    return tf.clip_by_value((1 - share) * low + share * high, low, high)


def nearest_bin(value: tf.Tensor, low: tf.Tensor, high: tf.Tensor, bins: int) -> tf.Tensor:
    """Returns the int32 index of the nearest value, or -1 if that would lie outside the bounds."""
    low = tf.convert_to_tensor(low)
    place = tf.round((tf.cast(value, low.dtype) - low) / tf.where(high > low, high - low, 1) * (bins - 1))
    return tf.cast(tf.where((place >= 0) & (place < bins), place, -1), tf.int32)


class Binned(tfp.distributions.AutoCompositeTensorDistribution):
    """The value whose index is drawn from `distribution`. `log_prob` is that of the nearest value."""

    def __init__(
        self,
        distribution: tfp.distributions.Distribution,
        low: tf.Tensor,
        high: tf.Tensor,
        bins: int,
        name: str = "Binned",
    ) -> None:
        self.distribution, self.bins = distribution, bins
        self.low, self.high = tf.convert_to_tensor(low), tf.convert_to_tensor(high)
        super().__init__(
            dtype=self.low.dtype,
            reparameterization_type=tfp.distributions.NOT_REPARAMETERIZED,
            validate_args=False,
            allow_nan_stats=True,
            parameters={"distribution": distribution, "low": low, "high": high, "bins": bins, "name": name},
            name=name,
        )

    @classmethod
    def _parameter_properties(cls, dtype: tf.DType, num_classes: int | None = None) -> dict[str, Any]:
        bound = tfp.util.ParameterProperties(event_ndims=lambda self: self.low.shape.rank)
        return {"distribution": tfp.util.BatchedComponentProperties(), "low": bound, "high": bound}

    def _event_shape(self) -> tf.TensorShape:
        return self.distribution.event_shape

    def _event_shape_tensor(self) -> tf.Tensor:
        return self.distribution.event_shape_tensor()

    def _mode(self) -> tf.Tensor:
        return bin_value(self.distribution.mode(), self.low, self.high, self.bins)

    def _sample_n(self, n: tf.Tensor, seed: randomness.Seed = None) -> tf.Tensor:
        return bin_value(self.distribution.sample(n, seed), self.low, self.high, self.bins)

    def _log_prob(self, value: tf.Tensor) -> tf.Tensor:
        return self.distribution.log_prob(nearest_bin(value, self.low, self.high, self.bins))
