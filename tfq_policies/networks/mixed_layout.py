"""How spatial Q-maps and structured Q-vectors form an action value, in either way of acting."""

import abc
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfq_policies.action_values.arguments import ArgumentValues, FactorisedArgument, MapsByFunction, TabulatedArgument
from tfq_policies.action_values.discrete import DiscreteActionValue
from tfq_policies.action_values.function_call import FunctionCallActionValue
from tfq_policies.action_values.function_table import AVAILABLE_ACTIONS, FUNCTION, PREVIOUS_FUNCTION, FunctionTable
from tfq_policies.core import masking, specs
from tfq_policies.core.specs import Nest
from tfq_policies.errors import SpecError
from tfq_policies.networks.heads import Head, QuadraticHead
from tfq_policies.networks.layouts import Layout

Masks = dict[str, tf.Tensor]


class MixedQValues(NamedTuple):
    """What a mixed network gives: dicts of Q-maps `[..., height, width]` and of Q-vectors `[..., values]`."""

    spatial: Mapping[str, Any]
    structured: Mapping[str, tf.Tensor]


def mixed_layout(table: FunctionTable, action_spec: Nest, head: Head) -> MixedLayout:
    """Returns the layout of a function with its arguments for a dict of specs, and of alternatives for one."""
    if isinstance(head, QuadraticHead) or head.joint or head.bins:
        raise SpecError(f"With a function table, the head cannot be joint, binned or quadratic, but got {head}.")
    return (CallLayout if isinstance(action_spec, Mapping) else AlternativesLayout)(table, action_spec, head)


class MixedLayout(Layout, abc.ABC):
    """Checks each entry's output and mask against the table."""

    def __init__(self, table: FunctionTable, action_spec: Nest, head: Head) -> None:
        self.table, self.head = table, head

    def complete_mask(self, features: Nest, mask: Nest, batch_rank: int) -> Masks:
        """Returns bool `[..., values]` for each entry that `mask` or the observation restricts."""
        given = list((mask if isinstance(mask, Mapping) else self._by_entry(mask)).items())
        if isinstance(features, Mapping) and AVAILABLE_ACTIONS in features and FUNCTION in self.table.names:
            given.append((FUNCTION, _newest(features[AVAILABLE_ACTIONS], batch_rank + 1)))
        masks: Masks = {}
        for name, leaf in given:
            if leaf is not None:
                _restrict(masks, name, self._flat_mask(name, masking.flags(leaf), batch_rank))
        return masks

    def _by_entry(self, mask: tf.Tensor | None) -> Mapping[str, tf.Tensor | None]:
        if mask is not None and tf.nest.is_nested(mask):
            raise SpecError(f"The action mask must be one tensor, or a dict with names from {self.table.names}.")
        return {FUNCTION: mask}

    def _flat_mask(self, name: str, mask: tf.Tensor, batch_rank: int) -> tf.Tensor:
        given = mask.shape[batch_rank:]
        if name not in self.table.names:
            raise SpecError(
                f"There is a mask of shape {given} for {name!r}, but the table's entries are {self.table.names}."
            )
        shape, size = self.table.shape(name), self.table.size(name)
        if given.rank == 0 and mask.shape.rank == batch_rank:
            return mask[..., None] & np.ones(size, bool)
        if given not in (shape, (size,)):
            if len(shape) == 1 or given not in ((2, max(shape)), (sum(shape),)):
                raise SpecError(f"The action mask of {name!r} has shape {given}, but it needs {shape}.")
            # Gymnasium's rows for x and for y, padded or end to end.
            x, y = tf.unstack(mask, axis=-2) if given.rank == 2 else tf.split(mask, shape[::-1], axis=-1)
            mask = y[..., : shape[0], None] & x[..., None, : shape[1]]
        return specs.reshape_inner(mask, batch_rank, [size])

    def _outputs(self, outputs: Nest) -> dict[str, Any]:
        if isinstance(outputs, Mapping) and set(outputs) == set(MixedQValues._fields):
            outputs = MixedQValues(**outputs)
        if not isinstance(outputs, tuple | list) or [isinstance(part, Mapping) for part in outputs] != [True, True]:
            raise SpecError(
                "A mixed network gives a pair of dicts, spatial and structured, and then its state, but this gives "
                f"{tf.nest.map_structure(lambda leaf: leaf.shape, outputs)}."
            )
        for entries, names in zip(outputs, (self.table.spatial, self.table.structured), strict=True):
            for name in names.keys() - entries.keys():
                raise SpecError(
                    f"The network gives {list(entries)}, but not {name!r} of shape {self.table.shape(name)}."
                )
        return {name: outputs[name not in self.table.spatial][name] for name in self.table.names}

    def _flat(self, name: str, output: tf.Tensor, batch_rank: int, users: np.ndarray | None = None) -> tf.Tensor:
        """Returns `[..., G, *head.shape(values)]`, where G is 1 or counts the functions that `users` marks."""
        flat, axis = self.head.shape(self.table.size(name)), self.head.action_axis
        needed = (*flat[:axis], *self.table.shape(name), *flat[len(flat) + axis + 1 :])
        if not tf.is_tensor(output) or not output.dtype.is_floating:
            raise SpecError(f"The network's output for {name!r} must be floats of shape {needed}: {output}.")
        given = output.shape[batch_rank:]
        if given in (needed, (*needed, 1), flat):
            return specs.reshape_inner(output, batch_rank, [1, *flat])
        if users is not None and given[1:] == needed and given[0] in (users.sum(), users.size):
            output = specs.reshape_inner(output, batch_rank, [given[0], *flat])
            return output if given[0] == users.sum() else tf.gather(output, np.flatnonzero(users), axis=batch_rank)
        each = "" if users is None else f", or {(users.size, *needed)} to depend on the function"
        raise SpecError(f"The network's output for {name!r} has shape {given}, but it needs {needed}{each}.")


