"""Rows of metrics, and the JSON Lines file that holds them. This module does not import TensorFlow."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from tfq_policies.errors import RunFolderError
from tfq_policies.runs.run_folder import explained

# JSON has no NaN, so one comes back from the file as None.
Figures = dict[str, float | None]


class Report(msgspec.Struct, frozen=True, omit_defaults=True):  # type: ignore[call-arg]
    """One row of metrics. `steps`, `updates` and `seconds` are totals; the rest concern the time since the last row.

    Attributes:
        steps_per_second: The speed of training alone. It is None if the run was resumed just before this row.
        episode_return: The mean return of the `episodes` that ended in training. Its key in the file is `return`.
        eval_return: The greedy policy's mean return, if it was evaluated at this step.
        eval_cut_short: How many of its episodes were stopped for their length.
        q_value: The mean greedy value at the start of those episodes, whose `discounted_return` it should foretell.
        td_error: The mean absolute TD error of the updates.
        info: The mean of each numeric entry of the environment's `info`.
        figures: Whatever else this kind of training measures. `eval_figures` is the same for an evaluation.
    """

    steps: int
    updates: int
    seconds: float
    steps_per_second: float | None
    episodes: int
    episode_return: float | None = msgspec.field(name="return")
    episode_length: float | None
    loss: float | None
    eval_return: float | None = None
    eval_std: float | None = None
    eval_cut_short: int = 0
    eval_figures: Figures | None = None
    q_value: float | None = None
    discounted_return: float | None = None
    td_error: float | None = None
    gradient_norm: float | None = None
    epsilon: float | None = None
    temperature: float | None = None
    learning_rate: float | None = None
    action_shares: dict[str, float] | None = None
    info: Figures | None = None
    figures: Figures | None = None


def flattened(report: Report) -> dict[str, float]:
    """Returns the numbers of a row by their keys in the file, with those of a table as `table/key`."""
    numbers: dict[str, Any] = {}
    for key, value in msgspec.to_builtins(report).items():
        numbers |= {f"{key}/{name}": part for name, part in value.items()} if isinstance(value, dict) else {key: value}
    return {key: number for key, number in numbers.items() if number is not None}


def _rows(path: Path) -> Iterator[tuple[bytes, Report]]:
    decoder = msgspec.json.Decoder(Report)
    with explained("read", path), path.open("rb") as file:
        for number, line in enumerate(file, start=1):
            if not line.endswith(b"\n"):
                return  # It is being written, or its writer was killed.
            try:
                yield line, decoder.decode(line)
            except (msgspec.DecodeError, UnicodeDecodeError) as error:
                raise RunFolderError(f"Line {number} of {path} is damaged: {error}. Mend it or delete it.") from error


def read_metrics(path: Path) -> list[Report]:
    """Returns the whole rows of a metrics file."""
    return [report for _, report in _rows(path)]


class MetricsFile:
    """Appends rows to a file, after dropping those beyond `steps`, which a resumed run is about to write again.

    Attributes:
        kept: The rows that the file began with.
    """

    def __init__(self, path: Path, steps: int = 0) -> None:
        self._path = path
        self.kept: list[Report] = []
        size = 0
        for line, report in _rows(path) if steps and path.exists() else ():
            if report.steps <= steps:
                self.kept.append(report)
                size += len(line)
            if report.steps >= steps:
                break  # After a power cut, what follows may be anything.
        with explained("write", path), path.open("ab") as file:
            file.truncate(size)

    def add(self, report: Report) -> None:
        with explained("write", self._path), self._path.open("ab") as file:
            file.write(msgspec.json.encode(report) + b"\n")

    def flush(self) -> None:
        """Waits until the rows are on the disk, so that no checkpoint is ahead of them."""
        with explained("write", self._path), self._path.open("ab") as file:
            os.fsync(file.fileno())
