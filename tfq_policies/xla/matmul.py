"""Writes the matrix products of a small network in the forms that XLA's CPU back end runs soonest."""

import functools
import operator

import tensorflow as tf

from tfq_policies.xla import one_thread
from tfq_policies.xla.compilation import barrier, is_tuned

# With so few terms in each sum, elementwise arithmetic that fuses with the bias and activation beats a kernel call.
_MOST_FUSED_TERMS = 4
_WIDEST_NARROW_SIDE = 32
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


def _power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()


def _in_halves(left: tf.Tensor, right: tf.Tensor, flips_right: bool) -> tf.Tensor:
    """XLA gives each product of a batch its own thread. Halving the kernel's rows copies none of it."""
    halves = tf.reshape(right, [2, -1, right.shape[1]])
    if flips_right:
        return tf.concat(tf.unstack(tf.matmul(tf.stack([left, left]), halves, transpose_b=True)), axis=1)
    first, second = tf.unstack(tf.matmul(tf.transpose(tf.reshape(left, [left.shape[0], 2, -1]), [1, 0, 2]), halves))
    return first + second
