"""An actor for stock policy-gradient agents, over any nested action."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from tf_agents.networks import encoding_network, network
from tf_agents.specs import tensor_spec

from tfq_policies.core import specs
from tfq_policies.core.specs import Nest
from tfq_policies.distributions.multi_action import MultiActionDistribution


class MultiActionActorNetwork(network.Network):
    """Encodes an observation, and returns the `leaves` of a `MultiActionDistribution`.

    The mask comes from an observation `{"observation": ..., "action_mask": ...}`, or from a policy's splitter.
    """

    def __init__(
        self,
        input_tensor_spec: Nest,
        action_spec: Nest,
        fc_layer_params: Sequence[int] | None = (64, 64),
        seed: int | None = None,
        name: str = "MultiActionActorNetwork",
        **encoder_options: Any,
    ) -> None:
        """`seed` is the output layer's; `encoder_options` go to TF-Agents' `EncodingNetwork`."""
        input_tensor_spec = tensor_spec.from_spec(input_tensor_spec)
        super().__init__(input_tensor_spec=input_tensor_spec, state_spec=(), name=name)
        self._action_spec = self._no_dependency(tensor_spec.from_spec(action_spec))
        self._encoder = encoding_network.EncodingNetwork(
            specs.split_mask(input_tensor_spec)[0], fc_layer_params=fc_layer_params, **encoder_options
        )
        # Small weights start each choice near uniform, and each Gaussian near the standard one.
        self._projection = tf.keras.layers.Dense(
            MultiActionDistribution.input_width(action_spec),
            kernel_initializer=tf.keras.initializers.Orthogonal(gain=0.01, seed=seed),
        )

    def call(
        self,
        observation: Nest,
        step_type: tf.Tensor | None = None,
        network_state: Nest = (),
        training: bool = False,
        mask: Nest = None,
    ) -> tuple[Nest, Nest]:
        features, own_mask = specs.split_mask(observation)
        embedding, _ = self._encoder(features, step_type=step_type, training=training)
        mask = own_mask if mask is None else mask
        return MultiActionDistribution(self._projection(embedding), self._action_spec, mask).leaves, network_state
