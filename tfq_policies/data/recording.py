"""Writes the episodes of an evaluation as a log."""

import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tree

from tfq_policies.core import specs
from tfq_policies.data.arrays import RANGES
from tfq_policies.data.log import flat_rows, key
from tfq_policies.environments.base import FIRST, IDLE, LAST, EnvBatch
from tfq_policies.errors import DataError
from tfq_policies.system import atomic

_RECORDED = "recorded_by"


class Recorder:
    """Stands in for an `EnvBatch`, and keeps all that passes through it, for the file at `path`."""

    def __init__(self, env_batch: EnvBatch, path: Path) -> None:
        self._env_batch, self._path = env_batch, path
        self._rounds: list[tuple[list[Sequence[np.ndarray]], list[Sequence[np.ndarray]]]] = []
        self._is_table = path.suffix.lower() in (".csv", ".parquet")
        if not self._is_table and path.suffix.lower() != ".npz":
            raise DataError(f"Cannot tell the format of {path}. End its name with .npz, .csv or .parquet.")
        if self._is_table and [leaf.shape.rank for leaf in tree.flatten(env_batch.action_spec)] != [0]:
            raise DataError("A table can record only an action that is one number. End the name with .npz.")
        if path.exists() and not _is_recording(path):
            raise DataError(f"{path} exists, and may be a log that cannot be made again. Choose a new path.")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env_batch, name)

    def reset(self, seed: int | None = None) -> list[np.ndarray]:
        self._rounds.append(([step := self._env_batch.reset(seed)], []))
        return step

    def step(self, actions: Sequence[np.ndarray]) -> list[np.ndarray]:
        steps, taken = self._rounds[-1]
        taken.append([np.array(leaf) for leaf in actions])
        steps.append(step := self._env_batch.step(actions))
        return step

    def write(self, lengths: Sequence[int]) -> None:
        """Writes the first episode of each copy after each reset, as far as there are `lengths` for them."""
        episodes, lengths = [], list(lengths)
        for round_ in self._rounds:
            steps, actions = ([np.stack(leaves) for leaves in zip(*each, strict=True)] for each in round_)
            for copy in range(min(self._env_batch.size, len(lengths))):
                times = np.flatnonzero(~np.isin(steps[0][1:, copy], (IDLE, FIRST)))[: lengths.pop(0)]
                before, after = ([leaf[rows, copy] for leaf in steps] for rows in (times, times + 1))
                episodes.append(self._episode(before, [leaf[times, copy] for leaf in actions], after))
        arrays = tree.map_structure(lambda *leaves: np.concatenate(leaves), *episodes)
        with atomic.replacing(self._path) as new, new.open("wb") as file:
            if not self._is_table:
                named = {key(path[0], path[1:]): leaf for path, leaf in tree.flatten_with_path(arrays)}
                np.savez_compressed(
                    file, allow_pickle=False, **named | self._ranges() | {_RECORDED: np.array("tfq_policies")}
                )
            elif self._path.suffix.lower() == ".csv":
                self._table(arrays).to_csv(file, index=False)
            else:
                self._table(arrays).to_parquet(file)

    def _episode(self, before: list[np.ndarray], actions: list[np.ndarray], after: list[np.ndarray]) -> dict[str, Any]:
        terminations = (after[0] == LAST) & (after[2] == 0)
        is_last = np.arange(len(terminations)) == len(terminations) - 1
        arrays = {"actions": tree.unflatten_as(self.action_spec, actions), "rewards": after[1]}
        arrays |= {"terminations": terminations, "truncations": is_last & ~terminations}
        for prefix, step in (("", before), ("next_", after)):
            features, mask = specs.split_mask(tree.unflatten_as(self.observation_spec, step[3:]))
            arrays |= {f"{prefix}observations": features} | ({} if mask is None else {f"{prefix}action_masks": mask})
        return arrays

    def _ranges(self) -> dict[str, Any]:
        """A log may not hold every value of a category."""
        parts = {"observations": specs.split_mask(self.observation_spec)[0], "actions": self.action_spec}
        return {
            RANGES + key(path[0], path[1:]): np.array(np.broadcast_arrays(spec.minimum, spec.maximum), np.int64)
            for path, spec in tree.flatten_with_path(parts)
            if specs.kind_of(spec) is specs.Kind.CATEGORICAL or (path[0] == "actions" and spec.dtype.is_integer)
        }

    def _table(self, arrays: dict[str, Any]) -> pd.DataFrame:
        names = {"actions": "action", "rewards": "reward", "terminations": "terminated", "truncations": "truncated"}
        columns = {names[name]: flat_rows(arrays[name])[:, 0] for name in names}
        for name in (name for name in arrays if name not in names):
            first = int(tree.flatten(self.action_spec)[0].minimum) if name.endswith("masks") else 0
            columns |= {f"{name[:-1]}_{index}": column for index, column in enumerate(flat_rows(arrays[name]).T, first)}
        return pd.DataFrame(columns)


def _is_recording(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as zipped:
        return f"{_RECORDED}.npy" in zipped.namelist()
