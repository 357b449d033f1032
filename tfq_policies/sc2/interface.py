"""Translates between pysc2's specs, observations and actions, and ours."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from pysc2.lib import actions, features
from tf_agents.specs import BoundedTensorSpec

from tfq_policies.action_values.function_table import AVAILABLE_ACTIONS, FUNCTION, FunctionTable
from tfq_policies.core.specs import Kind, Nest
from tfq_policies.errors import SpecError

_LAYERS = {"screen": features.SCREEN_FEATURES, "minimap": features.MINIMAP_FEATURES}
# A later release of the game has ids that pysc2 does not list. They share one more category.
_OPEN_ENDED = ("unit_type", "buffs", "effects")


def function_table(action_spec: actions.ValidActions) -> FunctionTable:
    """Returns the table of one agent's `action_spec()`: an entry for the function and for each argument type."""
    action_spec = _of_one_agent(action_spec)
    if not isinstance(getattr(action_spec, "types", None), actions.Arguments):
        raise SpecError("The action spec must be pysc2's for the FEATURES action space. Raw actions are not supported.")
    sizes = {kind.name: kind.sizes for kind in action_spec.types}
    # pysc2 gives the size of a point as (x, y).
    spatial = {name: size[::-1] for name, size in sizes.items() if len(size) == 2}
    structured = {name: size[0] for name, size in sizes.items() if len(size) == 1}
    arguments = [[kind.name for kind in function.args] for function in action_spec.functions]
    return FunctionTable(spatial, {FUNCTION: len(arguments), **structured}, arguments)


class Interface:
    """Our specs for one agent of a pysc2 environment, and the conversions in both directions.

    Args:
        observation_spec: The environment's `observation_spec()`, or one agent's entry of it.
        action_spec: Likewise its `action_spec()`.
        screen: The names of the screen's layers to keep; by default all.
        minimap: Likewise for the minimap.
        structured: Other entries of the observation to keep, whose shapes must be fixed.

    Attributes:
        function_table: The entries, and the arguments of each function.
        observation_spec: `screen` and `minimap`, each a dict of layers `[height, width]`, the structured
            entries, and `available_actions` as a mask.
        action_spec: A function with its arguments. For alternatives, see `function_table.flat_action_spec()`.
    """

    def __init__(
        self,
        observation_spec: Any,
        action_spec: Any,
        screen: Sequence[str] | None = None,
        minimap: Sequence[str] | None = None,
        structured: Sequence[str] = ("player",),
    ) -> None:
        shapes = _of_one_agent(observation_spec)
        self.function_table = table = function_table(action_spec)
        self.action_spec = table.action_spec()
        self.observation_spec: dict[str, Nest] = {AVAILABLE_ACTIONS: tf.TensorSpec(table.shape(FUNCTION), tf.bool)}
        for view, names in (("screen", screen), ("minimap", minimap)):
            layers = _LAYERS[view]
            given, needed = shapes.get(f"feature_{view}"), (len(layers), *table.shape(view))
            if given is None or tuple(given) != needed:
                raise SpecError(
                    f"The argument {view!r} has shape {table.shape(view)}, so feature_{view} needs shape "
                    f"{needed}, but has {given}. Give pysc2 feature_dimensions, and the FEATURES action space."
                )
            names = layers._fields if names is None else names
            if not names or not set(names) <= set(layers._fields):
                raise SpecError(f"{view} needs one or more of the layers {layers._fields}, but is {names!r}.")
            self.observation_spec[view] = {name: _layer_spec(getattr(layers, name), needed[1:]) for name in names}
        fixed = [name for name, shape in shapes.items() if all(shape) and not name.startswith(("feature_", "rgb_"))]
        if not set(structured) <= set(fixed):
            raise SpecError(f"structured needs a list of entries of fixed shape, from {fixed}, but is {structured!r}.")
        self._structured = tuple(structured)
        for name in structured:
            self.observation_spec[name] = tf.TensorSpec(shapes[name], tf.int32, Kind.NUMERIC.label(name))

    def observation(self, observation: Mapping[str, Any]) -> dict[str, Nest]:
        """Returns the `observation` of one agent's time step as new NumPy arrays that fit `observation_spec`."""
        available = np.zeros(self.function_table.size(FUNCTION), bool)
        available[np.asarray(observation[AVAILABLE_ACTIONS], int)] = True
        converted: dict[str, Nest] = {name: np.array(observation[name], np.int32) for name in self._structured}
        for view, layers in _LAYERS.items():
            planes = np.asarray(observation[f"feature_{view}"])
            needed = (len(layers), *self.function_table.shape(view))
            if planes.shape != needed:
                raise SpecError(f"feature_{view} has shape {planes.shape}, but {view!r} needs {needed}.")
            converted[view] = {
                name: _fitted(planes[getattr(layers, name).index], spec)
                for name, spec in self.observation_spec[view].items()
            }
        return {**converted, AVAILABLE_ACTIONS: available}

    def function_call(self, action: Mapping[str, Any]) -> actions.FunctionCall:
        """Returns the call for one action, without a batch axis. Arguments that its function does not use are ignored.

        Raises:
            SpecError: A value is out of range. pysc2 itself lets through one that is too large.
        """
        (function,) = self._checked(action, FUNCTION)
        arguments = [self._checked(action, name) for name in self.function_table.arguments[function]]
        return actions.FunctionCall.init_with_validation(function, arguments)

    def _checked(self, action: Mapping[str, Any], name: str) -> list[int]:
        if name not in action:
            raise SpecError(f"The action needs the entry {name!r}, but has only {list(action)}.")
        value, spec = np.asarray(action[name]), self.action_spec[name]
        if value.shape != spec.shape:
            raise SpecError(f"The action's entry {name!r} has shape {value.shape}, but it needs {spec.shape}.")
        if value.dtype.kind not in "iu" or (value < 0).any() or (value > spec.maximum).any():
            raise SpecError(
                f"The action's entry {name!r} is {value.tolist()}, but needs whole numbers from 0 to "
                f"{spec.maximum.tolist()}."
            )
        return value.ravel().tolist()


def _of_one_agent(spec: Any) -> Any:
    """An environment gives a plain tuple of specs, one for each agent."""
    if type(spec) not in (tuple, list):
        return spec
    if len(spec) != 1:
        raise SpecError(f"The specs are those of {len(spec)} agents. Give one agent's.")
    return spec[0]


def _layer_spec(layer: features.Feature, shape: Sequence[int]) -> tf.TensorSpec:
    """Returns a narrow spec, because the replay holds many frames. An amount may exceed pysc2's scale for it."""
    if layer.type is features.FeatureType.SCALAR:
        return tf.TensorSpec(shape, tf.uint8 if layer.scale <= 256 else tf.int16, Kind.NUMERIC.label(layer.name))
    last = layer.scale if layer.name in _OPEN_ENDED else layer.scale - 1
    return BoundedTensorSpec(shape, tf.uint8 if last < 255 else tf.int16, 0, last, Kind.CATEGORICAL.label(layer.name))


def _fitted(plane: np.ndarray, spec: tf.TensorSpec) -> np.ndarray:
    return np.clip(plane, 0, int(getattr(spec, "maximum", spec.dtype.max))).astype(spec.dtype.as_numpy_dtype)
