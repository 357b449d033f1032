"""An export's inputs and outputs, read from its manifest. This module does not import TensorFlow."""

import collections
import contextlib
import json
import reprlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import tree

from tfq_policies.core import action_masks
from tfq_policies.errors import RunFolderError, SpecError

FORMAT_VERSION = 1
OBSERVATION, ACTION_MASK, SEED = "observation", "action_mask", "seed"


class Leaf(NamedTuple):
    """One input of the signature: its name, where it lies in its nest, and what it may hold."""

    name: str
    path: tuple[Any, ...]
    shape: tuple[int, ...]
    dtype: np.dtype
    bounds: tuple[np.ndarray, np.ndarray] | None
    """The range of a category. The network has no weights for a value outside it."""
    labels: tuple[str, ...] = ()

    def select(self, nest: Any) -> Any:
        try:
            for key in self.path:
                nest = nest[key]
        except LookupError, TypeError:
            raise SpecError(f"The policy needs the input {self.name}, which is missing.") from None
        return nest

    def read(self, nest: Any, outer: tuple[int, ...]) -> np.ndarray:
        """Returns this leaf of `nest` as an array `[*outer, *shape]` of its dtype, or says what is wrong with it."""
        given = self.array(nest)
        if given.shape != outer + self.shape:
            raise SpecError(f"{self.name} has shape {given.shape}, but the policy needs {outer + self.shape}.")
        if self.dtype.kind == "O":
            if self.labels and (unknown := set(map(_text, given.flat)) - set(self.labels)):
                raise SpecError(f"{self.name} holds {unknown.pop()!r}, but must be one of {reprlib.repr(self.labels)}.")
            return given
        if given.dtype.kind not in "biuf":
            raise SpecError(f"{self.name} must hold numbers, but is {reprlib.repr(given.tolist())}.")
        if self.dtype.kind == "b" and self.name.startswith(ACTION_MASK):
            return action_masks.flags(given)
        array = given
        if given.dtype != self.dtype:
            with np.errstate(all="ignore"):
                array = given.astype(self.dtype)
            if self.dtype.kind != "f" and (lost := given[array != given]).size:
                raise SpecError(f"{self.name} holds {lost[0]}, but the policy needs {self.dtype}.")
        if self.dtype.kind == "f" and not np.isfinite(array).all():
            raise SpecError(f"{self.name} holds a NaN or an infinite number.")
        if self.bounds and ((array < self.bounds[0]) | (array > self.bounds[1])).any():
            low, high = self.bounds
            raise SpecError(f"{self.name} is {reprlib.repr(array.tolist())}, outside {low} to {high}.")
        return array

    def array(self, nest: Any) -> np.ndarray:
        value = self.select(nest)
        try:
            return np.asarray(value, object if self.dtype.kind == "O" else None)
        except ValueError:
            raise SpecError(f"{self.name} has rows of different lengths.") from None


