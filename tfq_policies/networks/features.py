"""Turns each kind of observation into the floats that a network's first layer takes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfq_policies.core import specs
from tfq_policies.core.specs import Kind, Mark, Nest

type Convolutions = tuple[tuple[int, int, int], ...]

_ATARI_CONVOLUTIONS = ((32, 8, 4), (64, 4, 2), (64, 3, 1))  # Mnih et al., 2015.
_GRID_CONVOLUTIONS = ((16, 3, 1),)
_SMALLEST_ATARI_SIDE = 36
_SMALLEST_SIDE = 3
_SMALLEST_GREY_SIDE = 64
_FEW_CHANNELS = 4


def _height_axis(spec: tf.TensorSpec) -> int:
    """Returns the first of the two neighbouring axes that look most like a height and a width."""
    if specs.has_mark(spec, Mark.LEGACY):
        is_image = specs.kind_of(spec) is Kind.PIXELS and spec.shape.rank >= 3
        return int(is_image and spec.shape[0] <= _FEW_CHANNELS < min(spec.shape[1:3]))
    shape, best = specs.frame_shape(spec), 0
    # A spec that names no kind has its channels last, as in stock TF-Agents.
    for axis in range(1, len(shape) - 1 if specs.kind_of(spec) else 0):
        (height, width), pair = shape[best : best + 2], shape[axis : axis + 2]
        side = min(height, width)
        is_larger = min(pair) > side and (side <= _FEW_CHANNELS or min(pair) >= 2 * side)
        is_the_square = len(shape) == 3 and pair[0] == pair[1] >= _SMALLEST_SIDE and height != width
        if is_larger or is_the_square:
            best = axis
    return best


def _is_picture(spec: tf.TensorSpec) -> bool:
    return specs.kind_of(spec) is Kind.PIXELS or specs.has_mark(spec, Mark.IMAGE)


def _sides(spec: tf.TensorSpec) -> list[int]:
    return spec.shape.as_list()[_height_axis(spec) :][:2]


def image_axes(spec: tf.TensorSpec) -> tuple[int, int] | None:
    """Returns the axes of an image's height and width, or None for any other leaf. Its other axes are channels."""
    shape = specs.frame_shape(spec)
    if len(shape) < 2 or min(_sides(spec)) < _SMALLEST_SIDE:
        return None
    # A matrix of numbers is more often a table than a picture.
    if len(shape) == 2 and not _is_picture(spec) and not shape[0] == shape[1] >= _SMALLEST_GREY_SIDE:
        return None
    return _height_axis(spec), _height_axis(spec) + 1


def as_numbers(spec: tf.TensorSpec) -> tf.TensorSpec:
    """Returns the spec of a leaf that has been scaled to floats, which `encode` leaves as they are."""
    mark = Mark.IMAGE if specs.kind_of(spec) is Kind.PIXELS else ""
    return tf.TensorSpec(spec.shape, tf.float32, specs.relabelled(spec, Kind.NUMERIC, mark))


def default_convolutions(observation_spec: Nest, legacy: bool = False) -> Convolutions | None:
    """Returns the convolutions that suit the largest image, if there is one. With `legacy`, those of release 0.1."""
    leaves = tf.nest.flatten(specs.split_mask(observation_spec)[0])
    if legacy:
        has_image = any(leaf.shape.rank == 3 or specs.kind_of(leaf) is Kind.PIXELS for leaf in leaves)
        grids = [leaf.shape for leaf in leaves if leaf.shape.rank >= 2 and has_image]
        is_large = min((sorted(shape)[-2] for shape in grids), default=0) >= _SMALLEST_ATARI_SIDE
        side = (
            _SMALLEST_ATARI_SIDE if is_large else min((min(*shape[:2], _SMALLEST_SIDE) for shape in grids), default=0)
        )
    else:
        side = max((min(_sides(leaf)) for leaf in leaves if image_axes(leaf)), default=0)
    if side >= _SMALLEST_ATARI_SIDE:
        return _ATARI_CONVOLUTIONS
    return _GRID_CONVOLUTIONS if side >= _SMALLEST_SIDE else None


def convolved(leaves: Sequence[tf.TensorSpec], convolutions: Sequence[Sequence[Any]] | None) -> list[bool]:
    """Says which leaves `convolutions` read: those that they fit, less stacks of vectors if there is anything else."""
    fits = [bool(convolutions) and leaf.shape.rank >= 2 and _fit(convolutions or (), _sides(leaf)) for leaf in leaves]
    grids = [fit and not _is_stacked_vector(leaf) for fit, leaf in zip(fits, leaves, strict=True)]
    return grids if any(grids) else fits


def _is_stacked_vector(spec: tf.TensorSpec) -> bool:
    return len(specs.frame_shape(spec)) < 2 and not specs.has_mark(spec, Mark.LEGACY)


def _fit(convolutions: Sequence[Sequence[Any]], sides: Any) -> bool:
    for _, kernel, stride, *dilation in convolutions:
        sides = (sides - (np.asarray(kernel) - 1) * (dilation[0] if dilation else 1) - 1) // stride + 1
    return bool(np.all(sides > 0))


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
    return _channels_last(encoded, _height_axis(spec) + 1) if as_image else encoded


def _channels_last(images: tf.Tensor, height: int) -> tf.Tensor:
    if height > 1:
        images = tf.transpose(images, [0, height, height + 1, *range(1, height), *range(height + 2, images.shape.rank)])
    return specs.reshape_inner(images, 1, [*images.shape[1:3], images.shape[3:].num_elements()])
