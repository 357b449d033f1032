"""What an export says of itself, as JSON: its format version, and how its inputs and outputs form nests."""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf
from tf_agents.specs import BoundedTensorSpec, tensor_spec
from tf_agents.trajectories import TimeStep, time_step_spec

from tfq_policies.core.specs import Nest
from tfq_policies.errors import RunFolderError
from tfq_policies.export import interface
from tfq_policies.export.interface import FORMAT_VERSION, Interface

FILE = Path("assets.extra", "tfq_policies.json")  # TensorFlow keeps that folder for other libraries.


@dataclasses.dataclass
class Manifest:
    """The specs of one unbatched step, and the signature's name for each of their leaves, in `tf.nest` order."""

    observation_spec: Nest
    observation_names: list[str]
    action_spec: Nest
    action_names: list[str]
    state_spec: dict[str, tf.TensorSpec]
    is_stochastic: bool
    jit_compile: bool | None
    labels: dict[str, tuple[Any, ...]] = dataclasses.field(default_factory=dict)

    def to_json(self) -> str:
        fields = {name: _encode(value) if name.endswith("_spec") else value for name, value in vars(self).items()}
        return json.dumps({"format_version": FORMAT_VERSION, **fields})

    def write(self, folder: Path) -> None:
        (folder / FILE).parent.mkdir(exist_ok=True)
        (folder / FILE).write_text(self.to_json() + "\n", encoding="utf-8")

    @classmethod
    def read(cls, folder: Path) -> Manifest:
        """Returns the manifest of the export in `folder`, or raises `RunFolderError`."""
        if not (folder / FILE).is_file():
            raise RunFolderError(f"{folder} holds no exported policy: {FILE} is missing.")
        with interface.reading(folder / FILE):
            return cls.of(Interface((folder / FILE).read_bytes(), folder / FILE))

    @classmethod
    def of(cls, parsed: Interface) -> Manifest:
        fields = parsed.fields.items()
        return cls(**{name: interface.decode(node, _spec) if name.endswith("_spec") else node for name, node in fields})

    def array_specs(self) -> tuple[TimeStep, Nest]:
        """Returns the time step spec and the action spec, as a `PyPolicy` has them."""
        return tensor_spec.to_nest_array_spec((time_step_spec(self.observation_spec), self.action_spec))


def _encode(spec: Nest) -> dict[str, Any]:
    if isinstance(spec, Mapping):
        return {"dict": [[key, _encode(part)] for key, part in spec.items()]}  # Pairs, since a key may be a number.
    if hasattr(spec, "_fields"):
        return {"tuple": [*map(_encode, spec)], "type": spec.__class__.__name__, "fields": spec._fields}
    if isinstance(spec, tuple | list):
        return {"tuple" if isinstance(spec, tuple) else "list": [*map(_encode, spec)]}
    bounds = {bound: getattr(spec, bound).tolist() for bound in ("minimum", "maximum") if hasattr(spec, bound)}
    return {"shape": spec.shape.as_list(), "dtype": spec.dtype.name, "name": spec.name, **bounds}


def _spec(_: object, node: dict[str, Any]) -> tf.TensorSpec:
    return (BoundedTensorSpec if "minimum" in node else tf.TensorSpec)(**node)