def _newest(entry: tf.Tensor, rank: int) -> tf.Tensor:
    """Returns the last frame of an entry that has one axis more than `rank`, as stacked frames do."""
    return entry[..., -1] if entry.shape.rank == rank + 1 else entry


def _restrict(masks: Masks, name: str, legal: tf.Tensor) -> None:
    masks[name] = masks[name] & legal if name in masks else legal


class AlternativesLayout(MixedLayout):
    """The entries lie end to end, and an action is one value of one entry."""

    def __init__(self, table: FunctionTable, action_spec: Nest, head: Head) -> None:
        super().__init__(table, action_spec, head)
        self._sizes = [table.size(name) for name in table.names]
        is_scalar = not tf.nest.is_nested(action_spec) and not action_spec.shape.rank
        if not is_scalar or specs.value_counts(action_spec) != sum(self._sizes):
            shapes = {name: table.shape(name) for name in table.names}
            raise SpecError(
                f"The table's entries {shapes} need a scalar action of {sum(self._sizes)} values, or a dict with an "
                f"entry for each, but the action is {action_spec}."
            )
        self.shift, self._dtype = int(action_spec.minimum), action_spec.dtype

    def _by_entry(self, mask: tf.Tensor | None) -> Mapping[str, tf.Tensor | None]:
        if mask is not None and tf.is_tensor(mask) and mask.shape[-1:] == [sum(self._sizes)]:
            return dict(zip(self.table.names, tf.split(mask, self._sizes, axis=-1), strict=True))
        return super()._by_entry(mask)

    def complete_mask(self, features: Nest, mask: Nest, batch_rank: int) -> Masks:
        masks = super().complete_mask(features, mask, batch_rank)
        if not (isinstance(features, Mapping) and PREVIOUS_FUNCTION in features and self.table.arguments):
            return masks
        previous = _newest(features[PREVIOUS_FUNCTION], batch_rank)
        if previous.shape[batch_rank:] != []:
            raise SpecError(f"{PREVIOUS_FUNCTION!r} has shape {previous.shape[batch_rank:]}, but it needs ().")
        previous = tf.cast(specs.reshape_inner(previous, batch_rank, [1]), tf.int32)
        is_function = tf.equal(previous, np.arange(len(self.table.arguments), dtype=np.int32))
        wanted = {name: tf.reduce_any(is_function & uses, -1, keepdims=True) for name, uses in self.table.uses.items()}
        is_waiting = functools.reduce(tf.logical_or, wanted.values(), tf.zeros_like(previous, tf.bool))
        for name in self.table.names:
            _restrict(masks, name, wanted.get(name, ~is_waiting) & np.ones(self.table.size(name), bool))
        return masks

    def flat_mask(self, masks: Masks) -> tf.Tensor | None:
        """Returns complete masks end to end."""
        if not masks:
            return None
        rows = tf.ones_like(next(iter(masks.values()))[..., :1])
        every = [masks.get(name, rows & np.ones(self.table.size(name), bool)) for name in self.table.names]
        return tf.concat(every, axis=-1)

    def action_value(self, outputs: Nest, mask: Masks, batch_rank: int) -> DiscreteActionValue:
        entries = [self._flat(name, output, batch_rank) for name, output in self._outputs(outputs).items()]
        joined = tf.squeeze(tf.concat(entries, axis=self.head.action_axis), batch_rank)
        return self.head.action_value(joined, mask=self.flat_mask(mask), shift=self.shift, dtype=self._dtype)


