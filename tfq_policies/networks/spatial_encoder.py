"""Turns a screen or a minimap into features at full resolution."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfq_policies.core import specs
from tfq_policies.core.specs import Kind, Nest
from tfq_policies.errors import ConfigError

# Up to here a one-hot product is quicker than a lookup, whose gradient is a scatter.
_MOST_ONE_HOT = 32


def _is_pixels(spec: tf.TensorSpec) -> bool:
    if kind := specs.kind_of(spec):
        return kind is Kind.PIXELS
    return spec.dtype == tf.uint8 and spec.shape.rank > 1 and np.min(getattr(spec, "maximum", 255)) == 255


class Embedding(tf.keras.layers.Layer):
    """Projects a nest of leaves `[B, *place]` or `[B, *place, channels]` to `[B, *place, width]`.

    A bounded integer with no channels is a category, if it takes few enough values.
    Pixels are scaled to 1, other integers are counts, of which the logarithm is taken, and floats stay as they are.
    """

    def __init__(self, spec: Nest, place_rank: int, width: int) -> None:
        super().__init__()
        self._specs, self._place_rank = tuple(tf.nest.flatten(spec)), place_rank
        self._counts = tuple(map(self._categories, self._specs))
        self._tables = {
            str(position): self.add_weight(
                f"categories_{position}", [self._channels(leaf) * count, width], initializer="random_normal"
            )
            for position, (leaf, count) in enumerate(zip(self._specs, self._counts, strict=True))
            if count > _MOST_ONE_HOT
        }
        pairs = zip(map(self._channels, self._specs), self._counts, strict=True)
        rows = sum(channels * (count - 1 if count else 1) for channels, count in pairs if count <= _MOST_ONE_HOT)
        self._kernel = self.add_weight("kernel", [rows, width], initializer="he_uniform")
        self._bias = self.add_weight("bias", [width], initializer="zeros")

    def _channels(self, spec: tf.TensorSpec) -> int:
        return spec.shape[self._place_rank :].num_elements()

    def _categories(self, spec: tf.TensorSpec) -> int:
        if specs.kind_of(spec) is Kind.CATEGORICAL:
            return int(specs.value_counts(spec).max())
        is_plain = spec.dtype.is_integer and hasattr(spec, "minimum") and spec.shape.rank == self._place_rank
        count = int(np.max(spec.maximum)) - int(np.min(spec.minimum)) + 1 if is_plain and not _is_pixels(spec) else 0
        return count if count <= specs.MOST_GUESSED_CATEGORIES else 0

    def call(self, values: Nest) -> tf.Tensor:
        # Each channel is a row over all the places. Rows concatenate several times sooner than single columns.
        rows, vectors = [], []
        leaves = tf.nest.flatten(values)
        for position, (leaf, spec, count) in enumerate(zip(leaves, self._specs, self._counts, strict=True)):
            channels = self._channels(spec)
            if not count:
                number = tf.transpose(tf.reshape(tf.cast(leaf, self.dtype), [-1, channels]))
                if _is_pixels(spec):
                    number *= 1 / 255
                elif spec.dtype.is_integer:
                    number = tf.sign(number) * tf.math.log1p(tf.abs(number))
                rows.append(number)
                continue
            index = tf.transpose(tf.reshape(tf.cast(leaf, tf.int32) - spec.minimum.astype("int32"), [-1, channels]))
            for channel, category in enumerate(tf.unstack(index)):
                if count > _MOST_ONE_HOT:
                    entry = tf.clip_by_value(category, 0, count - 1) + count * channel
                    vectors.append(tf.gather(self._tables[str(position)], entry))
                else:  # The bias stands for the first category.
                    rows.append(tf.cast(tf.equal(category, tf.range(1, count)[:, None]), self.dtype))
        if rows:
            vectors.append(tf.matmul(tf.concat(rows, axis=0), self._kernel, transpose_a=True))
        places = self._specs[0].shape[: self._place_rank]
        return tf.reshape(sum(vectors, self._bias), [-1, *places, self._bias.shape[0]])


class SpatialEncoder(tf.keras.layers.Layer):
    """Embeds layers `[B, height, width, ...]`, adds `context` `[B, E]` at every place, and convolves."""

    def __init__(self, spec: Nest, width: int, convolutions: Sequence[Sequence[int]], activation: Any) -> None:
        super().__init__()
        if any(len(layer) != 3 or layer[2] != 1 for layer in convolutions):
            raise ConfigError(f"A Q-map needs convolutions of (filters, kernel, 1), but they are {convolutions}.")
        self._activation = tf.keras.activations.get(activation)
        self._embedding = Embedding(spec, 2, width)
        self._broadcast = tf.keras.layers.Dense(width, use_bias=False)
        self._convolutions = [
            tf.keras.layers.Conv2D(filters, kernel, padding="same", kernel_initializer="he_uniform")
            for filters, kernel, _ in convolutions
        ]

    def call(self, layers: Nest, context: tf.Tensor | None) -> tf.Tensor:
        features = self._embedding(layers)
        if context is not None:
            features += self._broadcast(context)[:, None, None, :]
        features = self._activation(features)
        for convolution in self._convolutions:
            features = self._activation(convolution(features))
        return features
