"""Keeps what XLA has compiled, so that a later run with the same settings need not compile it again.

TensorFlow can do that itself, but fails the computation if it cannot write an entry, or finds half of one. So it
gets a temporary folder of links, and its new entries are moved to the cache afterwards, if they can be.
"""

import atexit
import contextlib
import hashlib
import itertools
import os
import platform
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tensorflow as tf

from tfq_policies.errors import RunFolderError
from tfq_policies.system import atomic
from tfq_policies.xla import compilation, one_thread

_MOST_BYTES = 200e6
_ENTRIES = "xla_compile_cache__*.pb"


class CompileCache:
    """The entries in `folder` that were compiled under one `setup`, which TensorFlow finds in `links`."""

    def __init__(self, folder: Path, setup: str, links: Path) -> None:
        self._folder, self._own, self._links = folder, folder / hashlib.sha256(setup.encode()).hexdigest()[:16], links

    def offer(self) -> None:
        """Links to each entry. An entry is machine code, so none is taken from where another user may write."""
        with contextlib.suppress(OSError):
            status = self._own.stat()
            if status.st_uid == os.getuid() and not status.st_mode & 0o022:
                for entry in self._own.glob(_ENTRIES):
                    link = self._links / entry.name
                    link.unlink(missing_ok=True)
                    link.symlink_to(entry)

    def keep(self) -> None:
        """Moves the new entries to the cache, and deletes those that were read least lately if it is then too large."""
        for entry in [entry for entry in self._links.glob(_ENTRIES) if not entry.is_symlink()]:
            with contextlib.suppress(OSError, RunFolderError):
                self._own.mkdir(0o700, parents=True, exist_ok=True)
                with atomic.replacing(self._own / entry.name) as path:
                    shutil.copyfile(entry, path)
            entry.unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            entries = sorted(self._folder.glob(f"*/{_ENTRIES}"), key=lambda entry: -entry.stat().st_atime)
            totals = itertools.accumulate(entry.stat().st_size for entry in entries)
            for entry, total in zip(entries, totals, strict=True):
                if total > _MOST_BYTES:
                    entry.unlink()


_in_use: list[CompileCache] = []


def _setup() -> str:
    """Describes what the machine code depends on, beside the computation, which alone names an entry."""
    threads = (tf.config.threading.get_intra_op_parallelism_threads(), os.process_cpu_count())
    variables = sorted(pair for pair in os.environ.items() if pair[0].startswith(("TF_", "XLA_")))
    processor = (platform.node(), np.show_config("dicts")["SIMD Extensions"])
    return repr((tf.__git_version__, tf.__file__, processor, threads, variables))


@contextlib.contextmanager
def starting_tensorflow() -> Iterator[None]:
    """Starts TensorFlow with the cache. It must not have started before, but may be set up inside the block."""
    usual = os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "tfq_policies")
    folder = os.environ.get("TFQ_POLICIES_CACHE", usual)
    if not folder or "TF_XLA_FLAGS" in os.environ:
        yield
        return
    links = Path(tempfile.mkdtemp(prefix="tfq_policies-"))
    atexit.register(shutil.rmtree, links, ignore_errors=True)
    # The flag is read once. It must not stay, or a process that this one starts would use the folder too.
    os.environ["TF_XLA_FLAGS"] = f'--tf_xla_persistent_cache_directory="{links}"'
    try:
        yield
        if one_thread.can_be_set():
            compilation.start_xla()
    finally:
        os.environ.pop("TF_XLA_FLAGS", None)  # Runs in two threads may start together.
    if not compilation.has_gpu():  # Its model and driver would be part of the setup.
        _in_use.append(CompileCache(atomic.local_path(folder), _setup(), links))
        _in_use[0].offer()


def keep() -> None:
    """Stores what has been compiled so far, if this process uses the cache."""
    for cache in _in_use:
        cache.keep()
