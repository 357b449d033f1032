"""Loads an export for serving. This module imports TensorFlow only to load a SavedModel."""

import os
from typing import Any

from tfq_policies.system import atomic


def load_policy(path: str | os.PathLike[str]) -> Any:
    """Opens an exported folder or a LiteRT file, and imports no code that it names. A file needs no TensorFlow.

    The policy has `act(observation, action_mask)`, and the `action` and `get_initial_state` of a `PyPolicy`.
    It checks its inputs, and threads may share it.

    Raises:
        RunFolderError: The export is missing, damaged or of an unknown format version.
    """
    path = atomic.local_path(path)
    if os.path.isfile(path) or (path.suffix == ".tflite" and not os.path.isdir(path)):
        from tfq_policies.export.litert import LiteRtPolicy

        return LiteRtPolicy(path)
    from tfq_policies.export.saved_policy import SavedPolicy

    return SavedPolicy(path)
