"""Plays a LiteRT file. This module does not import TensorFlow."""

import functools
import struct
import threading
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfq_policies.errors import RunFolderError, TfqError
from tfq_policies.export.interface import Interface, reading
from tfq_policies.export.serving import ServedPolicy

FILE_IDENTIFIER = b"TFL3"
METADATA_NAME = "tfq_policies"
_FIRST = 0


class PolicyStep(NamedTuple):
    """Has the fields of TF-Agents' `PolicyStep`."""

    action: Any
    state: Any = ()
    info: Any = ()


def is_litert(contents: bytes) -> bool:
    """Says whether a file that begins with `contents` is a LiteRT model."""
    return contents[4:8] == FILE_IDENTIFIER


class LiteRtPolicy(ServedPolicy):
    """A converted export, with the methods of a `PyPolicy`."""

    def __init__(self, path: Path) -> None:
        try:
            from ai_edge_litert import interpreter, schema_py_generated
        except ImportError as error:
            raise TfqError(f"To play {path}, run `pip install ai-edge-litert`.") from error
        try:
            contents = path.read_bytes()
        except OSError as error:
            raise RunFolderError(f"Cannot read {path}: {error.strerror}.") from error
        if not is_litert(contents):
            raise RunFolderError(f"{path} is neither an exported folder nor a LiteRT file.")
        with reading(path):
            try:
                self._runner = interpreter.Interpreter(model_content=contents).get_signature_runner()
                model = schema_py_generated.Model.GetRootAs(contents)
                entries = {entry.Name(): entry.Buffer() for entry in map(model.Metadata, range(model.MetadataLength()))}
            except (RuntimeError, struct.error) as error:
                raise ValueError(error) from error
            if METADATA_NAME.encode() not in entries:
                raise RunFolderError(f"{path} is a LiteRT file, but tfq_policies did not write it.")
            self.interface = Interface(model.Buffers(entries[METADATA_NAME.encode()]).DataAsNumpy().tobytes(), path)
        self._dtypes = {name: details["dtype"] for name, details in self._runner.get_input_details().items()}
        self._lock = threading.Lock()  # An interpreter has one set of buffers.

    def _run(self, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        inputs = {name: inputs[name].astype(dtype, copy=False) for name, dtype in self._dtypes.items()}
        with self._lock:
            return self._runner(**inputs)

    def get_initial_state(self, batch_size: int | None = None) -> Any:
        """Returns the state that starts an episode."""
        return self._zero_state(() if batch_size is None else (batch_size,))

    def action(self, time_step: Any, policy_state: Any = (), seed: Any = None) -> PolicyStep:
        """Acts on anything that has the `step_type` and `observation` of a `TimeStep`."""
        outer, state = np.shape(time_step.step_type), {}
        for leaf in self.interface.states if policy_state else ():
            # Stock drivers pair a single time step with a batch of one state.
            value = leaf.array(policy_state).reshape(outer + leaf.shape)
            goes_on = np.reshape(np.not_equal(time_step.step_type, _FIRST), outer + (1,) * len(leaf.shape))
            state[leaf.name] = np.where(goes_on, value, np.zeros_like(value))
        decision = self._decide_rows(time_step.observation, outer, state)
        return PolicyStep(decision.action, decision.state)

    @property
    def time_step_spec(self) -> Any:
        """Like `action_spec`, it is made of TF-Agents' specs, so it imports TensorFlow."""
        return self._specs[0]

    @property
    def action_spec(self) -> Any:
        return self._specs[1]

    @functools.cached_property
    def _specs(self) -> Any:
        from tfq_policies.export.manifest import Manifest

        return Manifest.of(self.interface).array_specs()
