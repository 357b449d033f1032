"""A Q-network for any observation, action and head."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.keras_layers import dynamic_unroll_layer
from tf_agents.networks import encoding_network, network, q_network
from tf_agents.networks import utils as network_utils
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import StepType
from tf_agents.utils import nest_utils

from tfq_policies.core import masking, specs
from tfq_policies.core.specs import Nest
from tfq_policies.core.stock_classes import replaces
from tfq_policies.errors import SpecError
from tfq_policies.networks import copying, features, mask_reading
from tfq_policies.networks.heads import Head, ImplicitQuantileHead
from tfq_policies.networks.layouts import BranchingLayout
from tfq_policies.networks.q_function import default_head, layout_for

_COSINES = 64
_NORMALISATION_EPSILON = 1e-5


def output_layer(width: int, dtype: tf.DType = tf.float32, activation: Any = None) -> tf.keras.layers.Dense:
    """Returns a last layer that starts as stock's does."""
    return tf.keras.layers.Dense(
        width,
        activation=activation,
        kernel_initializer=tf.random_uniform_initializer(-0.03, 0.03),
        bias_initializer=tf.constant_initializer(-0.2),
        dtype=dtype,
    )


def _normalised(activation: Callable[[tf.Tensor], tf.Tensor], values: tf.Tensor) -> tf.Tensor:
    centred = values - tf.reduce_mean(values, axis=-1, keepdims=True)
    variance = tf.reduce_mean(tf.square(centred), axis=-1, keepdims=True)
    return activation(centred * tf.math.rsqrt(variance + _NORMALISATION_EPSILON))


