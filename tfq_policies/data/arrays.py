"""Logs as named arrays: in memory, in an `.npz` file, or in a Minari data set."""

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tree
from gymnasium import spaces

from tfq_policies.data.log import Arrays, key, select
from tfq_policies.data.steps import Steps, refuse
from tfq_policies.errors import ConfigError, DataError
from tfq_policies.system import memory

_REQUIRED = ("observations", "actions", "rewards")
_FLAGS = ("terminations", "truncations")
_KEYS = (*_REQUIRED, *_FLAGS, "action_masks", "next_observations", "next_action_masks")
_NAMES_ELSEWHERE = {"terminals": "terminations", "dones": "terminations", "timeouts": "truncations"}
RANGES = "ranges/"
"""In front of the key of a category, it holds the category's lowest and highest value."""
COPIES = 3
"""How often a log is in memory at once: as it is read, as frames, and in the replay."""
TOO_LARGE = "Use a part of it."


def from_arrays(given: Mapping[str, Any]) -> Steps:
    """Reads arrays under the keys of an `.npz` log. A key such as `observations/goal` is an entry of a dict."""
    ranges = {name.removeprefix(RANGES): np.asarray(given[name]) for name in given if name.startswith(RANGES)}
    leaves = {name: value for name, value in given.items() if not name.startswith(RANGES)}
    arrays = {_NAMES_ELSEWHERE.get(name, name): _as_arrays(name, value) for name, value in _nest(leaves).items()}
    missing = [name for name in _REQUIRED if name not in arrays]
    # An unknown key may well be a misspelt one, and a log without its masks or its ends would be misread.
    unknown = [name for name in arrays if name not in _KEYS and any(word in name for word in ("mask", "term", "trunc"))]
    if missing or unknown:
        problem = f"has no {missing[0]!r}" if missing else f"has the unknown key {unknown[0]!r}"
        raise DataError(f"The log {problem}. It has {', '.join(given)}, and the keys of a log are {', '.join(_KEYS)}.")
    arrays = {name: arrays[name] for name in _KEYS if name in arrays}
    _check_shapes(arrays)
    count = len(arrays["rewards"])
    for name in ("rewards", *_FLAGS):
        arrays[name] = arrays.get(name, np.zeros(count, bool)).reshape(count)
    for prefix in ("", "next_"):
        _split_mask(arrays, prefix)
    labels = _encode_text(arrays)
    return Steps(**arrays, ranges=ranges, labels=labels)


def _nest(leaves: Mapping[str, Any]) -> dict[str, Any]:
    """Undoes `key`. Entries that are numbered from 0 make a tuple."""
    nest = {}
    for head in dict.fromkeys(name.partition("/")[0] for name in leaves):
        parts = _nest({name.partition("/")[2]: leaves[name] for name in leaves if name.startswith(f"{head}/")})
        numbers = [str(index) for index in range(len(parts))]
        nest[head] = leaves.get(head, tuple(map(parts.get, numbers)) if set(parts) == set(numbers) else parts)
    return nest


def _as_arrays(name: str, value: Any) -> Arrays:
    if isinstance(value, Mapping):
        return {entry: _as_arrays(name, part) for entry, part in value.items()}
    if isinstance(value, tuple):
        return tuple(_as_arrays(name, part) for part in value)
    try:
        array = np.asarray(value)
        return np.array(array.tolist()) if array.dtype == object else array
    except ValueError:
        raise DataError(f"The rows of {name} differ in shape.") from None


def _check_shapes(arrays: dict[str, Arrays]) -> None:
    shapes = {key(path[0], path[1:]): leaf.shape for path, leaf in tree.flatten_with_path(arrays)}
    count = shapes["rewards"][0] if shapes.get("rewards") else 0
    if not count:
        raise DataError("The log has no steps.")
    for name, shape in shapes.items():
        needed = shapes.get(name.removeprefix("next_")) if name.startswith("next_") else (count, *shape[1:])
        if shape != needed and not (name in ("rewards", *_FLAGS) and shape == (count, 1)):
            raise DataError(f"{name} has shape {shape}, but needs {needed}: the log has {count:,} rewards.")
        if name in ("rewards", *_FLAGS) and np.prod(shape) != count:
            raise DataError(f"{name} has shape {shape}, but needs one number for each step.")