class Interface:
    """What the manifest `text` says that a policy takes and gives."""

    def __init__(self, text: str | bytes, source: object = "the export") -> None:
        with reading(source):
            self.fields = fields = json.loads(text)
            if (version := fields.pop("format_version")) != FORMAT_VERSION:
                raise RunFolderError(
                    f"{source} has format version {version}, but this release of tfq_policies "
                    f"reads version {FORMAT_VERSION}."
                )
            places = zip(fields["observation_names"], _leaves(fields["observation_spec"]), strict=True)
            self.labels = fields["labels"] = {key: tuple(names) for key, names in fields.get("labels", {}).items()}
            # A labelled policy has its mask beside its features, which are then one step down.
            depth = int(any(name.startswith(ACTION_MASK) for name in fields["observation_names"]))
            self.observations = [
                _leaf(name, path, node, self.labels.get("/".join(["observations", *map(str, path[depth:])]), ()))
                for name, (path, node) in places
            ]
            self.states = [_leaf(path[0], path, node) for path, node in _leaves(fields["state_spec"])]
            self.action_names, self.is_stochastic = fields["action_names"], fields["is_stochastic"]
            paths = (path for path, _ in _leaves(fields["action_spec"]))
            self._action_names = dict(zip(paths, self.action_names, strict=True))

    def standard_mask(self, mask: Any) -> Any:
        """Returns one step's mask in the signature's shapes, given a structured action's mask in another form."""
        leaves = [leaf._replace(path=leaf.path[1:]) for leaf in self.observations if leaf.path[:1] == (ACTION_MASK,)]
        with contextlib.suppress(SpecError):
            if all(leaf.array(mask).shape == leaf.shape for leaf in leaves):
                return mask
        mask = tree.traverse(_as_array, mask)
        counts = decode(self.fields["action_spec"], _value_counts)
        found = action_masks.locate(action_masks.numbered(mask), counts)
        if found.is_on_combinations or [leaf.path for leaf in leaves] != list(self._action_names):
            raise SpecError(f"The policy needs an action_mask of the shapes {[leaf.shape for leaf in leaves]}.")
        given = [action_masks.flags(part).ravel() for part in tree.flatten(mask) if part is not None]
        flags, rows = np.concatenate([*given, [False]]), {}  # The last is that of the padding.
        for leaf, positions, count in zip(leaves, found.leaves, tree.flatten(counts), strict=True):
            exists = action_masks.exists(count)
            padded = exists if positions is None else flags[positions]
            rows[leaf.path] = padded if padded.shape == leaf.shape else padded[exists]
        return decode(self.fields["action_spec"], lambda path, _: rows[path])

    def action(self, outputs: Mapping[str, Any]) -> Any:
        """Returns the action among the signature's outputs, nested as its spec is."""
        return decode(self.fields["action_spec"], lambda path, _: _text(outputs[self._action_names[path]]))


def _text(value: Any) -> Any:
    """Returns TensorFlow's bytes, alone or in an array, as text, and anything else as it is."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "OS":
        return np.frompyfunc(_text, 1, 1)(value)
    return value.decode() if isinstance(value, bytes) else value


@contextlib.contextmanager
def reading(source: object) -> Iterator[None]:
    """Reports a manifest that cannot be understood as damage to `source`."""
    try:
        yield
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise RunFolderError(f"{source} is damaged: {error}") from error


def decode(node: dict[str, Any], make_leaf: Any, path: tuple[Any, ...] = ()) -> Any:
    """Returns the nest that a node of the manifest stands for, with `make_leaf(path, node)` at each leaf."""
    if "dict" in node:
        return {key: decode(part, make_leaf, (*path, key)) for key, part in node["dict"]}
    if "shape" in node:
        return make_leaf(path, node)
    kind = "list" if "list" in node else "tuple"
    parts = [decode(part, make_leaf, (*path, index)) for index, part in enumerate(node[kind])]
    if "fields" in node:
        return collections.namedtuple(node["type"], node["fields"])(*parts)
    return parts if kind == "list" else tuple(parts)


def _leaves(node: dict[str, Any]) -> list[tuple[tuple[Any, ...], dict[str, Any]]]:
    """Returns the path and node of each leaf, in `tf.nest` order."""
    found: dict[tuple[Any, ...], dict[str, Any]] = {}
    decode(node, found.__setitem__)
    return sorted(found.items())


def _as_array(part: Any) -> np.ndarray | None:
    """Returns a row of numbers as an array, and None for anything that holds several."""
    return np.asarray(part) if isinstance(part, list | tuple) and part and np.isscalar(part[0]) else None


def _value_counts(_: object, node: dict[str, Any]) -> np.ndarray:
    if "minimum" not in node:
        raise SpecError("The action_mask does not have the policy's shape.")
    return np.broadcast_to(np.subtract(node["maximum"], node["minimum"]).astype(int) + 1, node["shape"])


def _leaf(name: str, path: tuple[Any, ...], node: dict[str, Any], labels: tuple[str, ...] = ()) -> Leaf:
    dtype = np.dtype({"string": object, "bfloat16": np.float32}.get(node["dtype"], node["dtype"]))
    is_category = "minimum" in node and (node["name"] or "").endswith("/categorical")
    bounds = (np.array(node["minimum"]), np.array(node["maximum"])) if is_category else None
    return Leaf(name, path, tuple(node["shape"]), dtype, bounds, labels if dtype.kind == "O" else ())
