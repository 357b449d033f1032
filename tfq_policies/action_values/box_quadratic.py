"""The exact minimiser of a batch of convex quadratics inside a box.

This is an active-set method on a swept matrix (Goodnight, 1979), so a pass costs one rank-one update
and no linear solve. The *free* coordinates are those kept at their optimum given the others. Each pass
moves one other coordinate downhill, with the free ones following, until it reaches its own optimum and
becomes free, or it or a free one meets a bound. A flat direction simply runs to a bound, so singular
matrices need no ridge.
"""

import math
from typing import NamedTuple

import tensorflow as tf

from tfq_policies.core import masking

_SLOPE_TOLERANCE = 1e-14
_PASSES_PER_DIMENSION = 30  # Only ends a cycle that rounding might cause; the usual need is 2 or fewer.


class _Search(NamedTuple):
    point: tf.Tensor  # [..., D]
    slope: tf.Tensor  # [..., D], the gradient at `point`
    free: tf.Tensor  # [..., D], bool
    swept: tf.Tensor  # [..., D, D]: minus the inverse on the free block, its Schur complement on the rest


def minimise(centre: tf.Tensor, matrix: tf.Tensor, low: tf.Tensor, high: tf.Tensor) -> tf.Tensor:
    """Returns the `x` in `[low, high]`, `[..., D]`, with the least `(x - centre)' matrix (x - centre)`.

    `matrix`, `[..., D, D]`, is positive semi-definite. Bounds may be infinite. Gradients reach
    `centre` and `matrix`.
    """
    if centre.shape[-1] == 1:
        return _clip(centre, low, high)
    dtype = centre.dtype
    centre, matrix, low, high = (tf.cast(values, tf.float64) for values in (centre, matrix, low, high))
    matrix = (matrix + tf.linalg.matrix_transpose(matrix)) / 2
    found = _search(*map(tf.stop_gradient, (centre, matrix, low, high)))
    point, swept = tf.stop_gradient(found.point), tf.stop_gradient(found.swept)
    # A Newton step on the free coordinates has no length here, but has the solution's derivatives.
    point = tf.where(tf.equal(point, centre) & ~found.free, centre, point)
    newton = tf.where(found.free, _times(swept, tf.where(found.free, _times(matrix, point - centre), 0)), 0)
    return tf.cast(point + (newton - tf.stop_gradient(newton)), dtype)


def _clip(values: tf.Tensor, low: tf.Tensor, high: tf.Tensor) -> tf.Tensor:
    return tf.minimum(tf.maximum(values, low), high)


def _times(matrix: tf.Tensor, vector: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(matrix * vector[..., None, :], axis=-1)


def _only(values: tf.Tensor, chosen: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.where(chosen, values, 0), axis=-1, keepdims=True)


def _first_largest(scores: tf.Tensor) -> tf.Tensor:
    return tf.equal(tf.range(masking.size(scores)), tf.argmax(scores, axis=-1, output_type=tf.int32)[..., None])


def _search(centre: tf.Tensor, matrix: tf.Tensor, low: tf.Tensor, high: tf.Tensor) -> _Search:
    start = _clip(centre, low, high)
    tolerance = _SLOPE_TOLERANCE * _times(tf.abs(matrix), tf.abs(start - centre))
    infinity = tf.constant(math.inf, tf.float64)

    def can_improve(state: _Search) -> tf.Tensor:
        return ((state.slope > tolerance) & (state.point > low)) | ((state.slope < -tolerance) & (state.point < high))

    def advance(state: _Search) -> tuple[_Search]:
        point, slope, free, swept = state
        # Coordinates between their bounds go first, which makes the number of passes finite.
        urgency = tf.where((point > low) & (point < high), infinity, tf.abs(slope))
        candidates = can_improve(state)
        mover = _first_largest(tf.where(candidates, urgency, -1)) & candidates
        column = _only(swept, mover[..., None, :])[..., 0]
        mover_slope, curvature = _only(slope, mover), _only(column, mover)
        sign = -tf.sign(mover_slope)
        direction = sign * tf.where(free, -column, tf.cast(mover, tf.float64))

        bound = tf.where(direction > 0, high, low)
        room = tf.where(tf.equal(direction, 0), infinity, (bound - point) / direction)
        to_bound = tf.reduce_min(room, axis=-1, keepdims=True)
        to_optimum = tf.where(curvature > 0, tf.abs(mover_slope) / curvature, infinity)
        blocked = _first_largest(-room) & (to_bound <= to_optimum) & (to_bound < infinity)
        freed = mover & (to_optimum < to_bound)
        distance = tf.minimum(to_bound, to_optimum)
        endless = tf.equal(distance, infinity)  # A converged row, or a flat direction without a bound.
        distance = tf.where(endless, tf.zeros_like(distance), distance)

        point = tf.where(blocked, bound, _clip(point + distance * direction, low, high))
        slope = tf.where(free | freed | (mover & endless), tf.zeros_like(slope), slope + distance * sign * column)
        pivot = freed | (blocked & free)
        return (_Search(point, slope, tf.not_equal(free, pivot), _sweep(swept, pivot, free)),)

    slope = _times(matrix, start - centre)
    zeros = tf.zeros_like(slope)
    return tf.while_loop(
        lambda state: tf.reduce_any(can_improve(state)),
        advance,
        (_Search(start + zeros, slope, tf.cast(zeros, tf.bool), matrix + zeros[..., None]),),
        maximum_iterations=_PASSES_PER_DIMENSION * masking.size(centre),
    )[0]


def _sweep(swept: tf.Tensor, pivot: tf.Tensor, free: tf.Tensor) -> tf.Tensor:
    """Moves the coordinate that `pivot` marks, if any, into or out of the free block."""
    column = _only(swept, pivot[..., None, :])[..., 0]
    scale = tf.math.reciprocal_no_nan(_only(column, pivot))
    leaving = tf.reduce_any(pivot & free, axis=-1, keepdims=True)
    edge = tf.where(pivot, tf.constant(-1, tf.float64), tf.where(leaving, -column, column))
    kept = tf.where(pivot[..., :, None] | pivot[..., None, :], tf.constant(0, tf.float64), swept)
    return kept - (scale * edge)[..., :, None] * edge[..., None, :]
