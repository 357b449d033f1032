"""Keeps a copy of a network or layer in step with its source, where Keras would not."""

import contextlib
from collections.abc import Iterator

import tensorflow as tf

type Layer = tf.keras.layers.Layer


@contextlib.contextmanager
def unfrozen(*networks: Layer) -> Iterator[None]:
    """Makes every layer trainable for the block. Keras lists frozen weights last, which would pair them wrongly."""
    frozen = [layer for network in networks for layer in network._flatten_layers() if not layer._trainable]
    for layer in frozen:
        layer._trainable = True
    try:
        yield
    finally:
        for layer in frozen:
            layer._trainable = False


def adaptable_layers(network: Layer) -> list[Layer]:
    """Returns the layers, such as `Normalization` and `StringLookup`, that learn from `adapt`."""
    kind = tf.keras.layers.experimental.preprocessing.PreprocessingLayer
    return [layer for layer in network._flatten_layers() if isinstance(layer, kind)]


def copy_adaptation(source: Layer, copy: Layer) -> None:
    """Gives the layers of `copy` what those of `source` have learnt from `adapt`, which a config does not hold."""
    for adapted, layer in zip(adaptable_layers(source), adaptable_layers(copy), strict=False):
        if not adapted.built or type(adapted) is not type(layer):
            continue
        if not layer.built:
            layer.build(adapted._build_input_shape)
        if hasattr(adapted, "get_vocabulary"):
            if adapted.is_adapted:
                weights = {"idf_weights": adapted.idf_weights.numpy()} if hasattr(adapted, "idf_weights") else {}
                layer.set_vocabulary(adapted.get_vocabulary(), **weights)
        elif adapted.weights:
            layer.set_weights(adapted.get_weights())  # This also renews the constants that the layer computes with.
