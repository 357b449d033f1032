"""A fully convolutional Q-network for functions with arguments (after Vinyals et al., 2017)."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.networks import network
from tf_agents.networks import utils as network_utils
from tf_agents.specs import tensor_spec
from tf_agents.utils import nest_utils

from tfq_policies.action_values.arguments import MapsByFunction
from tfq_policies.action_values.function_table import FUNCTION, FunctionTable
from tfq_policies.core import masking, specs
from tfq_policies.core.specs import Nest
from tfq_policies.errors import SpecError
from tfq_policies.networks.heads import Head, ImplicitQuantileHead, ScalarHead
from tfq_policies.networks.mixed_layout import AlternativesLayout, Masks, MixedQValues, mixed_layout
from tfq_policies.networks.q_network import output_layer
from tfq_policies.networks.spatial_encoder import Embedding, SpatialEncoder

CONVOLUTIONS = ((16, 3, 1), (16, 3, 1))
HIDDEN = (128,)

_SPATIAL_INPUTS = ("screen", "minimap")
_COSINES = 64


class MixedQNetwork(network.Network):
    """Gives a `MixedQValues`: a Q-map for each spatial entry of a table, and a Q-vector for each structured one.

    The observation is a dict. Its spatial inputs are `screen`, `minimap` and any other that an argument points into.
    Each holds a layer or a nest of layers, `[height, width]` or `[height, width, channels]`. The rest are structured
    features, which are broadcast over the layers. A bounded integer with no channels is a category, and is embedded.

    Args:
        input_tensor_spec: The spec of the observation.
        action_spec: The table's `action_spec()` for a function and its arguments, or its `flat_action_spec()`
            for alternatives.
        function_table: A `FunctionTable`, or a dict of its keywords.
        conv_layer_params: `(filters, kernel, 1)` for each convolution of a spatial input.
        fc_layer_params: The widths of the layers from the pooled spatial inputs to the Q-vectors.
        embedding_size: The channels that a spatial input's layers are embedded in.
        by_function: Whether an argument has values of its own for each function that uses it. A spatial one
            that several use is then a `MapsByFunction`, and a structured one has an axis for them.
        dueling: Whether Q is a state value plus advantages, centred on their mean over legal actions.
        head: What each action gets: by default a Q-value.
    """

    keeps_resolution = True
    """Tells a config that its automatic convolutions, which have strides, do not apply."""

    def __init__(
        self,
        input_tensor_spec: Nest,
        action_spec: Nest,
        function_table: FunctionTable | Mapping[str, Any] | None = None,
        conv_layer_params: Sequence[Sequence[int]] = CONVOLUTIONS,
        fc_layer_params: Sequence[int] = HIDDEN,
        embedding_size: int = 16,
        activation_fn: Any = tf.keras.activations.relu,
        name: str = "MixedQNetwork",
        *,
        by_function: bool = True,
        dueling: bool = False,
        head: Head | None = None,
    ) -> None:
        input_tensor_spec, action_spec = tensor_spec.from_spec(input_tensor_spec), tensor_spec.from_spec(action_spec)
        super().__init__(input_tensor_spec=input_tensor_spec, state_spec=(), name=name)
        self.function_table = table = FunctionTable.of(function_table)
        self.head = head or ScalarHead()
        self._layout = mixed_layout(table, action_spec, self.head)
        self._is_flat = isinstance(self._layout, AlternativesLayout)
        self._is_implicit = isinstance(self.head, ImplicitQuantileHead)
        self._rows = 1 if self._is_implicit else self.head.size
        self._activation = tf.keras.activations.get(activation_fn)

        spatial, structured = _split_inputs(specs.split_mask(input_tensor_spec)[0], table)
        self._encoders = {
            key: SpatialEncoder(spec, embedding_size, conv_layer_params or (), activation_fn)
            for key, spec in spatial.items()
        }
        self._surfaces = self._encoders  # Their key in checkpoints of format 1.
        self._context = Embedding(structured, 0, 2 * embedding_size) if tf.nest.flatten(structured) else None
        self._hidden = [tf.keras.layers.Dense(width, activation_fn) for width in fc_layer_params or ()]

        depends = by_function and not self._is_flat and table.uses
        self._users = {key: max(int(table.uses[key].sum()), 1) if depends else 1 for key in table.argument_names}
        # A structured entry's Q-values, or the offsets of a spatial one's maps.
        self._vectors = {key: output_layer(math.prod(self._vector_shape(key)) * self._rows) for key in table.names}
        self._value = output_layer(self._rows) if dueling else None
        channels = conv_layer_params[-1][0] if conv_layer_params else embedding_size
        small = tf.random_uniform_initializer(-0.03, 0.03)
        self._kernels = {
            key: self.add_weight(f"map_{position}", [self._users[key], channels, self._rows], initializer=small)
            for position, key in enumerate(table.spatial)
        }
        self._tau_layers: dict[str, tf.keras.layers.Dense] = {}

    def _vector_shape(self, name: str) -> tuple[int, int]:
        return self._users.get(name, 1), self.function_table.structured.get(name, 1)

    def call(
        self,
        observation: Nest,
        step_type: tf.Tensor | None = None,
        network_state: Nest = (),
        training: bool = False,
        action_mask: Nest = None,
        taus: tf.Tensor | None = None,
    ) -> tuple[MixedQValues, Nest]:
        """Returns the head's numbers for observations `[B]` or `[B, T]`, and an empty state."""
        observation = nest_utils.prune_extra_keys(self.input_tensor_spec, observation)
        rank = specs.outer_rank(observation, self.input_tensor_spec)
        observation, own_mask = specs.split_mask(observation)
        masks = self._layout.complete_mask(observation, own_mask if action_mask is None else action_mask, rank)
        squash = network_utils.BatchSquash(rank)
        feature_maps, embedding = self._embed(tf.nest.map_structure(squash.flatten, observation))
        feature_maps, embedding = tf.nest.map_structure(squash.unflatten, (feature_maps, embedding))

        table, size = self.function_table, self.head.size
        if self._is_implicit:
            taus = self.head.network_arguments(None)["taus"] if taus is None else taus
            embedding, size = embedding[..., None, :] * self._embed_taus("", embedding.shape[-1], taus), taus.shape[0]
        value = specs.reshape_inner(self._value(embedding), rank, [1, size, 1]) if self._value else None
        entries: dict[str, Any] = {}
        for name in table.names:
            vectors = specs.reshape_inner(self._vectors[name](embedding), rank, [size, *self._vector_shape(name)])
            entries[name] = tf.einsum("...kga->...gka", vectors)
        for name in table.spatial:
            features, weights = feature_maps[table.surface(name)], tf.convert_to_tensor(self._kernels[name])
            if self._is_implicit:
                weights *= tf.transpose(self._embed_taus(name, features.shape[-1], taus))
            entries[name] = MapsByFunction(features, weights, entries[name][..., 0])
        entries = (self._alternatives if self._is_flat else self._calls)(entries, value, masks)
        outputs = {name: self._arranged(name, numbers, rank) for name, numbers in entries.items()}
        spatial, structured = ({name: outputs[name] for name in names} for names in (table.spatial, table.structured))
        return MixedQValues(spatial, structured), network_state

    def _embed(self, observation: Mapping[str, Nest]) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
        """Returns each spatial input's features `[B, height, width, C]`, and a summary of everything, `[B, E]`."""
        structured = {key: part for key, part in observation.items() if key not in self._encoders}
        context = self._activation(self._context(structured)) if self._context else None
        feature_maps = {key: encoder(observation[key], context) for key, encoder in self._encoders.items()}
        pooled = [tf.reduce_max(features, axis=[1, 2]) for features in feature_maps.values()]
        embedding = tf.concat(pooled if context is None else [*pooled, context], axis=-1)
        for layer in self._hidden:
            embedding = layer(embedding)
        return feature_maps, embedding

    def _embed_taus(self, name: str, width: int, taus: tf.Tensor) -> tf.Tensor:
        """Returns `[K, width]`, by which IQN multiplies features at each quantile level."""
        key = f"levels_{name}"
        if key not in self._tau_layers:
            self._tau_layers[key] = tf.keras.layers.Dense(width, "relu")
        return self._tau_layers[key](tf.cos(taus[:, None] * (math.pi * np.arange(_COSINES, dtype=np.float32))))

    def _alternatives(self, entries: dict[str, Any], value: tf.Tensor | None, masks: Masks) -> dict[str, Any]:
        """Returns numbers `[..., 1, K, A]` for each entry. They compete, so they share one dueling mean."""
        entries = {
            name: _written_out(part) if isinstance(part, MapsByFunction) else part for name, part in entries.items()
        }
        if value is None:
            return entries
        mask = self._layout.flat_mask(masks)  # type: ignore[attr-defined]
        advantages = tf.concat(list(entries.values()), axis=-1)
        mean = masking.masked_mean(advantages, None if mask is None else mask[..., None, None, :])
        return {name: part + (value - mean[..., None]) for name, part in entries.items()}

    def _calls(self, entries: dict[str, Any], value: tf.Tensor | None, masks: Masks) -> dict[str, Any]:
        """Returns numbers `[..., G, K, A]` for each entry, or the factors of several maps."""
        for name, part in entries.items() if value is not None else ():
            legal = masks.get(name)
            if name == FUNCTION:
                entries[name] = masking.dueling_q_values(
                    part, value, None if legal is None else legal[..., None, None, :]
                )
            else:
                # An argument's values lie around its function's, not the state's, so they keep an offset of their own.
                entries[name] = _centred(part, value, legal) if isinstance(part, MapsByFunction) else part + value
        single = {name: _written_out(entries[name]) for name in self.function_table.spatial if self._users[name] == 1}
        return entries | single

    def _arranged(self, name: str, numbers: Any, rank: int) -> Any:
        if isinstance(numbers, MapsByFunction):
            return numbers
        output = self.head.arrange(numbers)
        shape = output.shape[rank:].as_list()
        axis = len(shape) + self.head.action_axis
        shape[axis : axis + 1] = self.function_table.shape(name)
        return specs.reshape_inner(output, rank, shape[1:] if shape[0] == 1 else shape)


