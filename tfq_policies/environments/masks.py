"""Reads action masks in the forms that Gymnasium environments give them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium import Space
from gymnasium.spaces import MultiBinary

from tfq_policies.action_values.function_table import FUNCTION
from tfq_policies.core import specs
from tfq_policies.environments import spaces
from tfq_policies.errors import EnvironmentFault, SpecError


class _LeafMask:
    """The mask of one action leaf: bool `[*leaf shape, largest count]`, its rows end to end, or its combinations."""

    def __init__(self, space: Space, spec: tf.TensorSpec, is_argument: bool) -> None:
        if not spec.dtype.is_integer:
            raise SpecError(f"The environment gives an action mask, but {spec.name!r} is not discrete: {space}.")
        self._name = spec.name
        self._is_binary = isinstance(space, MultiBinary)
        self._counts = specs.value_counts(spec)
        self._exists = np.arange(self._counts.max()) < self._counts[..., None]
        self._joint_shape = tuple(self._counts.tolist()) if self._counts.ndim == 1 < self._counts.size else None
        self.flat_size = int(self._counts.sum())
        # A function's argument (x, y) may have a mask like the screen, indexed (y, x).
        self._map_shape = tuple(self._counts.tolist()[::-1]) if is_argument and self._counts.shape == (2,) else None
        # Padded, the rows of MultiDiscrete([2, 3]) would look like a mask on its combinations.
        self._stays_flat = self._exists.shape in (self._joint_shape, self._map_shape) and not self._exists.all()

    def read(self, mask: Any) -> np.ndarray:
        if mask is None:
            return np.ones(self.flat_size, bool) if self._stays_flat else self._exists.copy()
        if self._counts.ndim and isinstance(mask, tuple | list) and self._is_one_row_an_element(mask):
            mask = np.concatenate(_rows(mask))
        given = np.asarray(mask)
        is_whole = given.shape in (self._joint_shape, self._map_shape)
        if is_whole or (given.shape == self._exists.shape and not self._counts.ndim):
            return given.astype(bool)
        if given.shape == self._exists.shape:
            return given.astype(bool) & self._exists
        if given.shape == (self.flat_size,) and self._stays_flat:
            return given.astype(bool)
        if given.shape == (self.flat_size,):
            padded = np.zeros_like(self._exists)
            padded[self._exists] = given
            return padded
        if self._is_binary and given.shape == self._counts.shape and given.dtype != bool:
            # Gymnasium's form for bits: 0 and 1 force that value, and 2 allows both.
            return np.stack([given != 1, given != 0], axis=-1)
        raise EnvironmentFault(
            f"The action mask has shape {given.shape}, but {self._name!r} needs {self._exists.shape}"
            + (f" or ({self.flat_size},)." if self._counts.ndim else ".")
        )

    def gives_rows_like_combinations(self, mask: Any) -> bool:
        """Says whether `mask` is plainly about each element, but is read into the shape of the combinations."""
        is_rows = isinstance(mask, tuple) or (self._is_binary and np.shape(mask) == self._counts.shape)
        return self._joint_shape == self._exists.shape and not self._stays_flat and is_rows

    def _is_one_row_an_element(self, mask: tuple | list) -> bool:
        return [len(row) for row in _rows(mask)] == self._counts.ravel().tolist()


def _rows(mask: Any) -> list[Any]:
    """Returns the innermost sequences of a ragged nest."""
    if not isinstance(mask, tuple | list | np.ndarray) or not len(mask):
        return []
    return [mask] if np.isscalar(mask[0]) else [row for part in mask for row in _rows(part)]


class MaskReader:
    """Turns the masks of one action space into flat lists of boolean leaves."""

    def __init__(self, action_space: Space, example: Any) -> None:
        """`example` is a mask from the environment. It decides whether masks are on combinations."""
        action_spec = spaces.action_spec(action_space)
        is_call = isinstance(action_spec, Mapping) and FUNCTION in action_spec
        self._leaves = {
            path: _LeafMask(leaf, spaces.select(action_spec, path), is_call)
            for path, leaf in spaces.leaves(action_space)
        }
        self._is_nested = () not in self._leaves
        # A flat mask follows the order of the space, in which keys need not be sorted.
        self._flat_order: list[spaces.Path] = []
        spaces.map_leaves(lambda path, _: self._flat_order.append(path), action_space)
        self._shapes = [leaf.shape for leaf in self._read_leaves(example)]
        names = [spaces.path_name(specs.ACTION_MASK, path) for path in self._leaves]
        if not self._is_nested and self._leaves[()].gives_rows_like_combinations(example):
            names = [specs.MASK_ROWS]
        self.spec = tf.nest.pack_sequence_as(
            action_spec, [tf.TensorSpec(shape, tf.bool, name) for shape, name in zip(self._shapes, names, strict=True)]
        )

    def read(self, mask: Any) -> list[np.ndarray]:
        """Returns new arrays, in `tf.nest` order."""
        leaves = self._read_leaves(mask)
        if (shapes := [leaf.shape for leaf in leaves]) != self._shapes:
            raise EnvironmentFault(f"The action mask changed its form, from shapes {self._shapes} to {shapes}.")
        return leaves

    def _read_leaves(self, mask: Any) -> list[np.ndarray]:
        if not self._is_nested:
            return [self._leaves[()].read(mask)]
        if isinstance(mask, Mapping) or not np.isscalar(mask[0]):
            return [leaf.read(spaces.select(mask, path)) for path, leaf in self._leaves.items()]
        ends = np.cumsum([self._leaves[path].flat_size for path in self._flat_order])
        if len(mask) != ends[-1]:
            raise EnvironmentFault(f"The action mask has {len(mask)} entries, but the actions need {ends[-1]}.")
        parts = dict(zip(self._flat_order, np.split(np.asarray(mask), ends[:-1]), strict=True))
        return [leaf.read(parts[path]) for path, leaf in self._leaves.items()]

    def all_legal(self) -> list[np.ndarray]:
        """Returns the leaves that allow every action."""
        every = [leaf.read(None) for leaf in self._leaves.values()]
        return [
            mask if mask.shape == shape else np.ones(shape, bool)
            for mask, shape in zip(every, self._shapes, strict=True)
        ]
