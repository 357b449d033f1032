"""Reads a log from wherever it is, and says what was understood. This module does not import TensorFlow."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tree
from gymnasium import spaces

from tfq_policies.data import arrays, files, tables
from tfq_policies.data.columns import Columns
from tfq_policies.data.log import Log, key
from tfq_policies.errors import DataError, MissingLibrary

type Data = str | os.PathLike[str] | Mapping[str, Any] | pd.DataFrame | Log | Any
"""A file, the id or folder of a Minari data set or the set itself, arrays by name, or a data frame."""

_MOST_LISTED = 12


def read_log(data: Data, columns: Columns | None = None) -> Log:
    """Returns the log in `data`. `columns` serve a table.

    Raises:
        DataError: It names the cause, and the row if there is one.
    """
    columns = columns or Columns()
    if isinstance(data, Log):
        return data
    if isinstance(data, str | os.PathLike):
        return _read_path(Path(data).expanduser(), columns)
    if isinstance(data, pd.DataFrame):
        return tables.from_table(files.with_named_index(data), columns)
    if isinstance(data, Mapping):
        return arrays.from_arrays(data).to_log()
    if hasattr(data, "iterate_episodes"):
        return arrays.from_minari(data).to_log()
    raise DataError(
        f"A log is a path, a data frame, a dict of arrays or a Minari data set, not a {type(data).__name__}."
    )


def _read_path(path: Path, columns: Columns) -> Log:
    try:
        if path.is_dir() or (not path.exists() and re.search(r"-v\d+$", path.name)):
            return read_log(_minari_dataset(path))
        match path.suffix.lower():
            case ".npz":
                return arrays.from_npz(path).to_log()
            case ".parquet" | ".pq":
                return tables.from_table(files.read_parquet(path), columns)
            case _:
                return tables.from_table(files.read_csv(path, columns), columns)
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror or error}.") from error


def _minari_dataset(path: Path) -> Any:
    try:
        import minari

        if not path.exists():
            return minari.load_dataset(path.as_posix())
        return minari.MinariDataset(path / "data" if (path / "data").is_dir() else path)
    except ImportError as error:
        raise MissingLibrary(f"To read {path} as a Minari data set, run `pip install 'tfq-policies[logs]'`.") from error
    except FileNotFoundError as error:
        raise DataError(f"{path} is no file, and Minari has no such data set. Try `minari download {path}`.") from error
    except ValueError as error:
        raise DataError(f"{path} is a folder, but not that of a Minari data set: {error}") from error


def describe(log: Log) -> str:
    """Returns some lines that say how a log was read."""
    lengths, returns, terminated = log.lengths, log.returns, int(log.terminations.sum())
    lines = {
        "Steps": f"{log.steps:,} in {len(lengths):,} episodes of {lengths.min():,} to {lengths.max():,} steps",
        "Ends": f"{terminated:,} terminated, {len(lengths) - terminated:,} truncated",
        "Observation": _describe(log, "observations", log.observation_space),
        "Action": _describe(log, "actions", log.action_space),
        "Mask": "none, so every action is legal",
        "Return": f"mean {returns.mean():.6g}, from {returns.min():.6g} to {returns.max():.6g}",
    }
    if log.action_masks is not None:
        legal = np.concatenate([leaf.mean(axis=0).ravel() for leaf in tree.flatten(log.action_masks)])
        lines["Mask"] = f"{legal.mean():.0%} of the actions are legal, on average"
    lines |= {f"--{role}": _listing(names) for role, names in log.columns.items() if not role.startswith("next")}
    return "\n".join(f"{name:<15}{words}" for name, words in lines.items())


def _describe(log: Log, name: str, space: spaces.Space) -> str:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        return "; ".join(f"{entry}: {_describe(log, key(name, (entry,)), part)}" for entry, part in parts)
    if name in log.labels:
        return f"one of {_listing(log.labels[name])}"
    if isinstance(space, spaces.Discrete):
        return f"one of {space.start} to {space.start + space.n - 1}"
    if isinstance(space, spaces.MultiDiscrete):
        return f"categories of {space.nvec.tolist()} values"
    return " x ".join(map(str, space.shape)) + " numbers" if space.shape else "a number"


def _listing(names: Sequence[Any]) -> str:
    more = f" and {len(names) - _MOST_LISTED:,} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(map(repr, names[:_MOST_LISTED])) + more
