"""Prepares for TensorFlow and TF-Agents without importing them: Keras 2, no idle notices, advice if one is missing."""

import contextlib
import gc
import os
import sys
import warnings
from collections.abc import Iterator
from types import ModuleType

from tfq_policies.system import import_hooks, stderr

_INSTALL_TF_AGENTS = (
    "TF-Agents is not installed. Its pins cannot be met on this Python, so install it without them:\n"
    "    pip install --no-deps tf-agents==0.19.0\n"
    "In a uv project, see docs/install.md."
)
_DEPRECATIONS = (
    "distutils Version classes are deprecated",  # TF-Agents and TensorFlow Probability
    ".*unexpected keyword argument '___pyct_anno'",  # AutoGraph
)
# TensorFlow's libraries write these as they load, before they have read TF_CPP_MIN_LOG_LEVEL.
_NOTICES = rb"WARNING: All log messages before absl|I0000 "


def prepare() -> None:
    """Takes effect on the imports that follow, the user's own among them."""
    _require_keras_2()
    import_hooks.explain_absence("tf_agents", _INSTALL_TF_AGENTS)
    import_hooks.around("gym_notices.notices", _without_notices)
    for message in _DEPRECATIONS:
        warnings.filterwarnings("ignore", message, DeprecationWarning)
    # A machine without a GPU is logged as an error. A true failure also raises, so nothing is lost with the log.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    import_hooks.around("tensorflow", _quietly)
    import_hooks.around("tf_agents", _without_collections)


def _require_keras_2() -> None:
    """Points `tf.keras` at tf-keras, or raises if it is already Keras 3."""
    os.environ["TF_USE_LEGACY_KERAS"] = "1"
    tensorflow = sys.modules.get("tensorflow")
    if tensorflow is not None and not tensorflow.keras.Model.__module__.startswith("tf_keras"):
        raise ImportError(
            "tf.keras is already bound to Keras 3, but TF-Agents needs Keras 2. Import tfq_policies "
            "before anything uses tf.keras, or set TF_USE_LEGACY_KERAS=1 in the environment."
        )


@contextlib.contextmanager
def _quietly(module: ModuleType) -> Iterator[None]:
    with stderr.held_back(_NOTICES), _without_collections(module):
        yield


@contextlib.contextmanager
def _without_collections(_: ModuleType) -> Iterator[None]:
    """These libraries make a million objects as they load, and collections would visit them again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextlib.contextmanager
def _without_notices(module: ModuleType) -> Iterator[None]:
    """Gym asks to be replaced by Gymnasium, but it is TF-Agents that imports it."""
    yield
    module.notices.clear()
