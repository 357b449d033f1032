"""The statistics that make learning independent of units."""

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

_TRIM_DEVIATIONS, _TRIMS = 5.0, 2
_LINEAR_DEVIATIONS = 5.0
_LONGEST_HORIZON = 1000.0


def trimmed_moments(values: tf.Tensor, axes: Sequence[int]) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the mean and variance over `axes` of `values`, without their outliers.

    A feature that varies only by its outliers, as a rare flag does, keeps them. The axes stay, with length 1.
    """

    def moments(kept: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        def average(numbers: tf.Tensor) -> tf.Tensor:
            return tf.math.divide_no_nan(tf.reduce_sum(tf.where(kept, numbers, 0), axes, keepdims=True), size)

        size = tf.reduce_sum(tf.cast(kept, values.dtype), axes, keepdims=True)
        mean = average(values)
        return mean, average(tf.square(values - mean))

    mean, variance = moments(tf.ones_like(values, tf.bool))
    for _ in range(_TRIMS):
        inner_mean, inner_variance = moments(tf.square(values - mean) <= _TRIM_DEVIATIONS**2 * variance)
        varies = inner_variance > 0
        mean, variance = tf.where(varies, inner_mean, mean), tf.where(varies, inner_variance, variance)
    return mean, variance


def standardized(values: tf.Tensor, mean: tf.Tensor, inverse_deviation: tf.Tensor) -> tf.Tensor:
    """Returns z-scores that grow only logarithmically beyond 5, and stop at 10."""
    # LiteRT's converter would fold a product with zeros into a constant that has no batch.
    scores = (values - mean) * (inverse_deviation + 1e-30)
    linear = tf.clip_by_value(scores, -_LINEAR_DEVIATIONS, _LINEAR_DEVIATIONS)
    tail = tf.minimum(tf.math.log(1.0 + tf.abs(scores - linear)), _LINEAR_DEVIATIONS)
    return linear + tail * (linear / _LINEAR_DEVIATIONS)


class StepMoments(NamedTuple):
    """The means, over transitions, of the reward r, of the discount g with gamma in it, and of their products."""

    r: tf.Tensor
    g: tf.Tensor
    rr: tf.Tensor
    rg: tf.Tensor
    gg: tf.Tensor

    @property
    def horizon(self) -> tf.Tensor:
        return 1 / tf.maximum(1 - self.g, 1 / _LONGEST_HORIZON)

    def return_moments(self) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the mean and variance of the return `G = r + g * G'`, were the transitions independent."""
        mean = self.r * self.horizon
        squared_error = self.rr + 2 * mean * (self.rg - self.r) + mean**2 * (self.gg - 2 * self.g + 1)
        return mean, tf.maximum(squared_error, 0) / tf.maximum(1 - self.gg, 2 / _LONGEST_HORIZON)


def eventful_share(errors: tf.Tensor, counts: tf.Tensor, unit: tf.Tensor) -> tf.Tensor:
    """Returns about the share of the `errors` that count which stand out from the rest: 0 if all are alike.

    Differences that are negligible beside `unit` are taken for rounding.
    """
    size = tf.maximum(tf.reduce_sum(tf.cast(counts, errors.dtype)), 1)
    centred = tf.where(counts, errors - tf.reduce_sum(tf.where(counts, errors, 0)) / size, 0)
    spread = tf.reduce_sum(centred**2) + (1e-6 * unit) ** 2
    return tf.math.divide_no_nan(tf.reduce_sum(tf.abs(centred)) ** 2, 4 * size * spread)
