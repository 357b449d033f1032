"""Sampling from, and measures of, softmax distributions along the last axis.

Logits here come from `masking.centred_logits`: each row's max is 0, and `-inf` marks what cannot be drawn.
"""

import math

import tensorflow as tf

from tfq_policies.core import masking, randomness


def sample(logits: tf.Tensor, count: int | tf.Tensor, seed: randomness.Seed) -> tf.Tensor:
    """Returns `count` int32 indices a row, `[count, B]`, from logits `[B, A]`."""
    if randomness.is_stateful(seed) and tf.__internal__.get_enclosing_xla_context() is None:
        # TFP's own kernel, so that a seeded program draws what it drew with the stock class.
        return tf.transpose(tf.random.categorical(logits, count, tf.int32, seed))
    noise = randomness.uniform([count, masking.size(logits, 0)], randomness.as_seed(seed))
    return _invert_cdf(tf.exp(logits), noise)


def _invert_cdf(weights: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
    # The last positive weight that starts at or before the point. However the sums round, there is one.
    point = tf.cast(noise[..., None], weights.dtype) * tf.reduce_sum(weights, axis=-1, keepdims=True)
    reached = (tf.cumsum(weights, axis=-1, exclusive=True) <= point) & (weights > 0)
    return tf.reduce_max(tf.where(reached, tf.range(masking.size(weights)), 0), axis=-1)


def log_prob(logits: tf.Tensor, index: tf.Tensor) -> tf.Tensor:
    """Returns the log-probability of `index`, and `-inf` if it is out of range."""
    return masking.pick(logits, index, outside=-math.inf) - tf.math.log(tf.reduce_sum(tf.exp(logits), axis=-1))


def entropy(logits: tf.Tensor) -> tf.Tensor:
    """Returns the entropy `[...]`."""
    weights = tf.exp(logits)
    total = tf.reduce_sum(weights, axis=-1)
    return tf.math.log(total) - tf.reduce_sum(weights * tf.where(weights > 0, logits, 0), axis=-1) / total


def kl_divergence(log_p: tf.Tensor, log_q: tf.Tensor) -> tf.Tensor:
    """Returns KL(p || q), `[...]`, from log-probabilities of the same outcomes."""
    in_p, in_q = log_p > -math.inf, log_q > -math.inf
    divergence = tf.reduce_sum(tf.exp(log_p) * tf.where(in_p & in_q, log_p - log_q, 0), axis=-1)
    # Rounding may leave a sum just below 0. Lift the value and keep the gradient.
    divergence -= tf.stop_gradient(tf.minimum(divergence, 0))
    return tf.where(tf.reduce_any(in_p & ~in_q, axis=-1), tf.constant(math.inf, divergence.dtype), divergence)
