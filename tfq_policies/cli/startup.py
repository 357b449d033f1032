"""Imports TensorFlow and TF-Agents without their log noise."""

import contextlib
import gc
import importlib
import os
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator

from tfq_policies.errors import TfqError


@contextlib.contextmanager
def held_back_stderr() -> Iterator[None]:
    """Discards what Python or C++ writes to standard error in the block, unless the block fails unexplained."""
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "0":
        yield
        return
    sys.stderr.flush()
    with tempfile.TemporaryFile() as held, open(os.dup(2), "wb") as original:
        os.dup2(held.fileno(), 2)
        try:
            yield
        except Exception as error:
            sys.stderr.flush()
            held.seek(0)
            original.write(b"" if isinstance(error, TfqError) else held.read())
            raise
        finally:
            sys.stderr.flush()
            os.dup2(original.fileno(), 2)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    # The libraries make a million objects that live for ever, and collections would visit them again and again.
    gc.disable()
    try:
        with held_back_stderr(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        gc.freeze()
        gc.enable()


def import_libraries() -> None:
    """Imports TF-Agents, and runs no TensorFlow operation."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    with _quietly():
        importlib.import_module("tf_agents")


def load_libraries(first: Callable[[], None] | None = None) -> None:
    """Sets off each notice that the libraries give once, where nobody sees it. Later errors show as usual.

    `first` is called before TensorFlow's first operation.
    """
    import_libraries()
    from tfq_policies.xla import compilation

    with _quietly():
        if first:
            first()
        compilation.start_xla()


def allow_local_modules() -> None:
    """Lets `module:name` find a module in the current directory, as it does under `python -m`."""
    sys.path.insert(0, os.getcwd())
