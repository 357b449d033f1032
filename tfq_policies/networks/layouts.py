"""Layouts: where each part of an action lies in a network's output and in a mask."""

import abc
import dataclasses
import math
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
from tfq_policies.core import action_masks, specs
from tfq_policies.core.specs import Nest
from tfq_policies.errors import ConfigError, SpecError
from tfq_policies.networks import mask_reading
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
    """The branches of one leaf of a discrete action. Its elements, of shape S, are padded to the largest count, A."""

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
        return action_masks.exists(self.counts)

    def pad(self, flat: tf.Tensor) -> tf.Tensor:
        """Returns `[..., width]`, in which the elements lie end to end, as `[..., *S, A]`."""
        exists = self.exists
        if exists.all():
            return specs.reshape_inner(flat, flat.shape.rank - 1, exists.shape)
        return tf.gather(flat, (np.cumsum(exists) - 1).reshape(exists.shape).astype(np.int32), axis=-1)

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
        return head.action_value(output, mask=mask, shift=self.shift, dtype=self.dtype)


def _branches(action_spec: Nest) -> Nest:
    def branch(path: tuple[Any, ...], spec: tf.TensorSpec) -> Branch:
        name = repr("/".join(map(str, ("action", *path))))
        return Branch(name, specs.value_counts(spec), spec.minimum.tolist(), spec.dtype)

    flat = [branch(path, spec) for path, spec in tree.flatten_with_path(action_spec)]
    return tf.nest.pack_sequence_as(action_spec, flat)


def _outputs_for(structure: Nest, given: Nest) -> list[tf.Tensor]:
    """Returns the network's output for each branch. A lone leaf may be nested in any way."""
    branches, leaves = tf.nest.flatten(structure), tf.nest.flatten(given)
    if len(leaves) == 1 == len(branches):
        return leaves

    def match(part: Nest, value: Nest) -> list[tf.Tensor]:
        if isinstance(part, Branch) and tf.is_tensor(value):
            return [value]
        if isinstance(part, Mapping) and isinstance(value, Mapping) and set(value) == set(part):
            return [leaf for key in sorted(part) for leaf in match(part[key], value[key])]
        if isinstance(part, tuple | list) and isinstance(value, tuple | list) and len(part) == len(value):
            return [leaf for pair in zip(part, value, strict=True) for leaf in match(*pair)]
        shapes = tf.nest.map_structure(lambda leaf: None if leaf is None else leaf.shape, given)
        needed = ", ".join(f"{branch.name} of shape {branch.exists.shape}" for branch in branches)
        raise SpecError(f"The network's output is {shapes}, but it needs the action's nest, with {needed}.")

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

    def masks(self, mask: Nest, batch_rank: int) -> list[tf.Tensor | None]:
        """Returns the mask `[..., *S, A]` of each leaf, or None if it needs none."""
        leaves, is_joint = mask_reading.read(mask, self._action_spec, batch_rank)
        if is_joint:
            raise SpecError(
                f"The action mask has an entry for each combination of {element_counts(self._action_spec)} values, "
                "which needs a joint head, such as ScalarHead(joint=True)."
            )
        return leaves

    def _values(self, outputs: Nest, mask: Nest, batch_rank: int) -> Nest:
        leaves = _outputs_for(self.branches, outputs)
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
        self._parts = tf.nest.flatten(_branches(action_spec))
        self._counts = element_counts(action_spec)
        if math.prod(self._counts) > MOST_COMBINATIONS:
            raise SpecError(
                f"A joint head would have {math.prod(self._counts):,} combinations; the limit is "
                f"{MOST_COMBINATIONS:,}. Leave joint off: branches cost only the sum of their sizes."
            )
        self.branches = Branch("the joint action", np.array(math.prod(self._counts)))

    def masks(self, mask: Nest, batch_rank: int) -> list[tf.Tensor | None]:
        if mask is None:
            return [None]
        leaves, is_joint = mask_reading.read(mask, self._action_spec, batch_rank)
        if is_joint:
            return [specs.reshape_inner(leaves[0], batch_rank, [self.branches.width])]
        rows = []
        for branch, leaf in zip(self._parts, leaves, strict=True):
            leaf = branch.exists[(None,) * batch_rank] if leaf is None else leaf
            elements = specs.reshape_inner(tf.convert_to_tensor(leaf), batch_rank, [branch.counts.size, leaf.shape[-1]])
            rows += [elements[..., element, :count] for element, count in enumerate(branch.counts.ravel().tolist())]
        joint = rows[0]
        for row in rows[1:]:
            pairs = joint[..., :, None] & row[..., None, :]
            joint = specs.reshape_inner(pairs, batch_rank, [joint.shape[-1] * row.shape[-1]])
        return [joint]

    def action_value(self, outputs: Nest, mask: Nest, batch_rank: int) -> ActionValue:
        return JointActionValue(self._values(outputs, mask, batch_rank), self._action_spec, self.head.marginal)


class BinnedLayout(BranchingLayout):
    """The branching or joint layout of the bins that a head divides a continuous action into."""

    def __init__(self, action_spec: Nest, head: Head) -> None:
        if head.bins < 2:
            raise ConfigError(f"A continuous action needs 2 or more bins, but got {head.bins}.")
        self._inner = (JointLayout if head.joint else BranchingLayout)(index_spec(action_spec, head.bins), head)
        self.head, self.branches, self._action_spec = head, self._inner.branches, action_spec

    def masks(self, mask: Nest, batch_rank: int) -> list[tf.Tensor | None]:
        return self._inner.masks(mask, batch_rank)

    def action_value(self, outputs: Nest, mask: Nest, batch_rank: int) -> ActionValue:
        return BinnedActionValue(self._inner.action_value(outputs, mask, batch_rank), self._action_spec, self.head.bins)


def is_on_combinations(mask_spec: Nest, action_spec: Nest) -> bool:
    """Says whether the spec of a mask has an entry for each combination of the action's elements."""
    try:
        return mask_reading.locate(mask_spec, action_spec).is_on_combinations
    except SpecError:
        return False  # The layout that reads this mask names what is wrong with it, if anything is.
