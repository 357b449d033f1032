"""Writes a policy as a SavedModel that loads with TensorFlow alone, and plays one back."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

import tensorflow as tf
from google.protobuf import message
from tf_agents.policies import tf_policy
from tf_agents.trajectories import PolicyStep, TimeStep, time_step_spec

from tfq_policies.core.specs import Nest
from tfq_policies.errors import RunFolderError, SpecError, cause_of
from tfq_policies.export import manifest, signature
from tfq_policies.export.manifest import Manifest
from tfq_policies.policies import conversion
from tfq_policies.policies.base import ValuePolicy
from tfq_policies.policies.compiled import CompiledPolicy
from tfq_policies.system import atomic

_PYTHON_OPS = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}
_NO_GRADIENTS = tf.saved_model.SaveOptions(experimental_custom_gradients=False)


def export_policy(policy: tf_policy.TFPolicy, path: str | os.PathLike[str]) -> None:
    """Writes `policy`, ours or TF-Agents', to the folder `path`, whole or not at all.

    `serving_default` takes batches named `observation` and `action_mask`, and gives `action` and `q_values`.
    A stochastic policy also takes `seed`. A stateful one takes and gives `state_*`, and zeros start an episode.

    Raises:
        RunFolderError: `path` holds something other than an export, or cannot be written.
        SpecError: The policy needs Python to act.
    """
    if not isinstance(policy, tf_policy.TFPolicy):
        raise SpecError(f"export_policy needs a TFPolicy, such as `agent.policy`, but got a {type(policy).__name__}.")
    _check_replaceable(path)
    function, description = signature.trace(conversion.equivalent(policy))
    if operation_types(function) & _PYTHON_OPS:
        raise SpecError("The policy calls tf.py_function or tf.numpy_function, which no SavedModel can hold.")
    # Only what the function reads is saved: Keras layers would each be traced again, which takes seconds.
    root = tf.Module()
    root.weights = list(function.variables)
    if sum(captured.dtype == tf.resource for captured in function.captured_inputs) > len(root.weights):
        kinds = (tf.saved_model.experimental.TrackableResource, tf.saved_model.Asset)
        root.tables = [part for part in tf.train.TrackableView(policy).descendants() if isinstance(part, kinds)]
    with atomic.replacing(path) as folder:
        try:
            tf.saved_model.save(root, str(folder), function, _NO_GRADIENTS)
        except tf.errors.OpError as error:
            raise RunFolderError(f"Cannot write {path}: {cause_of(error.message)}.") from error
        description.write(folder)


def copy_export(source: str | os.PathLike[str], path: str | os.PathLike[str]) -> None:
    """Checks that the export in `source` loads, and copies it to `path`, whole or not at all."""
    with opened(source):
        if Path(source).resolve() in Path(path).resolve().parents:
            raise RunFolderError(f"Cannot copy the export in {source} into itself.")
        if Path(source).resolve() != Path(path).resolve():
            _check_replaceable(path)
            with atomic.replacing(path) as folder:
                shutil.copytree(source, folder)


def load_policy(path: str | os.PathLike[str]) -> CompiledPolicy:
    """Returns the export in the folder `path` as a `PyPolicy`. It imports no code that the folder names.

    Raises:
        RunFolderError: The export is missing, damaged or of an unknown format version.
    """
    with opened(path) as (_, model, description):
        return CompiledPolicy(_ExportedPolicy(model, description))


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


def _check_replaceable(path: str | os.PathLike[str]) -> None:
    if "://" in str(path):
        raise RunFolderError(f"Cannot export to {path}: only a local folder can be replaced in one step.")
    folder = Path(path)
    is_free = not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))
    if not is_free and not (folder / manifest.FILE).is_file():
        raise RunFolderError(f"{path} exists and is not an exported policy, so it is left as it is. Choose a new path.")


class _ExportedPolicy(ValuePolicy):
    """Calls the signature of a loaded export."""

    def __init__(self, model: tf.Module, description: Manifest) -> None:
        super().__init__(
            time_step_spec(description.observation_spec),
            description.action_spec,
            description.state_spec or (),
            clip=False,
            jit_compile=description.jit_compile,
        )
        self.is_stochastic = description.is_stochastic
        self._model = model
        self._description = description

    def _evaluate(self, time_step: TimeStep, policy_state: Nest, seed: tf.Tensor | None) -> NoReturn:
        raise SpecError("An exported policy gives actions, but no distribution.")

    def _decide(
        self, time_step: TimeStep, policy_state: Nest, rate: None, seed: tf.Tensor | None
    ) -> tuple[PolicyStep, Any]:
        description = self._description
        given = dict(zip(description.observation_names, tf.nest.flatten(time_step.observation), strict=True))
        given.update(policy_state, **{signature.SEED: seed})
        inputs = {name: tf.cast(given[name], spec.dtype) for name, spec in signature.input_specs(description).items()}
        outputs = self._model.signatures["serving_default"](**inputs)
        action = tf.nest.pack_sequence_as(description.action_spec, [outputs[name] for name in description.action_names])
        return PolicyStep(action, {name: outputs[name] for name in description.state_spec} or ()), None
