"""Rows of nested tensors, held in few variables."""

import dataclasses
from collections.abc import Callable

import tensorflow as tf

from tfq_policies.core import specs
from tfq_policies.core.specs import Nest

_WIDEST_SHARED_LEAF = 64
_WORD_TYPES = {tf.int32, tf.int64, tf.float32, tf.float64}


@dataclasses.dataclass(frozen=True)
class _Place:
    """Where a leaf lies: in which variable, and in which of its columns."""

    variable: int
    start: int
    stop: int
    spec: tf.TensorSpec


class Table(tf.Module):
    """`size` rows of `spec`, which start as zeros.

    Small leaves lie side by side in one variable, bit for bit. A call pays for each variable that it touches,
    and a random read for each cache line, so this is several times quicker than a variable a leaf.
    """

    def __init__(self, spec: Nest, size: int, name: str = "table") -> None:
        super().__init__(name=name)
        leaves = tf.nest.flatten(spec)
        is_mixed = len({leaf.dtype for leaf in leaves} & _WORD_TYPES) > 1
        groups: dict[object, int] = {}
        columns: list[tuple[tf.DType, int]] = []
        places = []
        for position, leaf in enumerate(leaves):
            is_small = leaf.shape.num_elements() <= _WIDEST_SHARED_LEAF
            dtype = tf.int32 if is_small and is_mixed and leaf.dtype in _WORD_TYPES else leaf.dtype
            variable = groups.setdefault(dtype.name if is_small else position, len(groups))
            if variable == len(columns):
                columns.append((dtype, 0))
            start = columns[variable][1]
            stop = start + leaf.shape.num_elements() * (2 if leaf.dtype.size > dtype.size else 1)
            places.append(_Place(variable, start, stop, leaf))
            columns[variable] = (dtype, stop)
        self._spec = lambda: spec
        layout = tf.nest.pack_sequence_as(spec, places)
        self._places = lambda: layout  # A module would wrap the nest itself for tracking.
        self.columns = [
            tf.Variable(tf.zeros([size, width], dtype), trainable=False, name=f"{name}_{dtype.name}")
            for dtype, width in columns
        ]

    @property
    def spec(self) -> Nest:
        return self._spec()

    def read(self, rows: tf.Tensor | None = None, part: Callable[[Nest], Nest] = lambda whole: whole) -> Nest:
        """Returns `part` of the given rows, which may have any shape, or of all."""
        places = part(self._places())
        needed = {place.variable for place in tf.nest.flatten(places)}
        blocks = {
            variable: self.columns[variable].read_value() if rows is None else tf.gather(self.columns[variable], rows)
            for variable in sorted(needed)
        }

        def leaf(place: _Place) -> tf.Tensor:
            block, dtype = blocks[place.variable], place.spec.dtype
            words = [2] if dtype.size > block.dtype.size else []
            values = specs.reshape_inner(
                block[..., place.start : place.stop], block.shape.rank - 1, [*place.spec.shape, *words]
            )
            return values if dtype == block.dtype else tf.bitcast(values, dtype)

        return tf.nest.map_structure(leaf, places)

    def write(self, values: Nest, rows: tf.Tensor | None = None) -> None:
        """Replaces the distinct `rows`, `[N]`, or all, with `values`, `[N, ...]`."""
        blocks: list[list[tf.Tensor]] = [[] for _ in self.columns]
        count = self.columns[0].shape[0] if rows is None else rows.shape[0]
        for place, value in zip(tf.nest.flatten(self._places()), tf.nest.flatten(values), strict=True):
            value, dtype = tf.convert_to_tensor(value, place.spec.dtype), self.columns[place.variable].dtype
            value = value if value.dtype == dtype else tf.bitcast(value, dtype)
            blocks[place.variable].append(tf.reshape(value, [count, place.stop - place.start]))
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
