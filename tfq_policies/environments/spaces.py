"""Gymnasium spaces as TF-Agents specs, and their values as flat lists of leaves."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tree
from gymnasium import spaces
from tf_agents.specs import array_spec, tensor_spec

from tfq_policies.core import specs
from tfq_policies.core.specs import Kind, Nest
from tfq_policies.errors import SpecError

Path = tuple[Hashable, ...]
"""The keys and indices that lead to a leaf of a nest."""


def map_leaves(function: Callable[[Path, Any], Any], space: spaces.Space, path: Path = ()) -> Nest:
    """Returns `function(path, leaf space)` for each leaf, in dicts and tuples like the space's own."""
    if isinstance(space, spaces.Dict):
        return {key: map_leaves(function, part, (*path, key)) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map_leaves(function, part, (*path, index)) for index, part in enumerate(space))
    return function(path, space)


def leaves(space: spaces.Space) -> list[tuple[Path, Any]]:
    """Returns the path and the space of each leaf, in `tf.nest` order."""
    return [leaf() for leaf in tf.nest.flatten(map_leaves(lambda *pair: lambda: pair, space))]


def select(value: Any, path: Path) -> Any:
    """Returns the part of `value` at `path`."""
    for key in path:
        # The path through a named tuple holds field names.
        value = getattr(value, key) if isinstance(value, tuple) and isinstance(key, str) else value[key]
    return value


def path_name(root: str, path: Path) -> str:
    """Returns a name such as `observation/position`."""
    return "/".join([root, *map(str, path)])


def leaf_spec(shape: Sequence[int], dtype: Any, bounds: tuple[Any, Any] | None, name: str) -> tf.TensorSpec:
    """Returns a tensor spec in which any float is float32, and bounds that all agree are scalars."""
    dtype = np.dtype(np.float32 if np.issubdtype(dtype, np.floating) else dtype)
    if bounds is None or dtype == np.bool_:
        return tf.TensorSpec(shape, dtype, name)
    if dtype == np.float32:
        limit = float(np.finfo(dtype).max)
        low, high = (np.clip(np.asarray(bound, np.float64), -limit, limit) for bound in bounds)
    else:
        low, high = map(np.asarray, bounds)
    low, high = (bound.flat[0] if np.unique(bound).size == 1 else bound for bound in (low, high))
    # Stock networks are built on a sample of the spec, and the sampler of integers is particular about bounds.
    if np.ndim(high):
        low = np.broadcast_to(low, np.shape(high))
    if dtype == np.uint8 and len(shape) and np.all(high == 255):
        # Under NumPy 2, it overflows on a scalar 255.
        high = np.array([255])
    return tensor_spec.from_spec(array_spec.BoundedArraySpec(shape, dtype, low, high, name))


def is_image(shape: Sequence[int], dtype: Any, bounds: tuple[Any, Any] | None) -> bool:
    """Says whether a leaf is uint8 from 0 to 255, of rank 2 or 3."""
    low, high = bounds or (0, 255)
    return bool(dtype == np.uint8 and len(shape) in (2, 3) and np.all(low == 0) and np.all(high == 255))


def _spec_bounds(spec: tf.TensorSpec) -> tuple[Any, Any] | None:
    return (spec.minimum, spec.maximum) if hasattr(spec, "minimum") else None


def renamed(spec: tf.TensorSpec, name: str) -> tf.TensorSpec:
    """Returns `spec` under another name, as float32 if it is any float."""
    return leaf_spec(tuple(spec.shape), spec.dtype.as_numpy_dtype, _spec_bounds(spec), name)


def with_kinds(feature_spec: Nest) -> Nest:
    """Gives each tensor spec that names no `Kind` the likely one. A bounded integer scalar is a category."""

    def convert(path: Path, spec: tf.TensorSpec) -> tf.TensorSpec:
        bounds = _spec_bounds(spec)
        is_scalar_integer = spec.dtype.is_integer and not spec.shape.rank
        if is_scalar_integer and bounds and int(bounds[1]) - int(bounds[0]) < specs.MOST_GUESSED_CATEGORIES:
            guess = Kind.CATEGORICAL
        else:
            guess = Kind.PIXELS if is_image(spec.shape, spec.dtype.as_numpy_dtype, bounds) else Kind.NUMERIC
        return renamed(spec, (specs.kind_of(spec) or guess).label(path_name(specs.OBSERVATION, path)))

    return tree.map_structure_with_path(convert, feature_spec)


def _bounds(space: spaces.Space, name: str) -> tuple[Any, Any]:
    if isinstance(space, spaces.Box):
        return space.low, space.high
    if isinstance(space, spaces.Discrete):
        return space.start, space.start + (space.n - 1)
    if isinstance(space, spaces.MultiDiscrete):
        return space.start, space.start + (space.nvec - 1)
    if isinstance(space, spaces.MultiBinary):
        return 0, 1
    raise SpecError(
        f"The space of {name!r} is {type(space).__name__}, which is not supported. "
        "Use Box, Discrete, MultiDiscrete, MultiBinary, or a Dict or Tuple of them. The setting "
        "drop_observation_keys leaves an entry of a Dict out."
    )


def is_text(space: spaces.Space) -> bool:
    """Says whether a space holds strings, as `Text` and MiniGrid's missions do."""
    return space.dtype is not None and space.dtype.kind == "U"


def observation_spec(space: spaces.Space) -> Nest:
    """Returns the tensor specs of an observation space, each named with its `Kind`."""

    def convert(path: Path, leaf: Any) -> tf.TensorSpec:
        name = path_name(specs.OBSERVATION, path)
        bounds = _bounds(leaf, name)
        if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
            kind = Kind.CATEGORICAL
        else:
            kind = Kind.PIXELS if is_image(leaf.shape, leaf.dtype, bounds) else Kind.NUMERIC
        return leaf_spec(leaf.shape, leaf.dtype, bounds, kind.label(name))

    return map_leaves(convert, space)


def action_spec(space: spaces.Space) -> Nest:
    """Returns the bounded tensor specs of an action space."""

    def convert(path: Path, leaf: Any) -> tf.TensorSpec:
        name = path_name("action", path)
        bounds = _bounds(leaf, name)
        return leaf_spec(leaf.shape, leaf.dtype, bounds, name)

    return map_leaves(convert, space)


def action_builder(space: spaces.Space) -> Callable[[Sequence[np.ndarray], Any], Any]:
    """Returns `build(leaves, environments)`: the action in `space`'s own form, for one row or a slice of them."""
    positions = {path: position for position, (path, _) in enumerate(leaves(space))}

    def builder(part: Any, path: Path) -> Callable[[Sequence[np.ndarray], Any], Any]:
        if isinstance(part, spaces.Dict):
            named = {key: builder(child, (*path, key)) for key, child in part.items()}
            return lambda actions, rows: {key: build(actions, rows) for key, build in named.items()}
        if isinstance(part, spaces.Tuple):
            ordered = [builder(child, (*path, index)) for index, child in enumerate(part)]
            return lambda actions, rows: tuple(build(actions, rows) for build in ordered)
        position, dtype = positions[path], part.dtype
        if isinstance(part, spaces.Discrete):
            return lambda actions, rows: (
                actions[position].item(rows) if type(rows) is int else actions[position][rows].astype(dtype)
            )
        if dtype == np.float64:
            # A bound rounded to float32 can lie just outside the space.
            return lambda actions, rows: np.clip(np.array(actions[position][rows], dtype), part.low, part.high)
        return lambda actions, rows: np.array(actions[position][rows], dtype)

    return builder(space, ())
