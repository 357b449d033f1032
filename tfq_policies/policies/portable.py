"""Restates distributions in TFP's own classes, so that a `PolicySaver` model loads without this package."""

import tensorflow as tf
import tensorflow_probability as tfp

from tfq_policies.core import masking
from tfq_policies.distributions.shifted_categorical import ShiftedCategorical

tfd = tfp.distributions


def in_tfp_terms(distribution: tfp.distributions.Distribution) -> tfp.distributions.Distribution:
    """Returns an equal distribution of a TFP class, or `distribution` itself if TFP has none."""
    if not isinstance(distribution, ShiftedCategorical):
        return distribution
    shift, logits = tf.get_static_value(tf.convert_to_tensor(distribution.shift)), distribution.logits_parameter()
    if shift is None or shift.min() != shift.max():
        return distribution
    # TFP's classes cannot normalise a row that holds a NaN, or whose legal logits are all infinite.
    is_usable = tf.math.is_finite(tf.reduce_logsumexp(logits, axis=-1, keepdims=True))
    logits = tf.where(is_usable, logits, tf.cast(masking.centred_logits(logits, distribution.mask), logits.dtype))
    if not shift.any() and distribution.dtype in (tf.int32, tf.int64):
        return tfd.Categorical(logits, dtype=distribution.dtype)
    outcomes = tf.range(logits.shape[-1], dtype=tf.int64) + int(shift.min())
    return tfd.FiniteDiscrete(tf.cast(outcomes, distribution.dtype), logits)
