"""The functions of a StarCraft-style action, and the argument types that each takes."""

import dataclasses
import functools
import math
import numbers
import string
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tf_agents.specs import BoundedTensorSpec

from tfq_policies.errors import SpecError

FUNCTION = "function"
"""The structured entry of a table that picks the function."""
AVAILABLE_ACTIONS = "available_actions"
"""An entry of the observation that masks the functions, `[functions]`."""
PREVIOUS_FUNCTION = "previous_function"
"""An entry of the observation: the function that is waiting for an argument, or -1."""


class Alternative(NamedTuple):
    """One value of one entry of a table. Each is int32 `[...]`.

    Attributes:
        head: The entry's position in `FunctionTable.names`.
        value: The position within the entry, which for a spatial one is `y * width + x`.
        x: The column in a spatial entry, and otherwise -1.
        y: The row in a spatial entry, and otherwise -1.
    """

    head: tf.Tensor
    value: tf.Tensor
    x: tf.Tensor
    y: tf.Tensor


@dataclasses.dataclass(frozen=True)
class FunctionTable:
    """Declares the functions and their argument types, as pysc2 does.

    The table's entries, in order, are the argument types and `function`, the structured entry that picks the function.

    Attributes:
        spatial: The `(height, width)` of each argument type that is a point. It points into the part of the
            observation that has its name, less any digits at the end: `screen2` points into `screen`.
        structured: The number of values of each other entry.
        arguments: For each function, the names of the argument types that it takes.
    """

    spatial: Mapping[str, Sequence[int]]
    structured: Mapping[str, int]
    arguments: Sequence[Sequence[str]] = ()

    def __post_init__(self) -> None:
        for sizes, rank, form in ((self.spatial, 1, "(height, width)"), (self.structured, 0, "a number of values")):
            if not isinstance(sizes, Mapping):
                raise SpecError(f"A table's entries must be a dict from each name to {form}, but are {sizes!r}.")
            for name, size in sizes.items():
                if np.shape(size) != (2,) * rank or not all(map(_is_count, np.ravel(size))):
                    raise SpecError(f"The entry {name!r} needs {form}, in whole numbers from 1 up, but has {size!r}.")
        object.__setattr__(self, "spatial", {name: tuple(map(int, size)) for name, size in self.spatial.items()})
        object.__setattr__(self, "structured", {name: int(size) for name, size in self.structured.items()})
        if not self.names or len(set(self.names)) < len(self.names) or FUNCTION in self.spatial:
            raise SpecError(f"The entries need distinct names, and {FUNCTION!r} is structured, but they are {self}.")
        for function, used in enumerate(self.arguments):
            if isinstance(used, str) or len(set(used)) < len(used) or not set(used) <= set(self.argument_names):
                raise SpecError(f"Function {function} uses {used!r}, but needs a list from {self.argument_names}.")
        object.__setattr__(self, "arguments", tuple(map(tuple, self.arguments)))
        if self.arguments and self.structured.get(FUNCTION, len(self.arguments)) != len(self.arguments):
            raise SpecError(
                f"The entry {FUNCTION!r} has shape {self.shape(FUNCTION)}, but the arguments have shape "
                f"({len(self.arguments)},), a list for each function."
            )

    @classmethod
    def of(cls, table: FunctionTable | Mapping[str, Any] | None) -> FunctionTable:
        """Returns a table as it is, or makes one from the keywords that a config holds."""
        if isinstance(table, cls):
            return table
        if isinstance(table, Mapping) and set(table) <= {field.name for field in dataclasses.fields(cls)}:
            return cls(**{"spatial": {}, "structured": {}, **table})
        raise SpecError(
            f"function_table must be a FunctionTable, or a dict of its spatial, structured and arguments, not {table}."
        )

    @property
    def names(self) -> tuple[str, ...]:
        """The entries: spatial, then structured, each in the order declared."""
        return (*self.spatial, *self.structured)

    @property
    def argument_names(self) -> tuple[str, ...]:
        """The argument types: every entry but the function."""
        return tuple(name for name in self.names if name != FUNCTION)

    def shape(self, name: str) -> tuple[int, ...]:
        """Returns `(height, width)`, or `(values,)`."""
        return tuple(self.spatial[name]) if name in self.spatial else (self.structured[name],)

    def size(self, name: str) -> int:
        """Returns the number of values of an entry."""
        return math.prod(self.shape(name))

    def surface(self, name: str) -> str:
        """Returns the key of the observation that a spatial argument points into."""
        return name.rstrip(string.digits)

    @functools.cached_property
    def uses(self) -> dict[str, np.ndarray]:
        """For each argument, which functions use it, bool `[functions]`."""
        return {name: np.array([name in used for used in self.arguments], bool) for name in self.argument_names}

    def action_spec(self) -> dict[str, BoundedTensorSpec]:
        """Returns the spec of a function with its arguments, in which a point is `(x, y)`."""
        points = {name: ([2], [width - 1, height - 1]) for name, (height, width) in self.spatial.items()}
        bounds: dict[str, Any] = points | {name: ([], size - 1) for name, size in self.structured.items()}
        return {name: BoundedTensorSpec(shape, tf.int32, 0, top, name) for name, (shape, top) in bounds.items()}

    def flat_action_spec(self, shift: int = 0) -> BoundedTensorSpec:
        """Returns the spec of one of the alternatives, numbered from `shift`."""
        return BoundedTensorSpec([], tf.int32, shift, shift + int(self._starts[-1]) - 1, "action")

    def to_argument(self, name: str, index: tf.Tensor) -> tf.Tensor:
        """Returns the position `[...]` in an entry as the environment takes it: a point is `(x, y)`, `[..., 2]`."""
        index = tf.cast(index, tf.int32)
        if name not in self.spatial:
            return index
        return tf.stack([index % self.spatial[name][1], index // self.spatial[name][1]], axis=-1)

    def to_index(self, name: str, argument: tf.Tensor) -> tf.Tensor:
        """Undoes `to_argument`, and gives -1 for an argument that is out of range."""
        argument = tf.cast(argument, tf.int32)
        if name not in self.spatial:
            return tf.where((argument >= 0) & (argument < self.structured[name]), argument, -1)
        if argument.shape[-1:] != [2]:
            raise SpecError(f"The entry {name!r} takes points (x, y) of shape (..., 2), but got {argument.shape}.")
        height, width = self.spatial[name]
        inside = tf.reduce_all((argument >= 0) & (argument < [width, height]), axis=-1)
        return tf.where(inside, argument[..., 1] * width + argument[..., 0], -1)

    @property
    def _starts(self) -> np.ndarray:
        return np.cumsum([0, *map(self.size, self.names)], dtype=np.int32)

    def start(self, name: str) -> int:
        """Returns the position of an entry's first value among the alternatives."""
        if name not in self.names:
            raise SpecError(f"The table has no entry {name!r}. Its entries are {self.names}.")
        return int(self._starts[self.names.index(name)])

    def encode(self, name: str, argument: tf.Tensor, shift: int = 0) -> tf.Tensor:
        """Returns the flat action of a value or a point `(x, y)` in an entry, or `shift - 1` if out of range."""
        start, index = self.start(name), self.to_index(name, argument)
        return tf.where(index < 0, -1, index + start) + shift

    def decode(self, action: tf.Tensor, shift: int = 0) -> Alternative:
        """Returns the entry and the value that flat actions `[...]` stand for, or all -1 for one out of range."""
        index, starts = tf.cast(action, tf.int32) - shift, self._starts
        entry = tf.reduce_sum(tf.cast(index[..., None] >= starts[1:-1], tf.int32), axis=-1)
        value = index - tf.gather(starts, entry)
        width = tf.gather([self.shape(name)[-1] for name in self.names], entry)
        inside = (index >= 0) & (index < starts[-1])
        is_point = inside & (entry < len(self.spatial))
        x, y = tf.where(is_point, value % width, -1), tf.where(is_point, value // width, -1)
        return Alternative(tf.where(inside, entry, -1), tf.where(inside, value, -1), x, y)


def _is_count(size: Any) -> bool:
    return isinstance(size, numbers.Integral) and int(size) >= 1
