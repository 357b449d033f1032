"""Gives the masks of a Gymnasium environment one fixed, boolean form."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
import tree
from gymnasium import Space
from gymnasium.spaces import MultiBinary

from tfq_policies.action_values.function_table import FUNCTION
from tfq_policies.core import action_masks, specs
from tfq_policies.core.action_masks import PADDING, Positions
from tfq_policies.environments import spaces
from tfq_policies.errors import EnvironmentFault, SpecError

# The positions of two flags that follow a mask's own. The last is that of `PADDING`.
_LEGAL = PADDING - 1
_LEGAL_AND_PADDING = np.array([True, False])


class MaskReader:
    """Turns masks of any form into lists of boolean leaves of `spec`.

    Attributes:
        spec: A nest like the action, of `[*leaf shape, largest count]`, or one array on its combinations.
        plain_shape: The shape of a mask that needs no rearranging, if there is one.
    """

    def __init__(self, action_space: Space, example: Any) -> None:
        """`example` is a mask from the environment, or None. It decides whether masks are on combinations."""
        action_spec = spaces.action_spec(action_space)
        for spec in tf.nest.flatten(action_spec):
            if not spec.dtype.is_integer:
                raise SpecError(f"The environment gives an action mask, but {spec.name!r} is not discrete: {spec}.")
        self._counts = tf.nest.map_structure(specs.value_counts, action_spec)
        self._bits = {path: leaf.shape for path, leaf in spaces.leaves(action_space) if isinstance(leaf, MultiBinary)}
        # A function's argument (x, y) may have a mask like the screen, indexed (y, x).
        arguments = self._counts if isinstance(action_spec, Mapping) and FUNCTION in action_spec else {}
        self._screens: dict[spaces.Path, tuple[int, ...]]
        self._screens = {(key,): tuple(xy.tolist()[::-1]) for key, xy in arguments.items() if _shapes(xy) == (2,)}
        self._known_forms: dict[Hashable, list[np.ndarray]] = {}

        first = self._locate(self._with_bits_as_rows(_arrays(example)))
        self._form = _form(first)
        self._all_legal = [leaf != PADDING for leaf in first.leaves]
        is_plain = len(first.leaves) == 1 and self._all_legal[0].all() and first.leaves[0].ndim == 1
        self.plain_shape = first.leaves[0].shape if is_plain else None
        if first.is_on_combinations:
            self.spec = tf.TensorSpec(first.leaves[0].shape, tf.bool, specs.MASK_COMBINATIONS)
        else:
            pairs = zip(tree.flatten_with_path(self._counts), first.leaves, strict=True)
            leaves = [
                tf.TensorSpec(leaf.shape, tf.bool, self._name(path, counts, leaf)) for (path, counts), leaf in pairs
            ]
            self.spec = tf.nest.pack_sequence_as(action_spec, leaves)

    def read(self, mask: Any) -> list[np.ndarray]:
        """Returns new arrays, in `tf.nest` order."""
        try:
            if type(mask) is list and mask and type(mask[0]) in (bool, int):
                mask = np.array(mask)  # The commonest form after an array, which need not pay for the general case.
            elif type(mask) is not np.ndarray or mask.dtype.hasobject:
                mask = _arrays(mask)
            if type(mask) is np.ndarray and mask.shape == self.plain_shape:
                return [action_masks.flags(mask)]
            mask = self._with_bits_as_rows(mask)
            given = [action_masks.flags(leaf).ravel() for leaf in tree.flatten(mask) if leaf is not None]
        except SpecError as error:
            raise EnvironmentFault(str(error)) from None
        flags = np.concatenate([*given, _LEGAL_AND_PADDING])
        return [flags[positions] for positions in self._positions(mask)]

    def all_legal(self) -> list[np.ndarray]:
        """Returns the leaves that allow every action."""
        return [leaf.copy() for leaf in self._all_legal]

    def _positions(self, mask: Any) -> list[np.ndarray]:
        key = _shapes(mask)
        if key not in self._known_forms:
            positions = self._locate(mask)
            if _form(positions) != self._form:
                raise EnvironmentFault(
                    f"The action mask changed its form, from {self._form} to {_form(positions)}. Give the first "
                    "observation a mask of the same form as the rest."
                )
            self._known_forms[key] = positions.leaves
        return self._known_forms[key]

    def _locate(self, mask: Any) -> Positions:
        mask = action_masks.numbered(mask)
        entries: dict[spaces.Path, Any] = (
            {(key,): part for key, part in mask.items()} if isinstance(mask, Mapping) else {}
        )
        screens = {path: entries[path] for path, yx in self._screens.items() if _shapes(entries.get(path)) == yx}
        if screens:
            mask = {key: part for key, part in mask.items() if (key,) not in screens}
        try:
            found = action_masks.locate(mask, self._counts)
        except SpecError as error:
            raise EnvironmentFault(str(error)) from None
        if found.is_on_combinations:
            if not _is_sorted(self._counts):
                raise EnvironmentFault(
                    "A mask on combinations needs a Dict action space whose keys are in sorted order."
                )
            return found
        pairs = zip(tree.flatten_with_path(self._counts), found.leaves, strict=True)
        leaves = [screens.get(path, self._stored(path, counts, rows)) for (path, counts), rows in pairs]
        return Positions(leaves, False)

    def _stored(self, path: spaces.Path, counts: np.ndarray, rows: np.ndarray | None) -> np.ndarray:
        exists = action_masks.exists(counts)
        rows = np.where(exists, _LEGAL, PADDING) if rows is None else rows
        # Padded, the rows of MultiDiscrete([2, 3]) would look like a mask on its combinations.
        is_unclear = rows.shape in (tuple(counts.flat), self._screens.get(path))
        return rows[exists] if is_unclear and not exists.all() else rows

    def _name(self, path: spaces.Path, counts: np.ndarray, leaf: np.ndarray) -> str:
        is_unclear = leaf.shape == (2, 2) == tuple(counts.flat) and path not in self._screens
        return specs.MASK_ROWS if is_unclear else spaces.path_name(specs.ACTION_MASK, path)

    def _with_bits_as_rows(self, mask: Any) -> Any:
        """Reads Gymnasium's form for bits, in which 0 and 1 force that value and 2 allows both."""

        def convert(path: spaces.Path, leaf: Any) -> Any:
            if leaf is None or leaf.shape != self._bits.get(path) or leaf.dtype == bool:
                return leaf
            rows = np.stack([leaf != 1, leaf != 0], axis=-1)
            return tuple(rows) if leaf.shape == (2,) else rows

        return tree.map_structure_with_path(convert, mask) if self._bits else mask


