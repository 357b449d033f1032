"""Layouts: where each part of an action lies in a network's output and in a mask."""

import abc
import dataclasses
import math
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf
import tree

from tfq_policies.action_values.base import ActionValue
from tfq_policies.action_values.binned import BinnedActionValue, index_spec
from tfq_policies.action_values.discrete import DiscreteActionValue
from tfq_policies.action_values.factored import FactoredActionValue
from tfq_policies.action_values.joint import JointActionValue, element_counts
from tfq_policies.core import specs
from tfq_policies.core.specs import Nest
from tfq_policies.errors import ConfigError, SpecError
from tfq_policies.networks.heads import Head

MOST_COMBINATIONS = 100_000


class Layout(abc.ABC):
    """Turns a network's output into the action value of one action spec."""

    head: Head

    def complete_mask(self, features: Nest, mask: Nest, batch_rank: int) -> Nest:
        """Returns the mask that `action_value` takes, which may also draw on the network's input."""
        return mask

    @abc.abstractmethod
    def action_value(self, outputs: Nest, mask: Nest, batch_rank: int) -> ActionValue:
        """Returns the action value, or raises a `SpecError` if the outputs or the mask do not fit."""


@dataclasses.dataclass(frozen=True, eq=False)
class Branch:
    """One leaf of a discrete action. Its elements, of shape S, are padded to the largest count, A."""

    name: str
    counts: np.ndarray
    shift: Any = 0
    dtype: tf.DType = tf.int32

    @property
    def width(self) -> int:
        """The number of values of all the elements together."""
        return int(self.counts.sum())

    @property
    def exists(self) -> np.ndarray:
        """Which entries of `[*S, A]` are not padding."""
        return np.arange(self.counts.max()) < self.counts[..., None]

    def pad(self, flat: tf.Tensor) -> tf.Tensor:
        """Returns `[..., width]`, in which the elements lie end to end, as `[..., *S, A]`."""
        exists = self.exists
        if exists.all():
            return specs.reshape_inner(flat, flat.shape.rank - 1, exists.shape)
        return tf.gather(flat, (np.cumsum(exists) - 1).reshape(exists.shape).astype(np.int32), axis=-1)

    def read_mask(self, mask: Nest, batch_rank: int) -> tf.Tensor | None:
        """Returns the mask `[..., *S, A]`, given in that shape, as a row an element, end to end, or not at all."""
        exists = self.exists
        if mask is None:
            return None if exists.all() else tf.constant(exists[(None,) * batch_rank])
        if tf.nest.is_nested(mask):
            rows, needed = tf.nest.flatten(mask), [(count,) for count in self.counts.ravel().tolist()]
            shapes = [None if row is None else tuple(row.shape[batch_rank:]) for row in rows]
            if shapes != needed or (isinstance(mask, Mapping) and len(rows) > 1):
                raise SpecError(f"The action mask of {self.name} has shapes {shapes}, but needs a tuple of {needed}.")
            mask = self.pad(tf.concat([tf.cast(row, tf.bool) for row in rows], axis=-1))
        mask = tf.cast(mask, tf.bool)
        if not self.counts.ndim and mask.shape.is_compatible_with(exists.shape):
            return mask  # One mask for every row.
        given = mask.shape[batch_rank:]
        if not given.is_compatible_with(exists.shape):
            if not given.is_compatible_with([self.width]):
                raise SpecError(f"The action mask of {self.name} has shape {given}, but it needs {exists.shape}.")
            mask = self.pad(mask)
        return mask if exists.all() else mask & exists

    def action_value(
        self, head: Head, output: tf.Tensor, mask: tf.Tensor | None, batch_rank: int
    ) -> DiscreteActionValue:
        """Returns the value of this leaf, from an output `[..., *S, *head.shape(A)]` or `head.shape(width)`.

        Either may be flattened.
        """
        needed = (*self.counts.shape, *head.shape(int(self.counts.max())))
        given = output.shape[batch_rank:]
        end_to_end = head.shape(self.width)
        if not output.dtype.is_floating:
            raise SpecError(f"The network's output for {self.name} is {output.dtype.name}, but must be floating-point.")
        if not given.is_compatible_with(needed):
            if given.is_compatible_with([math.prod(needed)]):
                output = specs.reshape_inner(output, batch_rank, needed)
            elif given.is_compatible_with(end_to_end) or given.is_compatible_with([math.prod(end_to_end)]):
                output = specs.reshape_inner(output, batch_rank, end_to_end)
                rows = output if head.action_axis == -1 else tf.linalg.matrix_transpose(output)
                rows = self.pad(specs.reshape_inner(rows, batch_rank, [head.size, self.width]))
                output = head.arrange(tf.experimental.numpy.moveaxis(rows, batch_rank, -2))
            else:
                raise SpecError(
                    f"The network's output for {self.name} has shape {given}, but a {type(head).__name__} needs "
                    f"{needed}. Expected the network to emit a floating point tensor with inner dims {needed}."
                )
        return head.action_value(output, mask=self.read_mask(mask, batch_rank), shift=self.shift, dtype=self.dtype)


