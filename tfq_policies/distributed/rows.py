"""Windows as rows of bytes. Reverb's cost is by the column, and this makes any nest a single one."""

import tensorflow as tf

from tfq_policies.core import table
from tfq_policies.core.specs import Nest

# Keeps every window drawable, and the sum of the priorities finite.
_SMALLEST_PRIORITY, _LARGEST_PRIORITY = 1e-30, 1e27


def width(frame_spec: Nest, frames: int) -> int:
    return frames * table.row_bytes(frame_spec)


def pack(windows: Nest) -> tf.Tensor:
    """Returns windows `[B, T, ...]` as uint8 `[B, width]`."""

    def as_bytes(leaf: tf.Tensor) -> tf.Tensor:
        values = tf.cast(leaf, tf.uint8) if leaf.dtype == tf.bool else tf.bitcast(leaf, tf.uint8)
        return tf.reshape(values, [leaf.shape[0], values.shape[1:].num_elements()])

    return tf.concat([as_bytes(leaf) for leaf in tf.nest.flatten(windows)], axis=1)


def unpack(rows: tf.Tensor, frame_spec: Nest, frames: int) -> Nest:
    """Returns the windows `[B, frames, ...]` that `pack` made `rows` of."""

    def leaf(values: tf.Tensor, spec: tf.TensorSpec) -> tf.Tensor:
        word = [spec.dtype.size] if spec.dtype.size > 1 else []
        values = tf.reshape(values, [rows.shape[0], frames, *spec.shape, *word])
        return tf.cast(values, tf.bool) if spec.dtype == tf.bool else tf.bitcast(values, spec.dtype)

    leaf_specs = tf.nest.flatten(frame_spec)
    columns = tf.split(rows, [width(spec, frames) for spec in leaf_specs], axis=1)
    return tf.nest.pack_sequence_as(frame_spec, list(map(leaf, columns, leaf_specs)))


def priorities(td_errors: tf.Tensor, epsilon: float) -> tf.Tensor:
    """Returns each window's largest error `[B]`, plus `epsilon`. The server raises it to `priority_alpha`."""
    errors = tf.reduce_max(tf.reshape(tf.abs(tf.cast(td_errors, tf.float32)), [td_errors.shape[0], -1]), axis=1)
    errors = tf.where(tf.math.is_finite(errors), errors, 1.0)
    return tf.clip_by_value(errors + epsilon, _SMALLEST_PRIORITY, _LARGEST_PRIORITY)
