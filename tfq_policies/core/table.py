"""Rows of nested tensors, held in few variables."""

import dataclasses
import math
from collections.abc import Callable

import tensorflow as tf

from tfq_policies.core.specs import Nest

_WIDEST_SHARED_LEAF = 64


@dataclasses.dataclass(frozen=True)
class _Place:
    """Where a leaf lies: in which variable, and from which column."""

    variable: int
    start: int
    shape: tuple[int, ...]


class Table(tf.Module):
    """`size` rows of `spec`, which start as zeros.

    Small leaves of one dtype lie side by side in one variable. A call pays for each variable that it
    touches, and a random read for each cache line, so this is several times quicker than one a leaf.
    """

    def __init__(self, spec: Nest, size: int, name: str = "table") -> None:
        super().__init__(name=name)
        groups: dict[object, int] = {}
        columns: list[tuple[tf.DType, int]] = []
        places = []
        for position, leaf in enumerate(tf.nest.flatten(spec)):
            width = leaf.shape.num_elements()
            variable = groups.setdefault(leaf.dtype.name if width <= _WIDEST_SHARED_LEAF else position, len(groups))
            if variable == len(columns):
                columns.append((leaf.dtype, 0))
            places.append(_Place(variable, columns[variable][1], tuple(leaf.shape)))
            columns[variable] = (leaf.dtype, columns[variable][1] + width)
        layout = tf.nest.pack_sequence_as(spec, places)
        self._places = lambda: layout  # A module would wrap the nest itself for tracking.
        self.columns = [
            tf.Variable(tf.zeros([size, width], dtype), trainable=False, name=f"{name}_{dtype.name}")
            for dtype, width in columns
        ]

    def read(self, rows: tf.Tensor | None = None, part: Callable[[Nest], Nest] = lambda whole: whole) -> Nest:
        """Returns `part` of the given rows, which may have any shape, or of all."""
        places = part(self._places())
        needed = {place.variable for place in tf.nest.flatten(places)}
        blocks = {
            variable: self.columns[variable].read_value() if rows is None else tf.gather(self.columns[variable], rows)
            for variable in sorted(needed)
        }

        def leaf(place: _Place) -> tf.Tensor:
            block = blocks[place.variable][..., place.start : place.start + math.prod(place.shape)]
            outer = block.shape[:-1]
            outer = outer.as_list() if outer.is_fully_defined() else tf.unstack(tf.shape(block)[:-1])
            return tf.reshape(block, [*outer, *place.shape])

        return tf.nest.map_structure(leaf, places)

    def write(self, values: Nest, rows: tf.Tensor | None = None) -> None:
        """Replaces the distinct `rows`, `[N]`, or all, with `values`, `[N, ...]`."""
        blocks: list[list[tf.Tensor]] = [[] for _ in self.columns]
        count = self.columns[0].shape[0] if rows is None else rows.shape[0]
        for place, value in zip(tf.nest.flatten(self._places()), tf.nest.flatten(values), strict=True):
            value = tf.convert_to_tensor(value, self.columns[place.variable].dtype)
            blocks[place.variable].append(tf.reshape(value, [count, math.prod(place.shape)]))
        for variable, parts in zip(self.columns, blocks, strict=True):
            if rows is None:
                variable.assign(tf.concat(parts, axis=1))
            else:
                put(variable, rows, tf.concat(parts, axis=1))


def put(variable: tf.Variable, rows: tf.Tensor, values: tf.Tensor) -> None:
    """Replaces `rows`, `[N]`, of a variable, in place."""
    variable.scatter_nd_update(rows[:, None], values)


def row_bytes(spec: Nest) -> int:
    """Returns the size of one row."""
    return sum(leaf.shape.num_elements() * leaf.dtype.size for leaf in tf.nest.flatten(spec))
