"""Reads a batch of masks, as tensors, in any form that `core.action_masks` knows."""

import functools
from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from tfq_policies.core import action_masks, masking, specs
from tfq_policies.core.action_masks import COMBINATIONS, PADDING, Positions
from tfq_policies.core.specs import Nest


def spelled_out(mask: Nest, mask_spec: Nest) -> Nest:
    """Returns `mask` in a form that cannot be misread, where the name of its spec tells what its shape does not."""
    if getattr(mask_spec, "name", None) == specs.MASK_COMBINATIONS:
        return {COMBINATIONS: mask}
    names = [leaf.name if leaf is not None and leaf.shape == (2, 2) else None for leaf in tf.nest.flatten(mask_spec)]
    if specs.MASK_ROWS not in names:
        return mask
    pairs = zip(tf.nest.flatten(mask), names, strict=True)
    leaves = [tuple(tf.unstack(leaf, axis=-2)) if name == specs.MASK_ROWS else leaf for leaf, name in pairs]
    return tf.nest.pack_sequence_as(mask, leaves)


def locate(mask_spec: Nest, action_spec: Nest) -> Positions:
    """Is `action_masks.locate`, on specs."""
    counts = tf.nest.map_structure(specs.value_counts, action_spec)
    positions = action_masks.numbered(mask_spec)
    if getattr(mask_spec, "name", None) == specs.MASK_COMBINATIONS:
        positions = {COMBINATIONS: positions}
    is_named = isinstance(positions, Mapping) and set(positions) == {COMBINATIONS}
    if len(tf.nest.flatten(positions)) == 1 == len(tf.nest.flatten(counts)) and not is_named:
        positions, counts = (
            tf.nest.flatten(positions)[0],
            tf.nest.flatten(counts)[0],
        )  # Either may be nested in any way.
    return action_masks.locate(positions, counts)


def read(mask: Nest, action_spec: Nest, batch_rank: int) -> tuple[list[tf.Tensor | None], bool]:
    """Returns the boolean leaves that `Positions` describes, and whether they are on combinations.

    A leaf that allows everything and has no padding is None.
    """
    if tf.is_tensor(mask) and not tf.nest.is_nested(action_spec) and not action_spec.shape.rank:
        # The usual mask, whose shape need not be known while tracing.
        width = [int(specs.value_counts(action_spec))]
        if mask.shape[batch_rank:].is_compatible_with(width) or mask.shape.is_compatible_with(width):
            return [masking.flags(mask)], False
    mask = tf.nest.map_structure(lambda leaf: None if leaf is None else _with_batch(leaf, batch_rank), mask)
    inner = tf.nest.map_structure(lambda leaf: None if leaf is None else tf.TensorSpec(leaf.shape[batch_rank:]), mask)
    found = locate(inner, action_spec)
    parts = [leaf for leaf in tf.nest.flatten(mask) if leaf is not None]
    if found.is_on_combinations:
        return [_gather(parts, found.leaves[0], batch_rank)], True
    leaves = [None if positions is None else _gather(parts, positions, batch_rank) for positions in found.leaves]
    exists = [action_masks.exists(specs.value_counts(leaf)) for leaf in tf.nest.flatten(action_spec)]
    return [
        tf.constant(every[(None,) * batch_rank]) if leaf is None and not every.all() else leaf
        for leaf, every in zip(_without_empty_rows(leaves, batch_rank), exists, strict=True)
    ], False


def _with_batch(leaf: tf.Tensor, batch_rank: int) -> tf.Tensor:
    """Returns `leaf` as booleans. A vector serves every row of the batch."""
    leaf = masking.flags(leaf)
    return leaf[(None,) * batch_rank] if leaf.shape.rank == 1 else leaf


def _gather(parts: list[tf.Tensor], positions: np.ndarray, batch_rank: int) -> tf.Tensor:
    sizes = [part.shape[batch_rank:].num_elements() for part in parts]
    starts, exists = np.cumsum([0, *sizes]), positions != PADDING
    first, last = np.searchsorted(starts, [positions[exists].min(), positions.max()], side="right") - 1
    flat = tf.concat([specs.reshape_inner(parts[i], batch_rank, [sizes[i]]) for i in range(first, last + 1)], axis=-1)
    index = np.maximum(positions - starts[first], 0).astype(np.int32)
    if np.array_equal(index.ravel(), np.arange(flat.shape[-1])):
        return specs.reshape_inner(flat, batch_rank, positions.shape)
    return tf.gather(flat, index, axis=-1) & exists


def _without_empty_rows(leaves: list[tf.Tensor | None], batch_rank: int) -> list[tf.Tensor | None]:
    """Gives an element with no legal value its first, as Gymnasium does, unless the whole mask is empty."""
    given = [leaf for leaf in leaves if leaf is not None]
    if not given:
        return leaves
    each = [tf.reduce_any(leaf, list(range(batch_rank, leaf.shape.rank))) for leaf in given]
    has_any = functools.reduce(tf.logical_or, each) | (len(given) < len(leaves))

    def filled(leaf: tf.Tensor) -> tf.Tensor:
        needs_one = ~tf.reduce_any(leaf, -1, keepdims=True) & has_any[(..., *[None] * (leaf.shape.rank - batch_rank))]
        return leaf | (needs_one & (np.arange(leaf.shape[-1]) == 0))

    return [None if leaf is None else filled(leaf) for leaf in leaves]
