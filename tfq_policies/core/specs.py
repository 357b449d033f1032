"""What specs mean here: the action shift, masked observations and kinds of observation."""

import enum
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.utils import nest_utils

from tfq_policies.errors import SpecError

Nest = Any
"""A tensor, array or spec, or any `tf.nest` structure of them."""

UNBOUNDED = 1e30  # TF-Agents writes an infinite bound as the largest float.

OBSERVATION = "observation"
ACTION_MASK = "action_mask"
MASK_ROWS = "action_mask/rows"
"""Names the spec of a mask that has a row for each element, though its shape would also fit combinations."""
MASK_COMBINATIONS = "action_mask/combinations"
"""Names the spec of a mask that has an entry for each combination."""
MOST_GUESSED_CATEGORIES = 10_000
"""A bounded integer with more values is a category only if its spec says so."""


def to_index(action: tf.Tensor, shift: tf.Tensor) -> tf.Tensor:
    """Returns the int64 position of `action` among actions that start at `shift`."""
    return _as_int64(action) - _as_int64(shift)


def to_action(index: tf.Tensor, shift: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """Returns the action at `index` among actions that start at `shift`."""
    return tf.cast(_as_int64(index) + _as_int64(shift), dtype)


def _as_int64(value: tf.Tensor) -> tf.Tensor:
    # The narrow dtypes overflow, and the unsigned ones lack kernels.
    return tf.cast(value if tf.is_tensor(value) else np.asarray(value), tf.int64)


def value_counts(spec: tf.TensorSpec) -> np.ndarray:
    """Returns how many values each element of a bounded integer spec takes, in the spec's shape."""
    if not spec.dtype.is_integer or not hasattr(spec, "minimum"):
        raise SpecError(f"A discrete spec needs an integer dtype and bounds, but got {spec}.")
    counts = np.asarray(spec.maximum).astype(object) - np.asarray(spec.minimum).astype(object) + 1
    if np.max(counts) >= 2**31:
        raise SpecError(f"{spec} has {np.max(counts)} values; the limit is {2**31 - 1}.")
    return np.broadcast_to(np.asarray(counts, np.int64), spec.shape)


def is_masked(observation: Nest) -> bool:
    """Says whether an observation, or its spec, is `{"observation": ..., "action_mask": ...}`."""
    return isinstance(observation, Mapping) and set(observation) == {OBSERVATION, ACTION_MASK}


def split_mask(observation: Nest) -> tuple[Nest, Nest]:
    """Returns the features and the mask of an observation or its spec; the mask may be None."""
    return (observation[OBSERVATION], observation[ACTION_MASK]) if is_masked(observation) else (observation, None)


def join_mask(features: Nest, mask: Nest) -> Nest:
    """Undoes `split_mask`."""
    return features if mask is None else {OBSERVATION: features, ACTION_MASK: mask}


class Kind(enum.Enum):
    """How a network should read an observation leaf.

    The kind is the last part of the spec's name, which every TF-Agents wrapper preserves. Specs
    without one reach the network unchanged, as in stock TF-Agents.
    """

    CATEGORICAL = "categorical"
    PIXELS = "pixels"
    NUMERIC = "numeric"

    def label(self, path: str) -> str:
        """Returns the name for a spec of this kind at `path`."""
        return f"{path}/{self.value}"


def kind_of(spec: tf.TensorSpec) -> Kind | None:
    """Returns the kind that the spec's name declares, if any."""
    return next((kind for kind in Kind if (spec.name or "").endswith(kind.label(""))), None)


class Mark(enum.StrEnum):
    """A fact about a leaf that its shape does not show. It stands in the spec's name, just before the kind."""

    STACKED = ".stacked"
    """The last axis counts frames."""
    IMAGE = ".image"
    """The numbers were pixels."""
    LEGACY = ".legacy"
    """The leaf is read as release 0.1 read it."""


def relabelled(spec: tf.TensorSpec, kind: Kind, mark: str = "") -> str:
    """Returns the name of `spec` with `kind` in place of its own, and with one more `Mark`."""
    return kind.label(unlabelled(spec) + mark)


def unlabelled(spec: tf.TensorSpec) -> str:
    """Returns the name of `spec` without its kind."""
    return spec.name.rpartition("/")[0] if kind_of(spec) else spec.name or OBSERVATION


def marked(spec: tf.TensorSpec, mark: Mark) -> tf.TensorSpec:
    """Returns `spec` with `mark`, if it names a kind."""
    kind, bounds = kind_of(spec), (spec.minimum, spec.maximum) if hasattr(spec, "minimum") else ()
    return type(spec)(spec.shape, spec.dtype, *bounds, relabelled(spec, kind, mark)) if kind else spec


def has_mark(spec: tf.TensorSpec, mark: Mark) -> bool:
    return mark in (spec.name or "")


def frame_shape(spec: tf.TensorSpec) -> list[int]:
    """Returns the shape of one frame of a leaf that may be stacked."""
    return spec.shape.as_list()[: -1 if has_mark(spec, Mark.STACKED) else None]


def batched(spec: Nest, *outer: int | None) -> Nest:
    """Returns plain, unnamed tensor specs with the `outer` dimensions in front."""
    return tf.nest.map_structure(lambda leaf: tf.TensorSpec([*outer, *leaf.shape], leaf.dtype), spec)


def zeros(spec: Nest, *outer: int | tf.Tensor) -> Nest:
    """Returns zeros for `spec` with the `outer` dimensions in front."""
    return tf.nest.map_structure(lambda leaf: tf.zeros([*outer, *leaf.shape], leaf.dtype), spec)


def where_rows(condition: tf.Tensor, if_true: Nest, if_false: Nest) -> Nest:
    """Selects between two nests by a `condition` over their leading dimensions."""

    def select(first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
        inner_rank = max(first.shape.rank, second.shape.rank) - condition.shape.rank
        return tf.where(condition[(..., *[None] * inner_rank)], first, second)

    return tf.nest.map_structure(select, if_true, if_false)


def lowest(spec: Nest, *outer: int) -> Nest:
    """Returns a value that `spec` allows, with the `outer` dimensions in front: 0, or the bound nearest to it."""

    def leaf_value(leaf: tf.TensorSpec) -> tf.Tensor:
        if not hasattr(leaf, "minimum"):
            return tf.zeros([*outer, *leaf.shape], leaf.dtype)
        return tf.broadcast_to(tf.constant(np.clip(0, leaf.minimum, leaf.maximum), leaf.dtype), [*outer, *leaf.shape])

    return tf.nest.map_structure(leaf_value, spec)


def outer_rank(values: Nest, spec: Nest) -> int:
    """Returns how many dimensions `values` have in front of their spec's."""
    value = nest_utils.flatten_up_to(spec, nest_utils.prune_extra_keys(spec, values), check_types=False)[0]
    return value.shape.rank - tf.nest.flatten(spec)[0].shape.rank


def reshape_inner(values: tf.Tensor, outer: int, shape: Sequence[int]) -> tf.Tensor:
    """Returns `values` with `shape` in place of all but its first `outer` dimensions."""
    if values.shape[outer:] == list(shape):
        return values
    known = values.shape[:outer].as_list()
    if known.count(None) < 2:
        return tf.reshape(values, [*(-1 if size is None else size for size in known), *shape])
    return tf.reshape(values, tf.concat([tf.shape(values)[:outer], tf.constant(list(shape), tf.int32)], axis=0))


def stacked(spec: Nest, count: int) -> Nest:
    """Returns the spec of `count` frames on a new last axis, or `spec` itself for one frame."""

    def stack(leaf: tf.TensorSpec) -> tf.TensorSpec:
        shape = [*leaf.shape, count]
        if not hasattr(leaf, "minimum"):
            return tf.TensorSpec(shape, leaf.dtype, leaf.name)
        bounds = (
            np.broadcast_to(bound[..., None], shape) if bound.ndim else bound for bound in (leaf.minimum, leaf.maximum)
        )
        return type(leaf)(shape, leaf.dtype, *bounds, leaf.name)

    return spec if count == 1 else tf.nest.map_structure(lambda leaf: marked(stack(leaf), Mark.STACKED), spec)


def rows_equal(first: Nest, second: Nest, outer: int) -> tf.Tensor:
    """Says of each row, over the `outer` leading dimensions, whether two nests agree in every element."""
    pairs = zip(tf.nest.flatten(first), tf.nest.flatten(second), strict=True)
    equal = [tf.reduce_all(tf.equal(*pair), list(range(outer, pair[0].shape.rank))) for pair in pairs]
    return functools.reduce(tf.logical_and, equal)
