"""Writes a sum over a few neighbours as plain additions, which XLA's CPU back end runs much sooner than a reduction."""

import tensorflow as tf

_MOST_TERMS = 8


def over_few(op: tf.Operation) -> tf.Tensor | None:
    """Returns a quicker form of a `Sum` or a `Mean`, if it is over a short last axis."""
    values, axes = op.inputs[0], tf.get_static_value(op.inputs[1])
    if values.dtype != tf.float32 or axes is None or axes.size != 1 or not values.shape.rank:
        return None
    if axes.item() not in (-1, values.shape.rank - 1) or not 1 < (values.shape[-1] or 0) <= _MOST_TERMS:
        return None
    total = tf.add_n(tf.unstack(values, axis=-1))
    total = total / values.shape[-1] if op.type == "Mean" else total
    return total[..., None] if op.get_attr("keep_dims") else total
