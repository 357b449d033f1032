"""What a command does before its work."""

import gc
import importlib
import os
import sys

# Keras imports these if it can, for its own `fit`, which no command calls. None in `sys.modules` says that it cannot.
_OPTIONAL_FOR_KERAS = ("pandas", "scipy")


def load_libraries() -> None:
    """Imports TF-Agents as quickly as it can be done, and runs no TensorFlow operation."""
    hidden = dict.fromkeys(name for name in _OPTIONAL_FOR_KERAS if name not in sys.modules)
    sys.modules.update(hidden)  # type: ignore[arg-type]
    try:
        importlib.import_module("tf_agents")
    finally:
        for name in hidden:
            del sys.modules[name]
    gc.freeze()  # What the libraries have made lives for ever.


def allow_local_modules() -> None:
    """Lets `module:name` find a module in the current directory, as it does under `python -m`."""
    sys.path.insert(0, os.getcwd())
