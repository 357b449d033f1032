"""Writes a policy as a SavedModel that loads with TensorFlow alone, and loads one."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf import message
from tf_agents.policies import tf_policy

from tfq_policies.errors import RunFolderError, SpecError, cause_of
from tfq_policies.export import destination, signature
from tfq_policies.export.manifest import Manifest
from tfq_policies.policies import conversion
from tfq_policies.system import atomic

_PYTHON_OPS = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}
_NO_GRADIENTS = tf.saved_model.SaveOptions(experimental_custom_gradients=False)


def export_policy(policy: tf_policy.TFPolicy, path: str | os.PathLike[str]) -> None:
    """Writes `policy`, ours or TF-Agents', to the folder `path`, whole or not at all.

    `serving_default` takes batches named `observation` and `action_mask`, and gives `action` and `q_values`.
    A stochastic policy also takes `seed`. A stateful one takes and gives `state_*`, and zeros start an episode.
    An earlier export in `path` is replaced, and any other files in its folder are kept.

    Raises:
        RunFolderError: `path` holds something other than an export, or cannot be written.
        SpecError: The policy needs Python to act.
    """
    if not isinstance(policy, tf_policy.TFPolicy):
        raise SpecError(f"export_policy needs a TFPolicy, such as `agent.policy`, but got a {type(policy).__name__}.")
    path = atomic.local_path(path)
    destination.check_folder(path)
    write(policy, path)


def write(policy: tf_policy.TFPolicy, path: Path) -> None:
    """Is `export_policy`, to a path that has been checked."""
    function, description = signature.trace(conversion.equivalent(policy))
    if operation_types(function) & _PYTHON_OPS:
        raise SpecError("The policy calls tf.py_function or tf.numpy_function, which no SavedModel can hold.")
    # Only what the function reads is saved: Keras layers would each be traced again, which takes seconds.
    root = tf.Module()
    root.weights = list(function.variables)
    if sum(captured.dtype == tf.resource for captured in function.captured_inputs) > len(root.weights):
        kinds = (tf.saved_model.experimental.TrackableResource, tf.saved_model.Asset)
        root.tables = [part for part in tf.train.TrackableView(policy).descendants() if isinstance(part, kinds)]
    # A run that starts from this export also needs those that only training reads, such as a normaliser's count.
    root.policy_variables = list(policy.variables())
    _save(root, function, description, path)


def copy_export(source: Path, path: Path, weights: Sequence[np.ndarray] | None = None) -> None:
    """Checks that the export in `source` loads, and copies it to `path`, perhaps with other `weights`."""
    with opened(source) as (_, model, description):
        if source.resolve() in path.resolve().parents:
            raise RunFolderError(f"Cannot copy the export in {source} into itself.")
        if weights is not None:
            destination.check_folder(path)
            for variable, value in zip(model.policy_variables, weights, strict=True):
                variable.assign(value)
            _save(model, model.signatures, description, path)
        elif source.resolve() != path.resolve():
            destination.check_folder(path)
            with destination.replacing(path) as folder:
                shutil.copytree(source, folder)


def _save(root: tf.Module, signatures: Any, description: Manifest, path: Path) -> None:
    with destination.replacing(path) as folder:
        try:
            tf.saved_model.save(root, str(folder), signatures, _NO_GRADIENTS)
        except tf.errors.OpError as error:
            raise RunFolderError(f"Cannot write {path}: {cause_of(error.message)}.") from error
        description.write(folder)


@contextlib.contextmanager
def opened(path: str | os.PathLike[str]) -> Iterator[tuple[str, tf.Module, Manifest]]:
    """Yields a path at which TensorFlow can read an export, the loaded model, and its manifest."""
    if not os.path.exists(path):
        atomic.recover(path)
    description = Manifest.read(Path(path))
    with tempfile.TemporaryDirectory() as scratch:
        # TensorFlow reads the path as a pattern, so it would miss a folder with brackets in its name.
        link = os.path.join(scratch, "policy")
        os.symlink(Path(path).resolve(), link)
        try:
            model = tf.saved_model.load(link)
        except (OSError, RuntimeError, ValueError, IndexError, message.DecodeError, tf.errors.OpError) as error:
            cause = str(error).replace(link, str(path)).strip().partition("\n")[0]
            raise RunFolderError(f"The export in {path} is damaged: {cause}") from error
        yield link, model, description


def operation_types(function: tf.types.experimental.ConcreteFunction) -> set[str]:
    """Returns the types of the operations in `function` and in all that it calls."""
    graph = function.graph.as_graph_def()
    bodies = [graph.node, *(called.node_def for called in graph.library.function)]
    return {node.op for body in bodies for node in body}
