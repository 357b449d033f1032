"""The one place where the form of a user's action mask is read. It needs only NumPy.

A form is decided by shapes alone. `locate` says where each entry of the standard form lies in the given mask, so
environments apply its answer to arrays and policies to tensors.
"""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import tree

from tfq_policies.errors import SpecError

COMBINATIONS = "combinations"
"""The key of `{"combinations": mask}`, which says that a mask has an entry for each combination."""
PADDING = -1
ADDITIVE = -1e4
"""An entry this low is meant to be added to logits, where 0 is legal."""


class AmbiguousMask(SpecError):
    """A mask fits both the rows and the combinations of an action."""


class Positions(NamedTuple):
    """Where the entries of the standard form lie among those of a given mask, counted in `tf.nest` order.

    Attributes:
        leaves: For each leaf of the action, `[*leaf shape, largest count]` filled up with `PADDING`, or None if
            the mask leaves it out. For a mask on combinations, one array with an axis for each element.
    """

    leaves: list[Any]
    is_on_combinations: bool


def flags(mask: Any) -> np.ndarray:
    """Returns one array of a mask as new booleans: non-zero is legal."""
    mask = np.asarray(mask)
    if mask.dtype.kind not in "biuf":
        raise SpecError(f"An action mask must hold booleans or numbers, but holds {mask.dtype}.")
    if mask.itemsize > 1 and mask.size and not ADDITIVE < mask.min() <= mask.max() < math.inf:
        raise SpecError(
            f"The action mask {mask} has an entry that is not finite or is hugely negative, like a mask to add to "
            "logits. Here non-zero means legal: give `mask == 0` in its place."
        )
    return mask.astype(bool)


def exists(counts: np.ndarray) -> np.ndarray:
    """Says which entries of `[*counts.shape, largest count]` are not padding."""
    return np.arange(counts.max()) < counts[..., None]


def numbered(mask: Any) -> Any:
    """Returns a nest of anything that has a `shape` as arrays of the positions of its entries. None stays."""
    leaves, start = [], 0
    for leaf in tree.flatten(mask):
        size = 0 if leaf is None else math.prod(leaf.shape)
        leaves.append(None if leaf is None else np.arange(start, start + size).reshape(tuple(leaf.shape)))
        start += size
    return tree.unflatten_as(mask, leaves)


def locate(mask: Any, counts: Any) -> Positions:
    """Reads a `numbered` mask, for an action whose elements take `counts` values: a nest of integer arrays.

    Raises:
        SpecError: The mask fits no form, or two.
    """
    sizes = _sizes(counts)
    if isinstance(mask, Mapping) and set(mask) == {COMBINATIONS} and COMBINATIONS not in _keys(counts):
        mask = mask[COMBINATIONS]
        if not _fits_combinations(mask, sizes):
            raise SpecError(f"The mask on combinations has shape {_shapes(mask)}, but the action needs {sizes}.")
    else:
        try:
            return Positions(_rows(mask, counts, "action"), False)
        except SpecError as error:
            if isinstance(error, AmbiguousMask) or not _fits_combinations(mask, sizes):
                raise
    return Positions([np.reshape(mask, sizes)], True)


def _rows(mask: Any, counts: Any, name: str) -> list[Any]:
    """Reads `mask` as a row for each element of one part of the action."""
    if mask is None:
        return [None] * len(tree.flatten(counts))
    if not isinstance(mask, np.ndarray):
        return _nested_rows(mask, counts, name)
    sizes = _sizes(counts)
    if mask.shape == (sum(sizes),):
        leaves = tree.flatten(_take(iter(mask), counts))
    elif isinstance(counts, np.ndarray) and mask.shape == exists(counts).shape:
        leaves = [np.where(exists(counts), mask, PADDING)]
    elif isinstance(counts, tuple | list) and mask.ndim > 1 and len(mask) == len(counts):
        leaves = _nested_rows(tuple(mask), counts, name)
    else:
        raise _misfit(mask, counts, name)
    if _fits_combinations(mask, sizes):
        raise AmbiguousMask(
            f"The action mask of {name!r} has shape {mask.shape}. For elements of {sizes} values, that could be a row "
            "for each element or an entry for each combination. Give the rows apart, in a tuple such as "
            f'`(first_row, second_row)` or a dict like the action, or write `{{"{COMBINATIONS}": mask}}`.'
        )
    return leaves


def _nested_rows(mask: Any, counts: Any, name: str) -> list[Any]:
    if isinstance(counts, Mapping):
        if isinstance(mask, Mapping) and set(mask) <= set(counts):
            return [leaf for key in sorted(counts) for leaf in _rows(mask.get(key), counts[key], f"{name}/{key}")]
    elif isinstance(mask, Mapping):
        raise _misfit(mask, counts, name)
    elif isinstance(counts, np.ndarray):
        parts = tree.flatten(mask)
        rows = [row for part in parts if np.ndim(part) for row in part.reshape(-1, part.shape[-1])]
        if all(map(np.ndim, parts)) and tuple(map(len, rows)) == _sizes(counts):
            return [_take(itertools.chain(*rows), counts)]
        if _is_table(mask):
            return _rows(np.array(mask), counts, name)
    elif len(mask) == len(counts):
        return [leaf for index, part in enumerate(counts) for leaf in _rows(mask[index], part, f"{name}/{index}")]
    raise _misfit(mask, counts, name)


def _take(entries: Iterator[int], counts: Any) -> Any:
    """Returns the next entries as padded rows, in the nest of `counts`. A dict takes them in its own order."""
    if isinstance(counts, Mapping):
        return {key: _take(entries, part) for key, part in counts.items()}
    if not isinstance(counts, np.ndarray):
        return [_take(entries, part) for part in counts]
    padded = np.full(exists(counts).shape, PADDING)
    padded[exists(counts)] = np.fromiter(entries, int, counts.sum())
    return padded


def _sizes(counts: Any) -> tuple[int, ...]:
    return tuple(size for leaf in tree.flatten(counts) for size in leaf.ravel().tolist())


def _keys(counts: Any) -> Any:
    return counts if isinstance(counts, Mapping) else ()


def _is_table(mask: Any) -> bool:
    """Says whether `mask` is one array, or could be stacked into one."""
    if isinstance(mask, tuple | list):
        return all(isinstance(row, np.ndarray) and row.shape == mask[0].shape for row in mask)
    return isinstance(mask, np.ndarray)


def _fits_combinations(mask: Any, sizes: tuple[int, ...]) -> bool:
    return len(sizes) > 1 and _is_table(mask) and np.shape(mask) in (sizes, (math.prod(sizes),))


def _shapes(mask: Any) -> Any:
    return tree.map_structure(lambda leaf: None if leaf is None else leaf.shape, mask)


def _misfit(mask: Any, counts: Any, name: str) -> SpecError:
    needed = tree.map_structure(lambda leaf: exists(leaf).shape, counts)
    end_to_end = f", or ({sum(_sizes(counts))},) end to end" if len(_sizes(counts)) > 1 else ""
    return SpecError(f"The action mask of {name!r} has shape {_shapes(mask)}, but it needs {needed}{end_to_end}.")