def _split_mask(arrays: dict[str, Arrays], prefix: str) -> None:
    """Takes the mask out of an observation that holds it."""
    observations = arrays.get(f"{prefix}observations")
    if isinstance(observations, dict) and "action_mask" in observations:
        arrays[f"{prefix}action_masks"] = observations.pop("action_mask")
        if set(observations) == {"observation"}:
            arrays[f"{prefix}observations"] = observations["observation"]


def _encode_text(arrays: dict[str, Arrays]) -> dict[str, tuple[str, ...]]:
    """Replaces text by codes in alphabetical order, and returns what they stand for."""
    leaves = {key(path[0], path[1:]): leaf for path, leaf in tree.flatten_with_path(arrays)}
    labels = {}
    for name, leaf in leaves.items():
        if leaf.dtype.kind not in "biufUS" or (leaf.dtype.kind in "US" and not ("obs" in name or "actions" in name)):
            rows = [row for row, cells in enumerate(leaf.reshape(len(leaf), -1).tolist()) if None in cells]
            if rows:
                refuse(f"Index {rows[0]}", f"{name} has a missing value", len(rows))
            raise DataError(f"{name} must hold numbers, but its dtype is {leaf.dtype}.")
        if leaf.dtype.kind in "US" and not name.startswith("next_"):
            labels[name] = tuple(np.union1d(leaf, leaves.get(f"next_{name}", leaf)).astype(str).tolist())

    def codes(path: tuple[Any, ...], leaf: np.ndarray) -> np.ndarray:
        names = labels.get(key(path[0].removeprefix("next_"), path[1:]))
        return leaf if names is None else np.searchsorted(names, leaf.astype(str))

    arrays.update(tree.map_structure_with_path(codes, arrays))
    return labels


def from_npz(path: Path) -> Steps:
    """Reads a file that `numpy.savez` wrote. Nothing in it is unpickled."""
    try:
        with zipfile.ZipFile(path) as zipped, np.load(path) as file:
            memory.require(COPIES * sum(entry.file_size for entry in zipped.infolist()), str(path), TOO_LARGE)
            arrays = dict(file)
    except ConfigError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise DataError(f"{path} is not an .npz file of plain arrays: {error}.") from error
    return from_arrays(arrays)


def ranges_of(root: str, space: spaces.Space) -> dict[str, np.ndarray]:
    """Returns the entries of a log that give the range of each category in `space`."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        return {name: bounds for entry, part in parts for name, bounds in ranges_of(f"{root}/{entry}", part).items()}
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
        return {RANGES + root: np.array([space.start, space.start + counts - 1])}
    return {}


def from_minari(dataset: Any) -> Steps:
    """Reads a `MinariDataset`. Masks are in its observations or its infos, as `action_mask`."""
    episodes = []
    for episode in dataset:
        seen = {"observations": episode.observations}
        if "action_mask" in (episode.infos or {}):
            seen["action_masks"] = episode.infos["action_mask"]
        steps = {name: getattr(episode, name) for name in ("actions", "rewards", *_FLAGS)}
        steps["truncations"] = np.arange(len(episode)) == len(episode) - 1
        following = {f"next_{name}": select(arrays, slice(1, None)) for name, arrays in seen.items()}
        episodes.append(select(seen, slice(len(episode))) | steps | following)
        if len(episodes) == 1:
            size = sum(np.asarray(leaf).nbytes for leaf in tree.flatten(episodes)) * dataset.total_steps // len(episode)
            memory.require(COPIES * size, "The data set", TOO_LARGE)
    if not episodes:
        raise DataError("The log has no steps.")
    space = dataset.observation_space
    if isinstance(space, spaces.Dict) and set(space) == {"observation", "action_mask"}:
        space = space["observation"]
    ranges = ranges_of("observations", space) | ranges_of("actions", dataset.action_space)
    return from_arrays(tree.map_structure(lambda *leaves: np.concatenate(leaves), *episodes) | ranges)