def _arrays(mask: Any) -> Any:
    """Returns a mask as dicts and tuples of arrays. A list of equal rows is one array, as it is to NumPy."""
    if mask is None or (isinstance(mask, np.ndarray) and not mask.dtype.hasobject):
        return mask
    if isinstance(mask, Mapping):
        return {key: _arrays(part) for key, part in mask.items()}
    if not isinstance(mask, tuple | list | np.ndarray) or not len(mask) or np.isscalar(mask[0]):
        return np.asarray(mask.tolist() if isinstance(mask, np.ndarray) else mask)
    parts = tuple(map(_arrays, mask))
    is_even = all(isinstance(part, np.ndarray) and part.shape == parts[0].shape for part in parts)
    return np.array(parts) if is_even and not isinstance(mask, tuple) else parts


def _shapes(mask: Any) -> Hashable:
    if isinstance(mask, dict):
        return frozenset((key, _shapes(part)) for key, part in mask.items())
    return tuple(map(_shapes, mask)) if isinstance(mask, tuple) else getattr(mask, "shape", None)


def _form(positions: Positions) -> str:
    return f"{'combinations' if positions.is_on_combinations else 'rows'} {[leaf.shape for leaf in positions.leaves]}"


def _is_sorted(nest: Any) -> bool:
    if isinstance(nest, Mapping):
        return list(nest) == sorted(nest) and all(map(_is_sorted, nest.values()))
    return not isinstance(nest, tuple) or all(map(_is_sorted, nest))