@replaces(q_network.QNetwork)
class QNetwork(network.Network):
    """Stock's `QNetwork`, with the same weights and results for a scalar action, and much that it refuses.

    The action may have any minimum, shape or nesting; the output is then a nest like it, as `head` describes.
    A nested observation needs no combiner. Specs from `from_gymnasium` say how to read each leaf: categories
    are one-hot encoded and pixels scaled. `conv_layer_params` apply to each leaf that they fit.

    Args:
        dueling: Whether Q is a state value plus advantages, centred on their mean over legal actions.
        head: What each action gets: by default a Q-value, or NAF's quadratic if the action is continuous.
        layer_norm: Whether to normalise each hidden layer before its activation, with no gain or bias.
        lstm_size: The size of an LSTM after the hidden layers, if any. It resets when an episode starts.
        advantage_scale: Multiplies the advantages of a dueling network. Where actions differ far less than states,
            a small one keeps the noise of the optimizer's steps from hiding the differences.
    """

    def __init__(
        self,
        input_tensor_spec: Nest,
        action_spec: Nest,
        preprocessing_layers: Nest = None,
        preprocessing_combiner: tf.keras.layers.Layer | None = None,
        conv_layer_params: Sequence[Sequence[Any]] | None = None,
        fc_layer_params: Sequence[int] | None = (75, 40),
        dropout_layer_params: Sequence[Any] | None = None,
        activation_fn: Any = tf.keras.activations.relu,
        kernel_initializer: Any = None,
        batch_squash: bool = True,
        dtype: tf.DType = tf.float32,
        q_layer_activation_fn: Any = None,
        name: str = "QNetwork",
        *,
        dueling: bool = False,
        head: Head | None = None,
        layer_norm: bool = False,
        lstm_size: int | None = None,
        advantage_scale: float = 1.0,
    ) -> None:
        input_tensor_spec, action_spec = tensor_spec.from_spec(input_tensor_spec), tensor_spec.from_spec(action_spec)
        state_spec = tuple(tf.TensorSpec([lstm_size], dtype, part) for part in ("hidden", "cell")) if lstm_size else ()
        super().__init__(input_tensor_spec=input_tensor_spec, state_spec=state_spec, name=name)
        self.head = head or default_head(action_spec)
        self._layout = layout = layout_for(action_spec, self.head)
        self._float_type, self._advantage_scale = dtype, advantage_scale
        self._batch_squash = batch_squash
        self._is_preprocessed = preprocessing_layers is not None or preprocessing_combiner is not None

        if layer_norm:
            activation_fn = functools.partial(_normalised, tf.keras.activations.get(activation_fn))
        encoder = functools.partial(
            encoding_network.EncodingNetwork,
            activation_fn=activation_fn,
            kernel_initializer=kernel_initializer,
            batch_squash=False,
            dtype=dtype,
        )
        leaves = [] if self._is_preprocessed else self._leaf_specs()
        is_convolved = features.convolved(leaves, conv_layer_params)
        self._convolved = frozenset(position for position, fits in enumerate(is_convolved) if fits)
        if conv_layer_params and leaves and not self._convolved:
            raise SpecError(
                "Convolutions need an observation of rank 2 or more that their kernels fit, "
                f"but it is {input_tensor_spec}."
            )
        # With several leaves, each image has convolutions of its own, ahead of the shared layers.
        images = self._convolved if len(leaves) > 1 else []
        self._towers = [encoder(None, conv_layer_params=conv_layer_params) for _ in images]
        self._encoder = encoder(
            input_tensor_spec if self._is_preprocessed else None,
            preprocessing_layers=preprocessing_layers,
            preprocessing_combiner=preprocessing_combiner,
            conv_layer_params=None if self._towers else conv_layer_params,
            fc_layer_params=fc_layer_params,
            dropout_layer_params=dropout_layer_params,
        )
        copies = [*(self._encoder._flat_preprocessing_layers or ()), self._encoder._preprocessing_combiner]
        for given, copy in zip(
            [*tf.nest.flatten(preprocessing_layers or ()), preprocessing_combiner], copies, strict=True
        ):
            if given is not None:
                copying.copy_adaptation(given, copy)
        cell = tf.keras.layers.LSTMCell(lstm_size, dtype=dtype, implementation=2) if lstm_size else None
        self._lstm: Any = cell and dynamic_unroll_layer.DynamicUnroll(cell, dtype=dtype)

        self._is_implicit = isinstance(self.head, ImplicitQuantileHead)
        self._tau_layer: Any = None
        self._rows = 1 if self._is_implicit else self.head.size
        if isinstance(layout, BranchingLayout):
            width = self._rows * sum(branch.width for branch in tf.nest.flatten(layout.branches))
        else:
            width, dueling = layout.width, False  # type: ignore[attr-defined]  # NAF has a state value already.
        self._q_value_layer = output_layer(width, dtype, q_layer_activation_fn)
        self._value_layer = output_layer(self._rows, dtype) if dueling else None

    def _leaf_specs(self) -> list[tf.TensorSpec]:
        return tf.nest.flatten(specs.split_mask(self.input_tensor_spec)[0])

    def call(
        self,
        observation: Nest,
        step_type: tf.Tensor | None = None,
        network_state: Nest = (),
        training: bool = False,
        action_mask: Nest = None,
        taus: tf.Tensor | None = None,
    ) -> tuple[Nest, Nest]:
        """Returns the head's numbers for observations `[B]` or `[B, T]`, and the next state."""
        observation = nest_utils.prune_extra_keys(self.input_tensor_spec, observation)
        rank = specs.outer_rank(observation, self.input_tensor_spec)
        squash = network_utils.BatchSquash(rank if self._batch_squash else 1)
        embedding = squash.unflatten(self._embed(tf.nest.map_structure(squash.flatten, observation), training))
        if self._lstm:
            embedding, network_state = self._remember(embedding, step_type, network_state)
        if not isinstance(self._layout, BranchingLayout):
            return self._q_value_layer(embedding), network_state
        if self._is_implicit:
            embedding = self._with_taus(
                embedding, self._layout.head.network_arguments(None)["taus"] if taus is None else taus
            )
        if action_mask is None:
            masks = (specs.split_mask(nest)[1] for nest in (observation, self.input_tensor_spec))
            action_mask = mask_reading.spelled_out(*masks)
        return self._read_out(self._layout, embedding, action_mask, rank), network_state

    def _embed(self, observation: Nest, training: bool) -> tf.Tensor:
        if not self._is_preprocessed:
            pairs = list(zip(tf.nest.flatten(specs.split_mask(observation)[0]), self._leaf_specs(), strict=True))
            leaves, towers = [], iter(self._towers)
            for position, (leaf, spec) in enumerate(pairs):
                leaf = features.encode(leaf, spec, self._float_type, position in self._convolved)
                if len(pairs) > 1:
                    leaf = next(towers)(leaf, training=training)[0] if position in self._convolved else leaf
                    leaf = specs.reshape_inner(leaf, 1, [leaf.shape[1:].num_elements()])
                leaves.append(leaf)
            observation = tf.concat(leaves, axis=-1)
        return self._encoder(observation, training=training)[0]

    def _remember(self, embedding: tf.Tensor, step_type: tf.Tensor | None, state: Nest) -> tuple[tf.Tensor, Nest]:
        has_time = embedding.shape.rank == 3
        sequence = embedding if has_time else embedding[:, None]
        starts = None if step_type is None else tf.equal(step_type if has_time else step_type[:, None], StepType.FIRST)
        state = state if tf.nest.flatten(state) else self.get_initial_state(masking.size(embedding, 0))
        sequence, state = self._lstm(sequence, initial_state=list(state), reset_mask=starts)
        return sequence if has_time else sequence[:, 0], tuple(state)

    def _with_taus(self, embedding: tf.Tensor, taus: tf.Tensor) -> tf.Tensor:
        """Returns `[..., K, E]`: the embedding, modulated for each quantile level."""
        if self._tau_layer is None:
            self._tau_layer = tf.keras.layers.Dense(embedding.shape[-1], "relu", dtype=self._float_type)
        cosines = tf.cos(taus[:, None] * (math.pi * np.arange(_COSINES, dtype=np.float32)))
        return embedding[..., None, :] * self._tau_layer(cosines)

    def _read_out(self, layout: BranchingLayout, embedding: tf.Tensor, mask: Nest, rank: int) -> Nest:
        branches = tf.nest.flatten(layout.branches)
        widths = [branch.width for branch in branches]
        size = embedding.shape[-2] if self._is_implicit else self._rows
        numbers = specs.reshape_inner(self._q_value_layer(embedding), rank, [size, sum(widths)])
        value = self._value_layer(embedding) if self._value_layer else None
        if value is not None and self._advantage_scale != 1:
            numbers *= self._advantage_scale
        masks = [None] * len(branches) if value is None else layout.masks(mask, rank)
        outputs = []
        for branch, flat, legal in zip(branches, tf.split(numbers, widths, axis=-1), masks, strict=True):
            elements = branch.counts.ndim
            # From [..., K, *S, A] to [..., *S, K, A].
            part = tf.experimental.numpy.moveaxis(branch.pad(flat), rank, -2) if elements else flat
            if value is not None:
                shared = specs.reshape_inner(value, rank, [*[1] * elements, size, 1])
                part = masking.dueling_q_values(part, shared, None if legal is None else legal[..., None, :])
            output = self._layout.head.arrange(part)
            # Stock's output for an action of shape (1,) has no axis for it.
            outputs.append(tf.squeeze(output, rank) if branch.counts.shape == (1,) else output)
        return outputs[0] if len(outputs) == 1 else tf.nest.pack_sequence_as(layout.branches, outputs)
