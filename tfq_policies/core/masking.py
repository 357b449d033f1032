"""Reductions over the legal actions, which lie along the last axis.

Masks stay boolean and are applied with `tf.where`, so an illegal entry never reaches a result or a
gradient, whatever it holds. A row with no legal action is normal on an episode's last step: acting
treats all of its actions as legal, and its max is 0.
"""

import math

import numpy as np
import tensorflow as tf

from tfq_policies.errors import ConfigError, SpecError

_LONGEST_SELECT = 256


def size(values: tf.Tensor, axis: int = -1) -> int | tf.Tensor:
    """Returns the length of an axis, as a Python int if it is known while tracing."""
    known = values.shape[axis]
    return tf.shape(values)[axis] if known is None else known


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
    count = size(values)
    return tf.reduce_min(tf.where(is_best, tf.range(count), count), axis=-1)


def pick(values: tf.Tensor, index: tf.Tensor, axis: int = -1, outside: float = math.nan) -> tf.Tensor:
    """Returns the entry at `index` along the negative `axis`, and `outside` where it is out of range.

    `index` broadcasts against the other axes of `values`. On a short axis a select stands in for a
    gather, which XLA differentiates with a slow scatter.
    """
    count = tf.cast(size(values, axis), index.dtype)
    if axis == -1 and (values.shape[-1] or 0) > _LONGEST_SELECT:
        picked = _gather(values, tf.clip_by_value(index, 0, count - 1))
    else:
        chosen = tf.equal(tf.reshape(tf.range(count), [-1] + [1] * (-1 - axis)), tf.expand_dims(index, axis))
        picked = tf.reduce_sum(tf.where(chosen, values, tf.zeros((), values.dtype)), axis=axis)
    return tf.where((index >= 0) & (index < count), picked, tf.constant(outside, values.dtype))


def _gather(values: tf.Tensor, index: tf.Tensor) -> tf.Tensor:
    shape = tf.shape(values, tf.int64)
    rows = tf.reshape(tf.range(tf.reduce_prod(shape[:-1])), shape[:-1])
    return tf.gather(tf.reshape(values, [-1]), rows * shape[-1] + tf.cast(index, tf.int64))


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


def tempered_logits(values: tf.Tensor, mask: tf.Tensor | None, temperature: float | tf.Tensor) -> tf.Tensor:
    """Returns the logits `[..., A]` of `softmax(values / temperature)`, as `centred_logits` does.

    `temperature` broadcasts against `[...]`. At 0 only the greedy action is left; at 1e38 or
    infinity the legal actions are equally likely.
    """
    if isinstance(temperature, int | float) and not temperature >= 0:
        raise ConfigError(f"The temperature must be 0 or more, but is {temperature}.")
    logits = centred_logits(values, mask)
    temperature = tf.cast(tf.convert_to_tensor(temperature, dtype_hint=logits.dtype), logits.dtype)[..., None]
    is_warm = temperature >= np.finfo(logits.dtype.as_numpy_dtype).tiny
    is_greedy = tf.equal(tf.range(size(logits)), masked_argmax(values, mask)[..., None])
    possible = tf.where(is_warm, logits > -math.inf, is_greedy)
    # Infinities stay out of the division, which XLA may turn into a product with 0.
    scaled = tf.where(possible & is_warm, logits, 0) / tf.where(is_warm, temperature, 1)
    return tf.where(possible, scaled, tf.constant(-math.inf, logits.dtype))


def safe_log(probabilities: tf.Tensor) -> tf.Tensor:
    """Returns the logarithm, with a gradient of 0 in place of NaN where the probability is 0."""
    is_zero = tf.equal(probabilities, 0)
    logs = tf.math.log(tf.where(is_zero, tf.ones_like(probabilities), probabilities))
    return tf.where(is_zero, tf.constant(-math.inf, logs.dtype), logs)
