"""Checks arrays that have a row a step, and makes a `Log` of them. Every source of logs comes through here."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import numpy as np
import tree
from gymnasium import spaces

from tfq_policies.data.log import Arrays, Labels, Log, flat_rows, key, select, space_leaves
from tfq_policies.errors import DataError

MOST_CATEGORIES = 10_000
_MOST_LOOKED_UP = 200_000


@dataclasses.dataclass
class Steps:
    """A row for each step, in order, as a reader found them.

    Attributes:
        next_observations: Where they differ from the row that follows, the episode was cut off.
        ranges: The lowest and highest value of a category, under the `key` of its leaf, if the source says.
        place: Names a row as its owner would look for it.
    """

    observations: Arrays
    actions: Arrays
    rewards: np.ndarray
    terminations: np.ndarray
    truncations: np.ndarray
    action_masks: Arrays = None
    next_observations: Arrays = None
    next_action_masks: Arrays = None
    ranges: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    labels: Labels = dataclasses.field(default_factory=dict)
    place: Callable[[int], str] = "Index {}".format

    def to_log(self) -> Log:
        """Raises a `DataError`, which names the row, for a missing value or a forbidden action."""
        for name in ("observations", "actions", "rewards"):
            self._check_finite(name, True)
        self._check_flags()
        self.actions = tree.map_structure_with_path(self._whole, self.actions)
        action_space = _nested(self._action_space, self.actions)
        if self.action_masks is not None:
            self._check_legal(action_space)
        is_last = self._ends()
        finals, final_masks, has_final = self._finals(is_last & ~self.terminations)
        after = np.flatnonzero(has_final) + 1

        def extended(arrays: Arrays, extra: Arrays) -> Arrays:
            if arrays is None or not after.size:
                return arrays
            return tree.map_structure(lambda leaf, new: np.insert(leaf, after, new, axis=0), arrays, extra)

        observations = tree.map_structure(_narrowed, extended(self.observations, finals))
        return Log(
            observations,
            extended(self.action_masks, final_masks),
            extended(self.actions, select(self.actions, has_final)),
            extended(self.rewards.astype(np.float32), 0),
            extended(self.terminations, False),
            extended(np.roll(is_last, 1), False),
            extended(np.ones_like(is_last), False),
            _nested(self._observation_space, observations),
            action_space,
            self.labels,
        )

    def _refuse(self, is_bad: np.ndarray, problem: str | Callable[[int], str]) -> None:
        if (rows := np.flatnonzero(is_bad)).size:
            refuse(self.place(rows[0]), problem(rows[0]) if callable(problem) else problem, len(rows))

    def _check_finite(self, name: str, rows: np.ndarray | bool) -> None:
        for path, leaf in tree.flatten_with_path(getattr(self, name)):
            if leaf.dtype.kind == "f":
                flat, limit = leaf.reshape(len(leaf), -1), np.finfo(np.float32).max
                is_sound = (flat.min(axis=1) >= -limit) & (flat.max(axis=1) <= limit)
                self._refuse(rows & ~is_sound, f"{key(name, path)} has a missing or infinite value")

    def _check_flags(self) -> None:
        for name in ("terminations", "truncations", "action_masks", "next_action_masks"):

            def as_flags(leaf: np.ndarray, name: str = name) -> np.ndarray:
                is_bad = ~((leaf >= 0) & np.isfinite(leaf)).reshape(len(leaf), -1).all(axis=1)
                self._refuse(is_bad, lambda row: f"{name} must be true or false, or 1 or 0, but is {leaf[row]}")
                return leaf != 0

            if getattr(self, name) is not None:
                setattr(self, name, tree.map_structure(as_flags, getattr(self, name)))

    def _whole(self, path: tuple[Any, ...], leaf: np.ndarray) -> np.ndarray:
        """Returns whole numbers as integers, and a column `[N, 1]` of them as `[N]`."""
        if leaf.dtype.kind == "f" and (leaf != np.round(leaf)).any():
            return leaf.astype(np.float32)
        is_column = leaf.shape[1:] == (1,) and key("actions", path) not in self.ranges
        return (leaf[:, 0] if is_column else leaf).astype(np.int64)

    def _action_space(self, path: tuple[Any, ...], leaf: np.ndarray) -> spaces.Space:
        name, mask = key("actions", path), dict(tree.flatten_with_path(self.action_masks)).get(path)
        if leaf.dtype.kind == "f":
            return spaces.Box(-np.inf, np.inf, leaf.shape[1:])
        low, high = np.minimum(leaf.min(axis=0), 0), leaf.max(axis=0)
        if mask is not None and mask.shape[:-1] == leaf.shape:
            # Actions may be numbered from 1.
            low = np.where((leaf.min(axis=0) > 0) & (high == mask.shape[-1]), 1, low)
            high = low + mask.shape[-1] - 1
        low, high = self._range(name) or (low, high)
        is_outside = ((leaf < low) | (leaf > high)).reshape(len(leaf), -1).any(axis=1)
        self._refuse(is_outside, lambda row: f"the action is {leaf[row]}, but the actions are {low} to {high}")
        if np.max(high - low) >= MOST_CATEGORIES:
            raise DataError(f"{name} go up to {np.max(high):,}. Number them from 0, up to {MOST_CATEGORIES:,} in all.")
        return _discrete(low, high, leaf.shape[1:])

    def _observation_space(self, path: tuple[Any, ...], leaf: np.ndarray) -> spaces.Space:
        bounds = self._range(key("observations", path))
        if not bounds and leaf.ndim == 1 and leaf.dtype.kind in "iu":
            low, high = min(int(leaf.min()), 0), int(leaf.max())
            bounds = (low, high) if high - low < MOST_CATEGORIES else None
        if bounds:
            return _discrete(bounds[0], bounds[1], leaf.shape[1:])
        if leaf.dtype.kind in "iu":
            return spaces.Box(np.iinfo(leaf.dtype).min, np.iinfo(leaf.dtype).max, leaf.shape[1:], leaf.dtype.type)
        if leaf.dtype == bool:
            return spaces.Box(0, 1, leaf.shape[1:], leaf.dtype.type)
        return spaces.Box(-np.inf, np.inf, leaf.shape[1:])

    def _range(self, name: str) -> tuple[Any, ...] | None:
        if name in self.labels:
            return 0, len(self.labels[name]) - 1
        return tuple(self.ranges[name]) if name in self.ranges else None

    def _check_legal(self, action_space: spaces.Space) -> None:
        def shown(row: int) -> str:
            leaves = tree.flatten_with_path(select(self.actions, np.array(row)))
            labels = [self.labels.get(key("actions", path)) for path, _ in leaves]
            values = [names[leaf] if names else leaf.tolist() for names, (_, leaf) in zip(labels, leaves, strict=True)]
            return f"the action is {', '.join(map(repr, values))}, which its mask forbids"

        self._refuse(~_is_legal(self.actions, self.action_masks, action_space), shown)

    def _ends(self) -> np.ndarray:
        """Says of each row whether it is the last of its episode."""
        is_last = self.terminations | self.truncations
        is_last[-1] = True
        if self.next_observations is not None:
            self._check_finite("next_observations", ~is_last)
            for now, following in zip(*map(tree.flatten, (self.observations, self.next_observations)), strict=True):
                is_same = np.isclose(now[1:], following[:-1], rtol=1e-6, atol=0)
                is_last[:-1] |= ~is_same.all(axis=tuple(range(1, now.ndim)))
        return is_last

    def _finals(self, is_truncated: np.ndarray) -> tuple[Arrays, Arrays, np.ndarray]:
        """Returns the observations and masks that follow the rows that have one, and which rows those are."""
        if self.next_observations is None:
            return None, None, np.zeros_like(is_truncated)
        has_final = is_truncated.copy()
        for leaf in tree.flatten(self.next_observations):
            has_final &= np.isfinite(leaf).reshape(len(leaf), -1).all(axis=1)
        masks = select(self.next_action_masks, has_final)
        if self.action_masks is not None and masks is None and has_final.any():
            # A target must not look at illegal actions, so the mask comes from a row that saw the same, or not at all.
            seen, wanted = (
                flat_rows(select(self.observations, slice(_MOST_LOOKED_UP))),
                flat_rows(select(self.next_observations, has_final)),
            )
            known = {observation.tobytes(): row for row, observation in enumerate(seen)}
            rows = np.array([known.get(observation.tobytes(), -1) for observation in wanted.astype(seen.dtype)])
            has_final[has_final] = rows >= 0
            masks = select(self.action_masks, rows[rows >= 0])
        return select(self.next_observations, has_final), masks, has_final


def refuse(place: str, problem: str, count: int) -> NoReturn:
    """Raises the error for the first of `count` rows that have a problem."""
    raise DataError(f"{place}: {problem}." + (f" It is the first of {count:,} such rows." if count > 1 else ""))


def _narrowed(leaf: np.ndarray) -> np.ndarray:
    return leaf.astype(np.float32, copy=False) if leaf.dtype.kind == "f" else leaf


def _discrete(low: Any, high: Any, shape: tuple[int, ...]) -> spaces.Space:
    if not shape:
        return spaces.Discrete(int(high - low + 1), start=int(low))
    low, high = np.broadcast_to(low, shape), np.broadcast_to(high, shape)
    return spaces.MultiDiscrete(high - low + 1, start=low)


def _nested(space_of: Callable[..., spaces.Space], arrays: Arrays, path: tuple[Any, ...] = ()) -> spaces.Space:
    if isinstance(arrays, Mapping):
        return spaces.Dict({name: _nested(space_of, arrays[name], (*path, name)) for name in sorted(arrays)})
    if isinstance(arrays, tuple):
        return spaces.Tuple(_nested(space_of, part, (*path, index)) for index, part in enumerate(arrays))
    return space_of(path, arrays)


def _is_legal(actions: Arrays, masks: Arrays, action_space: Any) -> np.ndarray:
    """A mask has its elements' entries end to end, or a row for each element, or an entry for each combination."""
    if any(leaf.dtype.kind == "f" for leaf in tree.flatten(actions)):
        raise DataError("The log has action masks, but its actions are not whole numbers.")
    leaves = space_leaves(action_space)
    counts = np.concatenate([np.ravel(getattr(leaf, "nvec", getattr(leaf, "n", 0))) for leaf in leaves])
    index = flat_rows(actions) - np.concatenate([np.ravel(leaf.start) for leaf in leaves])
    flat = flat_rows(masks)
    if flat.shape[1] == counts.sum():
        places = index + np.cumsum(counts) - counts
    elif flat.shape[1] == counts.size * counts.max():
        places = index + np.arange(counts.size) * counts.max()
    elif flat.shape[1] == math.prod(counts.tolist()):
        places = np.ravel_multi_index(tuple(index.T), counts)[:, None]
    else:
        raise DataError(f"The action masks have {flat.shape[1]} entries a row, but there are {counts.sum()} actions.")
    return np.take_along_axis(flat, places, axis=1).all(axis=1)
