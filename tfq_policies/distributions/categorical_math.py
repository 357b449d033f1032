"""Sampling from, and measures of, the softmax over the legal entries of `logits`, `[..., A]`.

Each function writes out one full-size array, `masking.ranked`, and leaves the rest to reductions
that XLA fuses.
"""

import math

import numpy as np
import tensorflow as tf

from tfq_policies.core import masking, randomness
from tfq_policies.distributions import row_blocks
from tfq_policies.xla import compilation

_WIDEST_LEVEL = 32
_NO_WEIGHT = -1000.0  # exp gives 0 from here down, even in float64.


def sample(logits: tf.Tensor, mask: tf.Tensor | None, count: int | tf.Tensor, seed: randomness.Seed) -> tf.Tensor:
    """Returns `count` int32 indices a row, `[count, B]`, from logits `[B, A]`."""
    if randomness.is_stateful(seed) and not compilation.in_xla():
        # TFP's own kernel, so that a seeded program draws what it drew with the stock class.
        return tf.transpose(tf.random.categorical(masking.centred_logits(logits, mask), count, tf.int32, seed))
    fan_outs = _fan_outs(logits.shape[-1])

    def draw(logits: tf.Tensor, mask: tf.Tensor | None, noise: tf.Tensor) -> tf.Tensor:
        scores = masking.ranked(logits, mask)
        return _descend(scores, masking.peak(scores), noise, fan_outs)

    noise = randomness.uniform([masking.size(logits, 0), count, len(fan_outs) + 1], randomness.as_seed(seed))
    return tf.transpose(row_blocks.by_rows(draw, logits, mask, noise, dtype=tf.int32))


def _fan_outs(width: int | None) -> list[int]:
    """Returns the size of the groups at each level of a tree over `width` entries, from the leaves up."""
    if width is None or width <= _WIDEST_LEVEL:
        return []
    least = min(math.ceil(width / _WIDEST_LEVEL), _WIDEST_LEVEL // 2)
    fan_out = next((size for size in range(least, 2 * least) if width % size == 0), least)  # A divisor saves padding.
    return [fan_out, *_fan_outs(math.ceil(width / fan_out))]


def _descend(scores: tf.Tensor, best: tf.Tensor, noise: tf.Tensor, fan_outs: list[int]) -> tf.Tensor:
    """Draws a group of entries and then one of its members, since a long running sum is slow and inexact.

    Takes `scores` `[B, A]`, their max `[B, 1]` and `noise` `[B, count, levels]`; returns `[B, count]`.
    """
    if not fan_outs:
        return _invert_cdf(tf.exp(scores - best)[:, None, :], noise[..., 0])
    width, fan_out = scores.shape[-1], fan_outs[0]
    groups = math.ceil(width / fan_out)
    scores = tf.pad(scores, [[0, 0], [0, groups * fan_out - width]], constant_values=-math.inf)
    # A group's members lie `groups` apart, so that their sum adds whole vectors.
    weights = tf.reduce_sum(tf.exp(tf.reshape(scores, [-1, fan_out, groups]) - best[..., None]), axis=1)
    group = _descend(tf.math.log(weights), tf.zeros_like(best), noise[..., 1:], fan_outs[1:])
    members = tf.gather(scores, group[..., None] + groups * tf.range(fan_out), batch_dims=1)
    return group + groups * _invert_cdf(tf.exp(members - masking.peak(members)), noise[..., 0])


def _invert_cdf(weights: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
    width = weights.shape[-1]
    if width is None:
        sums = tf.cumsum(tf.pad(weights, [[0, 0], [0, 0], [1, 0]]), axis=-1)
    else:  # The same running sums from 0, several times faster under XLA.
        sums = tf.tensordot(weights, tf.constant(np.tri(width + 1, width, -1).T, weights.dtype), axes=1)
    # The last positive weight that starts at or before the point. However the sums round, there is one.
    reached = (sums[..., :-1] <= tf.cast(noise[..., None], weights.dtype) * sums[..., -1:]) & (weights > 0)
    return tf.reduce_max(tf.where(reached, tf.range(masking.size(weights)), 0), axis=-1)


def log_prob(logits: tf.Tensor, mask: tf.Tensor | None, index: tf.Tensor) -> tf.Tensor:
    """Returns the log-probability of `index`, and `-inf` if it is illegal or out of range."""

    def measure(logits: tf.Tensor, mask: tf.Tensor | None, index: tf.Tensor) -> tf.Tensor:
        scores = masking.ranked(logits, mask)
        best = masking.peak(scores)
        chosen = masking.below_peak(masking.pick(scores, index, outside=-math.inf), best[..., 0])
        return chosen - tf.math.log(tf.reduce_sum(tf.exp(scores - best), axis=-1))

    if index.shape != logits.shape[:-1]:
        return measure(logits, mask, index)
    return row_blocks.by_rows(measure, logits, mask, index, dtype=masking.wide_dtype(logits))


def entropy(logits: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
    """Returns the entropy `[...]`."""

    def measure(logits: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
        scores = masking.ranked(logits, mask)
        centred = tf.maximum(scores - masking.peak(scores), _NO_WEIGHT)
        weights = tf.exp(centred)
        total = tf.reduce_sum(weights, axis=-1)
        return tf.math.log(total) - tf.reduce_sum(weights * centred, axis=-1) / total

    return row_blocks.by_rows(measure, logits, mask, dtype=masking.wide_dtype(logits))


def never_negative(divergence: tf.Tensor) -> tf.Tensor:
    """Lifts a divergence that rounding left just below 0, and keeps its gradient."""
    return divergence - tf.stop_gradient(tf.minimum(divergence, 0))


def kl_divergence(log_p: tf.Tensor, log_q: tf.Tensor) -> tf.Tensor:
    """Returns KL(p || q), `[...]`, from log-probabilities of the same outcomes."""
    in_p, in_q = log_p > -math.inf, log_q > -math.inf
    divergence = never_negative(tf.reduce_sum(tf.exp(log_p) * tf.where(in_p & in_q, log_p - log_q, 0), axis=-1))
    return tf.where(tf.reduce_any(in_p & ~in_q, axis=-1), tf.constant(math.inf, divergence.dtype), divergence)
