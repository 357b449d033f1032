"""Turns each kind of observation into the floats that a network's first layer takes."""

import numpy as np
import tensorflow as tf

from tfq_policies.core import specs
from tfq_policies.core.specs import Kind

_MOST_LEADING_CHANNELS = 4


def is_image(spec: tf.TensorSpec) -> bool:
    """Says whether convolutions can read a leaf."""
    return spec.shape.rank >= 2


def encode(leaf: tf.Tensor, spec: tf.TensorSpec, dtype: tf.DType, as_image: bool) -> tf.Tensor:
    """Returns a batch `[B, *spec.shape]` as floats: categories one-hot, and pixels from 0 to 1.

    With `as_image`, the result is `[B, height, width, channels]`.
    """
    kind = specs.kind_of(spec)
    if kind is Kind.CATEGORICAL:
        counts = specs.value_counts(spec)
        index = tf.cast(specs.to_index(leaf, spec.minimum), tf.int32)
        if as_image or counts.min() == counts.max():
            encoded = tf.one_hot(index, counts.max(), dtype=dtype)
        else:
            # End to end, so that one large element does not widen all the others.
            elements = np.repeat(np.arange(counts.size), counts.ravel())
            values = np.concatenate([np.arange(count, dtype=np.int32) for count in counts.ravel()])
            index = tf.gather(specs.reshape_inner(index, 1, [counts.size]), elements, axis=1)
            encoded = tf.cast(tf.equal(index, values), dtype)
    else:
        encoded = tf.cast(leaf, dtype) * (1 / 255) if kind is Kind.PIXELS else tf.cast(leaf, dtype)
    return _channels_last(encoded, spec) if as_image else encoded


def _channels_last(images: tf.Tensor, spec: tf.TensorSpec) -> tf.Tensor:
    shape = spec.shape.as_list()
    if len(shape) >= 3 and shape[0] <= _MOST_LEADING_CHANNELS < min(shape[1:3]) and specs.kind_of(spec) is Kind.PIXELS:
        images = tf.transpose(images, [0, 2, 3, 1, *range(4, images.shape.rank)])
    return specs.reshape_inner(images, 1, [*images.shape[1:3], images.shape[3:].num_elements()])
