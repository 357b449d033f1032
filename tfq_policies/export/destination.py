"""Where an export may be written, and what stays when it replaces another."""

import contextlib
import glob
import os
from collections.abc import Iterator
from pathlib import Path

from tfq_policies.errors import RunFolderError
from tfq_policies.export import litert, manifest
from tfq_policies.system import atomic

_OWN_FILES = ("saved_model.pb", "fingerprint.pb", "variables/variables.*", str(manifest.FILE))
_RUN_RECORD = "run.json"


def check_folder(path: Path) -> None:
    """Refuses anything but a free path or an earlier export."""
    target = path.resolve()
    if target.name == "policy" and (target.parent / _RUN_RECORD).is_file():
        raise RunFolderError(f"{path} is the policy of the run in {target.parent}. Choose a new path.")
    if not os.path.exists(path):
        return
    atomic.check_not_in_use(path)
    if not (path / manifest.FILE).is_file() and not (path.is_dir() and not any(path.iterdir())):
        raise RunFolderError(f"{path} exists and is not an exported policy, so it is left as it is. Choose a new path.")
    if (record := next(path.rglob(_RUN_RECORD), None)) and record.with_name("config.toml").exists():
        raise RunFolderError(f"{path} holds the run {record.parent}, so it is left as it is. Choose a new path.")


def check_file(path: Path) -> None:
    """Refuses anything but a free path, an empty file or a LiteRT file."""
    if not atomic.is_free_or(path, litert.is_litert):
        raise RunFolderError(f"{path} exists and is not a LiteRT file, so it is left as it is. Choose a new path.")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a free path for an export that takes the place of `path`. The files that a user has added stay."""
    with atomic.replacing(path) as new:
        yield new
        assets = [glob.escape(str(file.relative_to(new))) for file in new.glob("assets/*")]
        atomic.keep_others(path, new, [*_OWN_FILES, *assets])