class CallLayout(MixedLayout):
    """An action is a function and all its arguments."""

    def __init__(self, table: FunctionTable, action_spec: Nest, head: Head) -> None:
        super().__init__(table, action_spec, head)
        if FUNCTION not in table.structured or not table.arguments:
            raise SpecError(f"A dict action needs a table with an entry {FUNCTION!r} and each function's arguments.")
        if set(action_spec) != set(table.names):
            raise SpecError(
                f"The action has the entries {list(action_spec)}, but the table's entries are {table.names}."
            )
        for name, needed in table.action_spec().items():
            spec, counts = action_spec[name], specs.value_counts(needed)
            if tf.nest.is_nested(spec) or not np.array_equal(specs.value_counts(spec), counts) or spec.minimum.any():
                raise SpecError(
                    f"The entry {name!r} has shape {table.shape(name)}, so its action needs shape {needed.shape} and "
                    f"values from 0 to {needed.maximum.tolist()}, but is {spec}."
                )
        self._dtypes = {name: spec.dtype for name, spec in action_spec.items()}

    def complete_mask(self, features: Nest, mask: Nest, batch_rank: int) -> Masks:
        masks = super().complete_mask(features, mask, batch_rank)
        # A function cannot be called if one of its arguments has no legal value.
        for name, uses in self.table.uses.items():
            if name in masks:
                _restrict(masks, FUNCTION, tf.reduce_any(masks[name], axis=-1, keepdims=True) | ~uses)
        return masks

    def action_value(self, outputs: Nest, mask: Masks, batch_rank: int) -> FunctionCallActionValue:
        entries = self._outputs(outputs)
        function = tf.squeeze(self._flat(FUNCTION, entries[FUNCTION], batch_rank), batch_rank)
        arguments = {
            name: self._argument(name, entries[name], mask.get(name), batch_rank)
            for name, uses in self.table.uses.items()
            if uses.any()
        }
        values = self.head.action_value(function, mask=mask.get(FUNCTION))
        return FunctionCallActionValue(values, arguments, self.table, self._dtypes)

    def _argument(self, name: str, output: Any, mask: tf.Tensor | None, batch_rank: int) -> ArgumentValues:
        head, uses = self.head, self.table.uses[name]
        if not isinstance(output, MapsByFunction):
            return TabulatedArgument(self._flat(name, output, batch_rank, uses), mask, head.action_value, batch_rank)
        count, channels = int(uses.sum()), output.features.shape[-1]
        given = (output.features.shape[batch_rank:], output.weights.shape, output.offsets.shape[batch_rank:])
        needed = ((*self.table.shape(name), channels), (count, channels, head.size), (count, head.size))
        if given != needed:
            shapes = tuple(tuple(shape) for shape in given)
            raise SpecError(f"The factors of {name!r} have shapes {shapes}, but it needs {needed}.")
        features = specs.reshape_inner(output.features, batch_rank, [self.table.size(name), channels])

        def read(numbers: tf.Tensor, mask: tf.Tensor | None) -> DiscreteActionValue:
            return head.action_value(head.arrange(numbers), mask=mask)

        return FactorisedArgument(output._replace(features=features), mask, read)
