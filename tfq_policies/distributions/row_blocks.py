"""Works through a large batch a block of rows at a time.

XLA writes a reduction's input out in full, into memory that it allocates anew on each call. For
millions of logits, touching that memory costs more than the arithmetic; a block's is reused.
"""

import math
from collections.abc import Callable

import tensorflow as tf

from tfq_policies.xla.compilation import in_xla

_BLOCK_SIZE = 2**20
_SMALLEST_BLOCK = 2**12


def by_rows(
    function: Callable[..., tf.Tensor], logits: tf.Tensor, mask: tf.Tensor | None, *more: tf.Tensor, dtype: tf.DType
) -> tf.Tensor:
    """Returns `function(logits, mask, *more)`, which treats each row of `logits`, `[..., A]`, by itself.

    The shapes of `more` and of the result start with `[...]`. `dtype` is the result's. Only `logits` get a gradient.
    """
    rows = _rows_per_block(logits.shape) if in_xla() and (mask is None or mask.shape == logits.shape) else None
    if rows is None or not all(values.shape.is_fully_defined() for values in more):
        return function(logits, mask, *more)
    batch = logits.shape[:-1]

    def on_block(block: list[tf.Tensor]) -> tf.Tensor:
        return function(block[0], None, *block[1:]) if mask is None else function(*block)

    # The loop's own gradient keeps lists that a tape outside the compiled function cannot receive.
    @tf.custom_gradient
    def on_blocks(logits: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        def gradient(upstream: tf.Tensor) -> tf.Tensor:
            with tf.GradientTape() as tape:
                tape.watch(logits)
                whole = function(logits, mask, *more)
            return tape.gradient(whole, logits, upstream)

        given = (logits, *more) if mask is None else (logits, mask, *more)
        blocks = [tf.reshape(values, [math.prod(batch) // rows, rows, *values.shape[batch.rank :]]) for values in given]
        results = tf.map_fn(on_block, blocks, fn_output_signature=dtype)
        return tf.reshape(results, [*batch, *results.shape[2:]]), gradient

    return on_blocks(logits)


def _rows_per_block(shape: tf.TensorShape) -> int | None:
    """Returns a divisor of the number of rows, or None if the batch is best taken whole."""
    if not shape.is_fully_defined() or shape.num_elements() <= 2 * _BLOCK_SIZE:
        return None
    count, width = math.prod(shape[:-1]), shape[-1]
    rows = next(rows for rows in range(max(1, _BLOCK_SIZE // width), 0, -1) if count % rows == 0)
    return rows if rows < count and rows * width >= _SMALLEST_BLOCK else None