def _branches(action_spec: Nest) -> Nest:
    def branch(path: tuple[Any, ...], spec: tf.TensorSpec) -> Branch:
        name = repr("/".join(map(str, ("action", *path))))
        return Branch(name, specs.value_counts(spec), spec.minimum.tolist(), spec.dtype)

    flat = [branch(path, spec) for path, spec in tree.flatten_with_path(action_spec)]
    return tf.nest.pack_sequence_as(action_spec, flat)


def _leaves_for(structure: Nest, given: Nest, what: str, is_optional: bool = False) -> list[Any]:
    """Returns the part of `given` for each branch. A lone leaf may be nested in any way.

    If parts are optional, None stands for all of a nest, and a dict may leave keys out.
    """
    branches, leaves = tf.nest.flatten(structure), tf.nest.flatten(given)
    if len(leaves) == 1 == len(branches):
        return leaves

    def match(part: Nest, value: Nest) -> list[Any]:
        if value is None and is_optional:
            return [None] * len(tf.nest.flatten(part))
        if isinstance(part, Branch) and (is_optional or tf.is_tensor(value)):
            return [value]
        if isinstance(part, Mapping) and isinstance(value, Mapping) and set(value) <= set(part):
            return [leaf for key in sorted(part) for leaf in match(part[key], value.get(key))]
        if isinstance(part, tuple | list) and isinstance(value, tuple | list) and len(part) == len(value):
            return [leaf for pair in zip(part, value, strict=True) for leaf in match(*pair)]
        shapes = tf.nest.map_structure(lambda leaf: None if leaf is None else leaf.shape, given)
        needed = ", ".join(f"{branch.name} of shape {branch.exists.shape}" for branch in branches)
        raise SpecError(f"{what} is {shapes}, but it needs the action's nest, with {needed}.")

    return match(structure, given)


class BranchingLayout(Layout):
    """Each leaf of the action has an output of its own, so the cost grows with the sum of their sizes.

    Attributes:
        branches: A nest of `Branch`, like the network's output.
    """

    def __init__(self, action_spec: Nest, head: Head) -> None:
        self.head = head
        self.branches = _branches(action_spec)
        self._action_spec = action_spec

    def complete_mask(self, features: Nest, mask: Nest, batch_rank: int) -> Nest:
        if is_on_combinations(mask, self._action_spec, batch_rank, prefer=True):
            counts, shape = element_counts(self._action_spec), mask.shape[batch_rank:]
            if not is_on_combinations(mask, self._action_spec, batch_rank):
                warnings.warn(
                    f"For elements of {counts} values, an action mask of shape {shape} could be a row for each element "
                    "or an entry for each combination. It is read as "
                    + (
                        "combinations, because the head is joint"
                        if self.head.joint
                        else "rows; a joint head reads it as combinations"
                    )
                    + ". A tuple of rows always means rows.",
                    stacklevel=1,
                )
            elif not self.head.joint:
                raise SpecError(
                    f"The action mask has shape {shape}, an entry for each combination of {counts} values, which needs "
                    "a joint head, such as ScalarHead(joint=True)."
                )
        return mask

    def masks(self, mask: Nest, batch_rank: int) -> list[tf.Tensor | None]:
        """Returns the mask of each branch."""
        leaves = _leaves_for(self.branches, mask, "The action mask", is_optional=True)
        return [b.read_mask(leaf, batch_rank) for b, leaf in zip(tf.nest.flatten(self.branches), leaves, strict=True)]

    def _values(self, outputs: Nest, mask: Nest, batch_rank: int) -> Nest:
        leaves = _leaves_for(self.branches, outputs, "The network's output")
        parts = zip(tf.nest.flatten(self.branches), leaves, self.masks(mask, batch_rank), strict=True)
        values = [branch.action_value(self.head, output, legal, batch_rank) for branch, output, legal in parts]
        return tf.nest.pack_sequence_as(self.branches, values)

    def action_value(self, outputs: Nest, mask: Nest, batch_rank: int) -> ActionValue:
        values = self._values(outputs, mask, batch_rank)
        is_scalar = isinstance(self.branches, Branch) and not self.branches.counts.ndim
        return values if is_scalar else FactoredActionValue(values, batch_rank)


