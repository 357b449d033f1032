"""Reductions over the legal actions, which lie along the last axis.

Masks stay boolean and are applied with `tf.where`, so an illegal entry never reaches a result or a
gradient, whatever it holds. A row with no legal action is normal on an episode's last step: acting
treats all of its actions as legal, and its max is 0.
"""

import math

import numpy as np
import tensorflow as tf

from tfq_policies.core import action_masks, specs
from tfq_policies.errors import ConfigError, SpecError

_LONGEST_SELECT = 256
_LONGEST_CUMSUM = 1024


def size(values: tf.Tensor, axis: int = -1) -> int | tf.Tensor:
    """Returns the length of an axis, as a Python int if it is known while tracing."""
    known = values.shape[axis]
    return tf.shape(values)[axis] if known is None else known


def running_count(mask: tf.Tensor) -> tf.Tensor:
    """Returns how many actions are legal, up to and including each, as int32."""
    ones, width = tf.cast(mask, tf.int32), mask.shape[-1]
    if width is None or width <= _LONGEST_CUMSUM:
        return tf.cumsum(ones, axis=-1)
    # XLA's cumsum can take quadratic time, so a long row is summed as a square.
    side, rank = math.isqrt(width - 1) + 1, mask.shape.rank - 1
    square = specs.reshape_inner(tf.pad(ones, [[0, 0]] * rank + [[0, side**2 - width]]), rank, [side, side])
    before = tf.cumsum(tf.reduce_sum(square, axis=-1, keepdims=True), axis=-2, exclusive=True)
    return specs.reshape_inner(before + tf.cumsum(square, axis=-1), rank, [side**2])[..., :width]


def broadcasts_to(shape: tf.TensorShape, target: tf.TensorShape) -> bool:
    """Says whether `shape` may broadcast to `target` without enlarging it, as far as both are known."""
    if shape.rank is None or target.rank is None:
        return True
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return shape.rank <= target.rank and all(given in (None, 1, wanted) or wanted is None for given, wanted in pairs)


def flags(mask: tf.Tensor) -> tf.Tensor:
    """Returns `mask` as booleans: non-zero is legal.

    A mask to add to logits is refused if its values are known. A compiled graph cannot raise, so there it is
    read as it was meant.
    """
    mask = tf.convert_to_tensor(mask)
    if mask.dtype.size == 1 or mask.dtype.is_unsigned or not mask.shape.rank:
        return tf.cast(mask, tf.bool)
    # TF-Agents builds networks on random inputs, which may be hugely negative but hold no zero.
    if (known := tf.get_static_value(mask)) is not None and not known.all():
        return tf.constant(action_masks.flags(known.astype(np.float64)))
    is_additive = ~tf.reduce_all(tf.cast(mask, tf.float32) > action_masks.ADDITIVE, axis=-1, keepdims=True)
    is_set = tf.cast(mask, tf.bool)
    return (is_set & ~is_additive) | (~is_set & is_additive)


def as_mask(mask: tf.Tensor | None, values: tf.Tensor, name: str = "The action mask") -> tf.Tensor | None:
    """Returns `mask` as booleans (non-zero is legal), checked against `values` of shape `[..., A]`."""
    if mask is None:
        return None
    mask = tf.convert_to_tensor(mask)
    sizes = zip(reversed(mask.shape), reversed(values.shape), strict=False) if mask.shape and values.shape else ()
    broadcasts = all(None in pair or 1 in pair or pair[0] == pair[1] for pair in sizes)
    if not broadcasts or not mask.shape[-1:].is_compatible_with(values.shape[-1:]):
        raise SpecError(f"{name} has shape {mask.shape}, which does not fit action values of shape {values.shape}.")
    return flags(mask)


def playable(mask: tf.Tensor) -> tf.Tensor:
    """Returns the mask to act on: a row with no legal action becomes all legal."""
    return mask | ~tf.reduce_any(mask, axis=-1, keepdims=True)


def masked_fill(values: tf.Tensor, mask: tf.Tensor | None, fill: float) -> tf.Tensor:
    """Returns `values` with `fill` in place of the actions that cannot be played."""
    return values if mask is None else tf.where(playable(mask), values, tf.constant(fill, values.dtype))


