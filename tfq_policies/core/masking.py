"""Reductions over the legal actions, which lie along the last axis.

Masks stay boolean and are applied with `tf.where`, so an illegal entry never reaches a result or a
gradient, whatever it holds. A row with no legal action is normal on an episode's last step: acting
treats all of its actions as legal, and its max is 0.
"""

import math

import tensorflow as tf

from tfq_policies.errors import SpecError


def as_mask(mask: tf.Tensor | None, values: tf.Tensor, name: str = "The action mask") -> tf.Tensor | None:
    """Returns `mask` as booleans (non-zero is legal), checked against `values` of shape `[..., A]`."""
    if mask is None:
        return None
    mask = tf.convert_to_tensor(mask)
    sizes = zip(reversed(mask.shape), reversed(values.shape), strict=False) if mask.shape and values.shape else ()
    broadcasts = all(None in pair or 1 in pair or pair[0] == pair[1] for pair in sizes)
    if not broadcasts or not mask.shape[-1:].is_compatible_with(values.shape[-1:]):
        raise SpecError(f"{name} has shape {mask.shape}, which does not fit action values of shape {values.shape}.")
    return tf.cast(mask, tf.bool)


def playable(mask: tf.Tensor) -> tf.Tensor:
    """Returns the mask to act on: a row with no legal action becomes all legal."""
    return mask | ~tf.reduce_any(mask, axis=-1, keepdims=True)


def masked_fill(values: tf.Tensor, mask: tf.Tensor | None, fill: float) -> tf.Tensor:
    """Returns `values` with `fill` in place of the actions that cannot be played."""
    return values if mask is None else tf.where(playable(mask), values, tf.constant(fill, values.dtype))


def _comparable(values: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
    # NaN ranks lowest, because XLA and plain TensorFlow disagree on reductions that meet one.
    numbers = tf.where(tf.equal(values, values), values, tf.constant(-math.inf, values.dtype))
    return masked_fill(numbers, mask, -math.inf)


def masked_argmax(values: tf.Tensor, mask: tf.Tensor | None = None) -> tf.Tensor:
    """Returns the first index `[...]`, int32, of the largest legal value. It is always legal."""
    scores = _comparable(values, mask)
    is_best = tf.equal(scores, tf.reduce_max(scores, axis=-1, keepdims=True))
    if mask is not None:
        is_best &= playable(mask)
    count = tf.shape(values)[-1]
    return tf.reduce_min(tf.where(is_best, tf.range(count), count), axis=-1)


def pick(values: tf.Tensor, index: tf.Tensor) -> tf.Tensor:
    """Returns `values[..., index]` row by row, and NaN where `index` is out of range.

    A select stands in for a gather, which XLA would clamp and differentiate with a slow scatter.
    """
    count = tf.cast(tf.shape(values)[-1], index.dtype)
    chosen = tf.equal(tf.range(count), index[..., None])
    picked = tf.reduce_sum(tf.where(chosen, values, tf.zeros((), values.dtype)), axis=-1)
    return tf.where((index >= 0) & (index < count), picked, tf.constant(math.nan, values.dtype))


def masked_max(values: tf.Tensor, mask: tf.Tensor | None = None) -> tf.Tensor:
    """Returns the largest legal value `[...]`, or 0 for a row with no legal action."""
    best = pick(values, masked_argmax(values, mask))
    return best if mask is None else tf.where(tf.reduce_any(mask, axis=-1), best, tf.zeros_like(best))


def masked_mean(values: tf.Tensor, mask: tf.Tensor | None = None) -> tf.Tensor:
    """Returns the mean `[...]` of the legal values."""
    if mask is None:
        return tf.reduce_mean(values, axis=-1)
    count = tf.reduce_sum(tf.cast(playable(mask), tf.float32), axis=-1)
    total = tf.reduce_sum(widen(masked_fill(values, mask, 0.0)), axis=-1)
    return tf.cast(total / tf.cast(count, total.dtype), values.dtype)


def dueling_q_values(advantages: tf.Tensor, value: tf.Tensor, mask: tf.Tensor | None = None) -> tf.Tensor:
    """Returns `V + A - mean(A)` over legal actions (Wang et al., 2016), from `[..., A]` and `[..., 1]`."""
    return value + (advantages - masked_mean(advantages, mask)[..., None])


def widen(values: tf.Tensor) -> tf.Tensor:
    """Returns half-precision `values` as float32, and others as they are."""
    return tf.cast(values, tf.float32) if values.dtype.size < 4 else values


def centred_logits(values: tf.Tensor, mask: tf.Tensor | None = None) -> tf.Tensor:
    """Returns `values` minus their legal max, in float32 or wider, and `-inf` where illegal.

    Every row holds a 0 at a legal action, even when its legal values are all infinite or NaN.
    """
    scores = _comparable(widen(values), mask)
    best = tf.stop_gradient(tf.reduce_max(scores, axis=-1, keepdims=True))
    centred = tf.where(tf.math.is_inf(best) & tf.equal(scores, best), tf.zeros_like(scores), scores - best)
    return masked_fill(centred, mask, -math.inf)


def masked_log_softmax(values: tf.Tensor, mask: tf.Tensor | None = None) -> tf.Tensor:
    """Returns log-probabilities `[..., A]` in float32 or wider, `-inf` where illegal."""
    logits = centred_logits(values, mask)
    return logits - tf.math.log(tf.reduce_sum(tf.exp(logits), axis=-1, keepdims=True))