def _written_out(maps: MapsByFunction) -> tf.Tensor:
    """Returns `[..., G, K, height * width]`."""
    numbers = tf.einsum("gck,...yxc->...gkyx", maps.weights, maps.features) + maps.offsets[..., None, None]
    return specs.reshape_inner(numbers, numbers.shape.rank - 2, [numbers.shape[-2:].num_elements()])


def _centred(maps: MapsByFunction, value: tf.Tensor, mask: tf.Tensor | None) -> MapsByFunction:
    """Returns maps whose legal mean is `value` plus their offset. They are linear, so the features' mean serves all."""
    *_, height, width, channels = maps.features.shape
    places = specs.reshape_inner(maps.features, maps.features.shape.rank - 3, [height * width, channels])
    mean = masking.masked_mean(tf.linalg.matrix_transpose(places), None if mask is None else mask[..., None, :])
    return maps._replace(offsets=maps.offsets + value[..., 0] - tf.einsum("...c,gck->...gk", mean, maps.weights))


def _split_inputs(spec: Nest, table: FunctionTable) -> tuple[dict[str, Nest], dict[str, Nest]]:
    """Returns the specs of the spatial inputs and of the structured features, checked against the table."""
    if not isinstance(spec, Mapping):
        raise SpecError(f"A MixedQNetwork needs a dict of screen, minimap and structured features, but got {spec}.")
    names = {*_SPATIAL_INPUTS, *map(table.surface, table.spatial)}
    spatial = {key: spec[key] for key in sorted(spec) if key in names}
    for key, layers in spatial.items():
        shapes = [tuple(layer.shape) for layer in tf.nest.flatten(layers)]
        if len({shape[:2] for shape in shapes}) != 1 or min(map(len, shapes)) < 2:
            raise SpecError(f"The layers of {key!r} need the same height and width, channels last, but have {shapes}.")
    for name, shape in table.spatial.items():
        key = table.surface(name)
        found = tuple(tf.nest.flatten(spatial[key])[0].shape) if key in spatial else None
        if found is None or found[:2] != shape:
            has = f"only the entries {list(spec)}" if found is None else f"layers of shape {found}"
            raise SpecError(f"The argument {name!r} has shape {shape} on {key!r}, but the observation has {has}.")
    return spatial, {key: part for key, part in spec.items() if key not in names}