class JointLayout(BranchingLayout):
    """One output over all combinations. A mask is on the combinations, or on each leaf."""

    def __init__(self, action_spec: Nest, head: Head) -> None:
        self.head = head
        self._action_spec = action_spec
        self._factored = BranchingLayout(action_spec, head)
        self._counts = element_counts(action_spec)
        if math.prod(self._counts) > MOST_COMBINATIONS:
            raise SpecError(
                f"A joint head would have {math.prod(self._counts):,} combinations; the limit is "
                f"{MOST_COMBINATIONS:,}. Use a branching head, whose size is the sum of the parts."
            )
        self.branches = Branch("the joint action", np.array(math.prod(self._counts)))

    def masks(self, mask: Nest, batch_rank: int) -> list[tf.Tensor | None]:
        if mask is None:
            return [None]
        if is_on_combinations(mask, self._action_spec, batch_rank, prefer=True):
            return [specs.reshape_inner(tf.cast(mask, tf.bool), batch_rank, [self.branches.width])]
        rows = []
        for branch, leaf in zip(
            tf.nest.flatten(self._factored.branches), self._factored.masks(mask, batch_rank), strict=True
        ):
            leaf = branch.exists[(None,) * batch_rank] if leaf is None else leaf
            elements = specs.reshape_inner(tf.convert_to_tensor(leaf), batch_rank, [branch.counts.size, leaf.shape[-1]])
            rows += [elements[..., element, :count] for element, count in enumerate(branch.counts.ravel().tolist())]
        joint = rows[0]
        for row in rows[1:]:
            pairs = joint[..., :, None] & row[..., None, :]
            joint = specs.reshape_inner(pairs, batch_rank, [joint.shape[-1] * row.shape[-1]])
        return [joint]

    def action_value(self, outputs: Nest, mask: Nest, batch_rank: int) -> ActionValue:
        return JointActionValue(self._values(outputs, mask, batch_rank), self._action_spec)


class BinnedLayout(BranchingLayout):
    """The branching or joint layout of the bins that a head divides a continuous action into."""

    def __init__(self, action_spec: Nest, head: Head) -> None:
        if head.bins < 2:
            raise ConfigError(f"A continuous action needs 2 or more bins, but got {head.bins}.")
        self._inner = (JointLayout if head.joint else BranchingLayout)(index_spec(action_spec, head.bins), head)
        self.head, self.branches, self._action_spec = head, self._inner.branches, action_spec

    def complete_mask(self, features: Nest, mask: Nest, batch_rank: int) -> Nest:
        return self._inner.complete_mask(features, mask, batch_rank)

    def masks(self, mask: Nest, batch_rank: int) -> list[tf.Tensor | None]:
        return self._inner.masks(mask, batch_rank)

    def action_value(self, outputs: Nest, mask: Nest, batch_rank: int) -> ActionValue:
        return BinnedActionValue(self._inner.action_value(outputs, mask, batch_rank), self._action_spec, self.head.bins)


def is_on_combinations(mask: Nest, action_spec: Nest, batch_rank: int = 0, prefer: bool = False) -> bool:
    """Says whether a mask, or its spec, has an axis for each element of the action, or an entry a combination.

    A shape that could also be a mask on each element, as `[2, 2]` can, counts only with `prefer`.
    """
    leaves = tf.nest.flatten(action_spec)
    if mask is None or tf.nest.is_nested(mask) or not all(leaf.dtype.is_integer for leaf in leaves):
        return False
    counts, shape = element_counts(action_spec), mask.shape[batch_rank:].as_list()
    if len(counts) == 1:
        return False
    is_ambiguous = not tf.nest.is_nested(action_spec) and shape in ([sum(counts)], [*action_spec.shape, max(counts)])
    return shape in (counts, [math.prod(counts)]) and (prefer or not is_ambiguous)