def ranked(values: tf.Tensor, mask: tf.Tensor | None = None) -> tf.Tensor:
    """Returns `values` in float32 or wider, finite where legal and `-inf` elsewhere, in the same order.

    NaN ties with `-inf` at a finite floor, so that no reduction meets one: XLA and plain
    TensorFlow disagree there.
    """
    values = widen(values)
    floor = _floor(values.dtype)
    finite = tf.minimum(tf.maximum(values, np.nextafter(floor, -floor)), values.dtype.max)
    return masked_fill(tf.where(values > -math.inf, finite, floor), mask, -math.inf)


def _floor(dtype: tf.DType) -> np.floating:
    # One step above the least number, which TensorFlow's argmax does not tell from -inf.
    return np.nextafter(dtype.min, dtype.max)


def masked_argmax(values: tf.Tensor, mask: tf.Tensor | None = None) -> tf.Tensor:
    """Returns the first index `[...]`, int32, of the largest legal value. It is always legal."""
    return tf.argmax(ranked(values, mask), axis=-1, output_type=tf.int32)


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


def wide_dtype(values: tf.Tensor) -> tf.DType:
    """Returns the dtype to compute in: float32 for half-precision `values`, else their own."""
    return tf.float32 if values.dtype.size < 4 else values.dtype


def widen(values: tf.Tensor) -> tf.Tensor:
    """Returns half-precision `values` as float32, and others as they are."""
    return tf.cast(values, wide_dtype(values))


def peak(scores: tf.Tensor) -> tf.Tensor:
    """Returns the max `[..., 1]` of `ranked` scores, as a constant to subtract before `exp`."""
    return tf.stop_gradient(tf.reduce_max(scores, axis=-1, keepdims=True))


def below_peak(scores: tf.Tensor, best: tf.Tensor) -> tf.Tensor:
    """Returns `scores - best`, with `-inf` again where `ranked` had replaced it and the row has better."""
    floor = _floor(scores.dtype)
    return tf.where((scores > floor) | tf.equal(best, floor), scores - best, -math.inf)


def centred_logits(values: tf.Tensor, mask: tf.Tensor | None = None) -> tf.Tensor:
    """Returns `values` minus their legal max, in float32 or wider, and `-inf` where illegal.

    Every row holds a 0 at a legal action, even when its legal values are all infinite or NaN.
    """
    scores = ranked(values, mask)
    return below_peak(scores, peak(scores))


def masked_logsumexp(values: tf.Tensor, mask: tf.Tensor | None = None) -> tf.Tensor:
    """Returns the soft max `[...]` of the legal values, or 0 for a row with no legal action."""
    total = tf.reduce_logsumexp(masked_fill(widen(values), mask, -math.inf), axis=-1)
    return tf.cast(total if mask is None else tf.where(tf.reduce_any(mask, axis=-1), total, 0), values.dtype)


def masked_log_softmax(values: tf.Tensor, mask: tf.Tensor | None = None) -> tf.Tensor:
    """Returns log-probabilities `[..., A]` in float32 or wider, `-inf` where illegal."""
    logits = centred_logits(values, mask)
    return logits - tf.math.log(tf.reduce_sum(tf.exp(logits), axis=-1, keepdims=True))


def check_temperature(temperature: float | tf.Tensor) -> None:
    """Raises if `temperature` is known, without running a graph, to be negative or NaN."""
    known = tf.get_static_value(temperature)
    if known is not None and not np.all(np.asarray(known) >= 0):
        raise ConfigError(f"The temperature must be 0 or more, but is {known}.")


def tempered_logits(values: tf.Tensor, mask: tf.Tensor | None, temperature: float | tf.Tensor) -> tf.Tensor:
    """Returns the logits `[..., A]` of `softmax(values / temperature)`, as `centred_logits` does.

    `temperature` broadcasts against `[...]`. At 0 only the greedy action is left; at 1e38 or
    infinity the legal actions are equally likely.
    """
    check_temperature(temperature)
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
