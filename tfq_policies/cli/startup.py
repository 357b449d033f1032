"""What a command does before its work."""

import gc
import importlib
import os
import sys
from collections.abc import Callable


def import_libraries() -> None:
    """Imports TF-Agents as quickly as it can be done, and runs no TensorFlow operation."""
    # The libraries make a million objects that live for ever, and collections would visit them again and again.
    gc.disable()
    try:
        importlib.import_module("tf_agents")
    finally:
        gc.freeze()
        gc.enable()


def load_libraries(first: Callable[[], None] | None = None) -> None:
    """Imports TF-Agents, and calls `first` before TensorFlow's first operation."""
    import_libraries()
    if first:
        first()


def allow_local_modules() -> None:
    """Lets `module:name` find a module in the current directory, as it does under `python -m`."""
    sys.path.insert(0, os.getcwd())
