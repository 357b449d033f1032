"""What an export says of itself, as JSON: its format version, and how its inputs and outputs form nests."""

import collections
import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf
from tf_agents.specs import BoundedTensorSpec

from tfq_policies.core.specs import Nest
from tfq_policies.errors import RunFolderError

FORMAT_VERSION = 1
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
        try:
            fields = json.loads((folder / FILE).read_text(encoding="utf-8"))
            version = fields.pop("format_version")
            if version != FORMAT_VERSION:
                raise RunFolderError(
                    f"The export in {folder} has format version {version}, but this release of tfq_policies "
                    f"reads version {FORMAT_VERSION}."
                )
            return cls(**{name: _decode(value) if name.endswith("_spec") else value for name, value in fields.items()})
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise RunFolderError(f"{folder / FILE} is damaged: {error}") from error


def _encode(spec: Nest) -> dict[str, Any]:
    if isinstance(spec, Mapping):
        return {"dict": [[key, _encode(part)] for key, part in spec.items()]}  # Pairs, since a key may be a number.
    if hasattr(spec, "_fields"):
        return {"tuple": [*map(_encode, spec)], "type": spec.__class__.__name__, "fields": spec._fields}
    if isinstance(spec, tuple | list):
        return {"tuple" if isinstance(spec, tuple) else "list": [*map(_encode, spec)]}
    bounds = {bound: getattr(spec, bound).tolist() for bound in ("minimum", "maximum") if hasattr(spec, bound)}
    return {"shape": spec.shape.as_list(), "dtype": spec.dtype.name, "name": spec.name, **bounds}


def _decode(node: dict[str, Any]) -> Nest:
    if "dict" in node:
        return {key: _decode(part) for key, part in node["dict"]}
    if "list" in node:
        return [*map(_decode, node["list"])]
    if "tuple" in node:
        parts = tuple(map(_decode, node["tuple"]))
        return collections.namedtuple(node["type"], node["fields"])(*parts) if "fields" in node else parts
    return (BoundedTensorSpec if "minimum" in node else tf.TensorSpec)(**node)
