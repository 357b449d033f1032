"""A bonus for reaching rare states, by counting hashed observations (after Tang et al., 2017)."""

import numpy as np
import tensorflow as tf

from tfq_policies.core import randomness, specs
from tfq_policies.core.specs import Kind, Nest

_BITS = 15
_CELLS_PER_DEVIATION, _SHADES_PER_CELL = 2.0, 32


def bonus(observation: Nest, spec: Nest, seed: tf.Tensor) -> tf.Tensor:
    """Returns `1 / sqrt(count)`, `[B, T]`, where the count is of the observations in the batch that share a cell.

    Numbers must be standardised. Their grid lies at a new offset for each `seed`, which smooths the counts.
    """
    leaves = zip(*(tf.nest.flatten(specs.split_mask(nest)[0]) for nest in (observation, spec)), strict=True)
    code = tf.constant(0, tf.uint32)
    for stream, (values, leaf) in enumerate(leaves):
        size = leaf.shape.num_elements()
        values = specs.reshape_inner(values, 2, [size])
        if leaf.dtype.is_floating:
            offsets = randomness.uniform([size], randomness.fold(seed, stream))
            values = tf.floor(tf.cast(values, tf.float32) * _CELLS_PER_DEVIATION + offsets)
        cells = tf.cast(values, tf.int32) // (_SHADES_PER_CELL if specs.kind_of(leaf) is Kind.PIXELS else 1)
        multipliers = np.random.default_rng(stream).integers(-(2**31), 2**31, size, np.int32)
        code += tf.bitcast(tf.reduce_sum(cells * multipliers, axis=-1), tf.uint32)
    bucket = tf.cast(tf.bitwise.right_shift(code, tf.constant(32 - _BITS, tf.uint32)), tf.int32)
    counts = tf.math.unsorted_segment_sum(tf.ones_like(bucket, tf.float32), bucket, 2**_BITS)
    return tf.math.rsqrt(tf.gather(counts, bucket))
