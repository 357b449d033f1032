"""Files and folders that appear whole or not at all, even if the process is killed or the power fails."""

import contextlib
import ctypes
import errno
import fcntl
import glob
import os
import shutil
import sys
import uuid
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from tfq_policies.errors import RunFolderError

_CURRENT_FOLDER = -100  # Linux's AT_FDCWD.
_EXCHANGE = 2  # Linux's RENAME_EXCHANGE, and macOS's RENAME_SWAP.
_NEW, _OLD = "new", "old"


def local_path(path: str | os.PathLike[str]) -> Path:
    """Returns `path` with `~` expanded, and absolute, so that it means the same after a change of directory."""
    if "://" in str(path):
        raise RunFolderError(f"{path} is not a local path. Only local files can be replaced in one step.")
    return Path(os.path.expanduser(path)).absolute()


def check_not_in_use(folder: Path) -> None:
    """Refuses to replace a folder that this process is working in."""
    if Path.cwd().is_relative_to(folder.resolve()):
        raise RunFolderError(f"{folder} would be replaced as a whole, but holds the working directory. Name a new one.")


def is_free_or(path: Path, is_of_kind: Callable[[bytes], bool]) -> bool:
    """Says whether `path` is absent, an empty file, or a file whose first bytes are of the kind to be written."""
    try:
        with path.open("rb") as file:
            start = file.read(16)
    except OSError:
        return not os.path.exists(path)
    return not start or is_of_kind(start)


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields a free path to write a file or folder at, which takes the place of `path` if the block succeeds.

    Whatever is at `path` stays whole until then, and is then deleted: the caller decides that it may be.
    A link is followed. The leftovers of killed writers are cleared, and those of live ones are not.

    On a file system that cannot exchange two folders, such as NFS, `path` is absent between two renames.
    If the process dies just then, `recover` or the next `replacing` puts the old folder back.

    Raises:
        RunFolderError: The operating system refused, as on a full disk.
    """
    target = local_path(path).resolve()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with _workspace(target) as workspace:
            yield workspace / _NEW
            for written in (workspace / _NEW, *(workspace / _NEW).rglob("*")):
                if not written.is_symlink():
                    _flush(written)
            _move_into_place(workspace, target)
            _flush(target.parent)
    except OSError as error:
        raise RunFolderError(f"Cannot write {path}: {error.strerror or error}.") from error


def keep_others(old: Path, new: Path, own_files: Sequence[str]) -> None:
    """Copies all but `own_files`, which are patterns, from the folder `old` to the one that will replace it."""

    def own(folder: str, names: list[str]) -> list[str]:
        return [name for name in names if any(map(Path(folder, name).relative_to(old).full_match, own_files))]

    if old.is_dir():
        shutil.copytree(old, new, symlinks=True, ignore=own, dirs_exist_ok=True)


def recover(path: str | os.PathLike[str]) -> None:
    """Clears up after writers of `path` that were killed."""
    target = Path(path).resolve()
    for workspace in target.parent.glob(f".{glob.escape(target.name)}.{'[0-9a-f]' * 32}.partial"):
        with contextlib.suppress(BlockingIOError, FileNotFoundError), _locked(workspace):
            _clear(workspace, target)


@contextlib.contextmanager
def _workspace(target: Path) -> Iterator[Path]:
    """Yields a hidden folder beside `target`, locked for as long as this process needs it."""
    recover(target)
    workspace = target.with_name(f".{target.name}.{uuid.uuid4().hex}.partial")
    workspace.mkdir()
    with _locked(workspace):
        try:
            yield workspace
        finally:
            _clear(workspace, target)


def _clear(workspace: Path, target: Path) -> None:
    if (workspace / _OLD).exists() and not target.exists():
        (workspace / _OLD).rename(target)
    shutil.rmtree(workspace, ignore_errors=True)


def _move_into_place(workspace: Path, target: Path) -> None:
    new = workspace / _NEW
    if not (new.is_dir() and target.is_dir()):
        new.replace(target)
    elif not _exchange(new, target):
        target.rename(workspace / _OLD)
        new.rename(target)


def _exchange(first: Path, second: Path) -> bool:
    """Swaps two paths in one step, or returns False if the file system cannot."""
    libc = ctypes.CDLL(None, use_errno=True)
    if sys.platform == "darwin":
        status = libc.renamex_np(bytes(first), bytes(second), _EXCHANGE)
    elif hasattr(libc, "renameat2"):
        status = libc.renameat2(_CURRENT_FOLDER, bytes(first), _CURRENT_FOLDER, bytes(second), _EXCHANGE)
    else:
        return False
    code = ctypes.get_errno()
    if status and code not in (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EXDEV):
        raise OSError(code, os.strerror(code))
    return not status


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    with _opened(folder) as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield


def _flush(path: Path) -> None:
    with _opened(path) as descriptor:
        os.fsync(descriptor)
