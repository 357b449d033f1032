"""Finds the specs of a preprocessor's results, so that a category stays a category and an image an image."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf
from tf_agents.specs import BoundedTensorSpec

from tfq_policies.core import specs
from tfq_policies.core.specs import OBSERVATION, Kind, Mark, Nest
from tfq_policies.errors import SpecError

# Two elements of two values each agree on this many random rows by chance once in 2**64 times.
_ROWS = 64
_LARGEST_SAMPLE = 100


def output_specs(function: Callable[[Nest, Nest], Nest], feature_spec: Nest, state_spec: Nest, legacy: bool) -> Nest:
    """Returns the specs of `function(features, state)`, each with its kind. `legacy` gives those of release 0.1."""
    inputs = tf.nest.flatten(feature_spec)
    has_pixels = legacy or Kind.PIXELS in map(specs.kind_of, inputs)
    tables = [leaf.shape for leaf in inputs if specs.kind_of(leaf) is not Kind.PIXELS]

    def spec_of(batch: tf.Tensor) -> tf.TensorSpec:
        if batch.shape[:1] != [2]:
            raise SpecError(f"The preprocessor must keep the batch dimension, but gave shape {batch.shape} for 2 rows.")
        shape = batch.shape[1:]
        is_picture = has_pixels and shape.rank >= 2 and (legacy or shape not in tables)
        if is_picture and batch.dtype == tf.uint8:
            return tf.TensorSpec(shape, batch.dtype, Kind.PIXELS.label(OBSERVATION))
        mark = Mark.IMAGE if is_picture and not legacy else ""
        return tf.TensorSpec(shape, batch.dtype, Kind.NUMERIC.label(OBSERVATION + mark))

    outputs = tf.nest.map_structure(spec_of, function(specs.lowest(feature_spec, 2), specs.zeros(state_spec, 2)))
    has_integers = any(leaf.dtype.is_integer for leaf in tf.nest.flatten(outputs))
    if legacy or not has_integers or Kind.CATEGORICAL not in map(specs.kind_of, inputs):
        return outputs
    return _with_categories(function, feature_spec, state_spec, outputs)


def _with_categories(
    function: Callable[[Nest, Nest], Nest], feature_spec: Nest, state_spec: Nest, outputs: Nest
) -> Nest:
    """Makes a category of each integer output that, on random inputs, only picks or rearranges categories."""
    random = np.random.default_rng(0)
    features, state = tf.nest.map_structure(lambda leaf: _sample(leaf, random), (feature_spec, state_spec))
    bounds: dict[bytes, tuple[int, int]] = {}
    for spec, leaf in zip(tf.nest.flatten(feature_spec), tf.nest.flatten(features), strict=True):
        if specs.kind_of(spec) is Kind.CATEGORICAL:
            low, high = (np.broadcast_to(bound, spec.shape).flat for bound in (spec.minimum, spec.maximum))
            bounds.update(zip(_columns(leaf), zip(low, high, strict=True), strict=True))

    def spec_of(spec: tf.TensorSpec, batch: tf.Tensor) -> tf.TensorSpec:
        found = [bounds.get(column) for column in _columns(batch)] if spec.dtype.is_integer else []
        if not found or None in found:
            return spec
        low, high = (
            side[0] if len(set(side)) == 1 else np.reshape(side, spec.shape) for side in zip(*found, strict=True)
        )
        return BoundedTensorSpec(spec.shape, spec.dtype, low, high, Kind.CATEGORICAL.label(OBSERVATION))

    return tf.nest.map_structure(spec_of, outputs, function(features, state))


def _columns(batch: tf.Tensor) -> list[bytes]:
    return [column.tobytes() for column in np.reshape(batch, (_ROWS, -1)).T.astype(np.int64)]


def _sample(spec: tf.TensorSpec, random: np.random.Generator) -> tf.Tensor:
    """Returns random rows within the spec's bounds, of which the first two are the bounds themselves."""
    low, high = np.float64(getattr(spec, "minimum", 0)), np.float64(getattr(spec, "maximum", _LARGEST_SAMPLE))
    if specs.kind_of(spec) is not Kind.CATEGORICAL:
        low, high = np.clip(-_LARGEST_SAMPLE, low, high), np.clip(_LARGEST_SAMPLE, low, high)
    rows = np.minimum(np.floor(random.uniform(0, 1, (_ROWS, *spec.shape)) * (high - low + 1)) + low, high)
    rows[0], rows[1] = low, high
    return tf.cast(rows, spec.dtype)
