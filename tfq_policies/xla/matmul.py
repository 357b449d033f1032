"""Writes the matrix products of a small network in the forms that XLA's CPU back end runs soonest."""

import functools
import operator

import tensorflow as tf

from tfq_policies.xla import one_thread
from tfq_policies.xla.compilation import barrier, is_tuned

# With so few terms in each sum, elementwise arithmetic that fuses with the bias and activation beats a kernel call.
_MOST_FUSED_TERMS = 4
_WIDEST_NARROW_SIDE = 32
_FEWEST_CATEGORIES = 64
# In multiplications: about 30 µs. Above this, a second thread repays its waking, and a transposition does not.
LARGEST_SMALL = 3_000_000
# YNNPACK doubles a thread's share of the columns while `(rows + share) * terms` is below this.
_TILE_COST = 2**16


def product(op: tf.Operation) -> tf.Tensor | None:
    """Returns a quicker form of a `MatMul`, if there is one."""
    left, right = op.inputs
    if not is_tuned() or not all(side.dtype == tf.float32 and side.shape.is_fully_defined() for side in (left, right)):
        return None
    flips_left, flips_right = op.get_attr("transpose_a"), op.get_attr("transpose_b")
    (rows, columns), terms = op.outputs[0].shape, left.shape[0 if flips_left else 1]
    if rows == 1 or terms == 0 or (flips_left and flips_right):
        return None
    if not flips_right and (index := _hot_index(left)) is not None:
        return _by_index(index, left.shape[1], right, flips_left)
    is_small = rows * terms * columns <= LARGEST_SMALL
    if flips_left:
        # A kernel's gradient. XLA's quick kernels do not take a transposed left side.
        if columns < rows and columns <= _WIDEST_NARROW_SIDE:
            return tf.transpose(barrier(tf.matmul(barrier(tf.transpose(right)), left)))
        return tf.matmul(barrier(tf.transpose(left)), right) if is_small or rows <= _WIDEST_NARROW_SIDE else None
    if terms <= _MOST_FUSED_TERMS:
        left, right = (barrier(left), barrier(tf.transpose(right))) if flips_right else (left, right)
        return functools.reduce(
            operator.add, map(operator.mul, tf.split(left, terms, 1), tf.split(right, terms), strict=True)
        )
    if is_small or right.shape[0] % 2 or one_thread.is_in_force():
        return None
    is_one_tile = (_power_of_two(rows) + _power_of_two(columns) // 2) * terms < _TILE_COST
    return _in_halves(left, right, flips_right) if is_one_tile else None


def _hot_index(matrix: tf.Tensor) -> tf.Tensor | None:
    """Returns the place of the 1 in each row, if `matrix` is a wide one-hot encoding."""
    source = matrix
    while source.op.type in ("Reshape", "Identity"):
        source = source.op.inputs[0]
    if source.op.type != "OneHot" or source.op.get_attr("axis") != -1 or source.shape[-1] != matrix.shape[1]:
        return None
    index, _, *on_and_off = source.op.inputs
    is_plain = [tf.get_static_value(each) for each in on_and_off] == [1, 0]
    return tf.cast(tf.reshape(index, [-1]), tf.int32) if is_plain and matrix.shape[1] >= _FEWEST_CATEGORIES else None


def _by_index(index: tf.Tensor, categories: int, right: tf.Tensor, is_gradient: bool) -> tf.Tensor:
    """Reads or adds up rows of `right`. An index that is out of range stands for a row of zeros."""
    inside = barrier(tf.clip_by_value(index, 0, categories - 1))
    rows = tf.where(tf.equal(index, inside)[:, None], right if is_gradient else tf.gather(right, inside), 0)
    return tf.math.unsorted_segment_sum(rows, inside, categories) if is_gradient else rows


def _power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()


def _in_halves(left: tf.Tensor, right: tf.Tensor, flips_right: bool) -> tf.Tensor:
    """XLA gives each product of a batch its own thread. Halving the kernel's rows copies none of it."""
    halves = tf.reshape(right, [2, -1, right.shape[1]])
    if flips_right:
        return tf.concat(tf.unstack(tf.matmul(tf.stack([left, left]), halves, transpose_b=True)), axis=1)
    first, second = tf.unstack(tf.matmul(tf.transpose(tf.reshape(left, [left.shape[0], 2, -1]), [1, 0, 2]), halves))
    return first + second
