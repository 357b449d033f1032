"""The folder of one run: what lies where, and who may write to it. This module does not import TensorFlow."""

import contextlib
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import filelock
import msgspec

from tfq_policies.errors import RunFolderError
from tfq_policies.runs import migrations, settings
from tfq_policies.runs.config import Config
from tfq_policies.system import atomic

FORMAT_VERSION = 2
SEED_PREFIX = "seed-"


class Score(msgspec.Struct):
    """The returns of the exported policy, which is from `steps`, on episodes that had no say in choosing it."""

    steps: int
    mean: float
    std: float
    episodes: int


class Run(msgspec.Struct):
    """What `run.json` holds. An environment that was given as an object has no id, and an unfinished run no score."""

    environment: str | None
    score: Score | None = None
    format_version: int = FORMAT_VERSION


@contextlib.contextmanager
def explained(doing: str, path: Path) -> Iterator[None]:
    """Reports the operating system's refusal, as on a full disk, as a `RunFolderError`."""
    try:
        yield
    except OSError as error:
        raise RunFolderError(f"Cannot {doing} {path}: {error.strerror or error}.") from error


def write_record(record: msgspec.Struct, path: Path) -> None:
    """Writes a JSON file that carries the format version."""
    fields = {**msgspec.to_builtins(record), "format_version": FORMAT_VERSION}
    path.write_text(json.dumps(fields, indent=2) + "\n", encoding="utf-8")


def read_record[Record](kind: type[Record], path: Path) -> Record:
    """Reads what `write_record` wrote. It raises `OSError` or `msgspec.DecodeError` if the file is damaged."""
    fields = msgspec.json.decode(path.read_bytes(), type=dict[str, Any])
    version = fields.get("format_version")
    if version is None:
        raise msgspec.DecodeError("it has no format_version")
    if version not in range(1, FORMAT_VERSION + 1):
        raise RunFolderError(
            f"{path} has format version {version}, but this release of tfq_policies reads up to {FORMAT_VERSION}."
        )
    return msgspec.convert(fields, kind)


class RunFolder:
    """The paths of a run. Nothing is created before `begin`."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = atomic.local_path(path)
        self.record = self.path / "run.json"
        self.config = self.path / "config.toml"
        self.metrics = self.path / "metrics.jsonl"
        self.tensorboard = self.path / "tensorboard"
        self.checkpoints = self.path / "checkpoints"
        self.policy = self.path / "policy"
        self.litert = self.path / "policy.tflite"
        self._lock_file = self.path / ".lock"
        self._lock: filelock.BaseFileLock | None = None

    def holds_run(self) -> bool:
        with explained("read", self.path):
            return self.record.is_file()

    def environment(self) -> str | None:
        """Returns the id of the run's environment, if it was given as one."""
        return self._read_record().environment

    def score(self) -> Score | None:
        """Returns the exported policy's score, if the run has finished and was evaluated."""
        return self._read_record().score

    def stored_config(self) -> Config:
        """Returns the run's settings. Those of an earlier format keep their meaning."""
        values = migrations.settings(settings.read(self.config), self._read_record().format_version)
        with settings.blaming(self.config):
            return Config(**values)

    def _read_record(self) -> Run:
        if not self.holds_run():
            raise RunFolderError(f"{self.path} holds no run: {self.record.name} is missing.")
        try:
            with explained("read", self.record):
                return read_record(Run, self.record)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise RunFolderError(f"{self.record} is damaged: {error}.") from error

    def check(self, resume: bool) -> None:
        """Refuses a folder that is in use, or in which training would replace anything but the run to resume."""
        if self.holds_run():
            if self._lock is None:
                self.lock()
                self.close()
            if not resume:
                raise RunFolderError(f"{self.path} already holds a run. Resume it (--resume), or choose a new folder.")
            return
        with explained("read", self.path):
            nearest = next(path for path in (self.path, *self.path.parents) if path.exists())
        if not nearest.is_dir():
            raise RunFolderError(f"{nearest} is a file, so it cannot hold a run.")
        if not os.access(nearest, os.W_OK):
            raise RunFolderError(f"Cannot write {self.path}: {nearest} is read-only.")
        for path in (self.record, self.config, self.metrics, self.tensorboard, self.checkpoints, self.policy):
            if os.path.lexists(path):
                raise RunFolderError(f"{path} exists and is not part of a run, so it is left. Choose a new folder.")

    def lock(self) -> None:
        """Keeps other processes from training here, until `close` or the death of this one."""
        if self._lock is not None:
            return
        lock = filelock.FileLock(self._lock_file, blocking=False)
        with explained("write", self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except filelock.Timeout:
                raise RunFolderError(f"{self.path} is in use: another process is training there.") from None
        self._lock = lock

    def begin(self, environment: str | None, config: Config) -> None:
        """Locks the folder, which it creates if need be, and stores the run's environment and settings."""
        # Another process may have begun a run here since this one looked.
        is_resumed = self._lock is not None
        self.lock()
        self.check(is_resumed)
        if is_resumed:
            config.save(self.config)  # The record must never claim a later format than the settings have.
        self.write_run(environment)
        config.save(self.config)

    def write_run(self, environment: str | None, score: Score | None = None) -> None:
        with atomic.replacing(self.record) as new:
            write_record(Run(environment, score), new)

    def close(self) -> None:
        if self._lock is not None:
            self._lock.release()
            self._lock = None


def find_export(path: str | os.PathLike[str]) -> Path:
    """Returns the export of the run in `path`, or `path` itself if that is an export or a file."""
    folder = RunFolder(path)
    if os.path.isfile(folder.path) or (not folder.holds_run() and (folder.path / "saved_model.pb").is_file()):
        return folder.path
    if not folder.policy.exists():
        atomic.recover(folder.policy)
    if folder.policy.is_dir():
        return folder.policy
    if folder.holds_run():
        raise RunFolderError(f"The run in {path} has exported no policy yet. It does so at each checkpoint.")
    raise RunFolderError(
        f"{path} holds no run and no exported policy." if folder.path.exists() else f"{path} does not exist."
    )


def run_of(path: str | os.PathLike[str]) -> RunFolder | None:
    """Returns the run in `path`, or the one whose export `path` is."""
    folder = RunFolder(path)
    if not folder.holds_run() and folder.path.resolve().name in (folder.policy.name, folder.litert.name):
        folder = RunFolder(folder.path.resolve().parent)
    return folder if folder.holds_run() else None


def with_seeds(paths: Iterable[Path]) -> list[Path]:
    """Returns `paths`, with each folder that `train --seeds` wrote replaced by its runs."""

    def runs_in(path: Path) -> list[Path]:
        seeds = [record.parent for record in path.glob(f"{SEED_PREFIX}*/run.json")]
        return [path] if RunFolder(path).holds_run() or not seeds else sorted(seeds, key=lambda s: (len(s.name), s))

    return [run for path in paths for run in runs_in(path.expanduser())]


def stored_environment(path: str | os.PathLike[str]) -> str:
    """Returns the id of the environment that the run or export in `path` was trained on, if it names no code."""
    folder = run_of(path)
    env_id = folder.environment() if folder else None
    if env_id is None:
        raise RunFolderError(f"{path} does not name its environment. Give it with --env, or env= in Python.")
    if ":" in env_id:
        raise RunFolderError(
            f"The run in {path} was trained on {env_id!r}, which imports the module {env_id.rpartition(':')[0]!r}. "
            f"If you trust it, ask for it with --env {env_id}, or env= in Python."
        )
    return env_id
