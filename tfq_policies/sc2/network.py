"""A mixed Q-network that knows pysc2's functions, so that a config need not list them."""

from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf
from pysc2.lib import features

from tfq_policies.core import specs
from tfq_policies.core.specs import Nest
from tfq_policies.errors import SpecError
from tfq_policies.networks.heads import Head
from tfq_policies.networks.mixed_q_network import CONVOLUTIONS, HIDDEN, MixedQNetwork
from tfq_policies.sc2.interface import function_table


class QNetwork(MixedQNetwork):
    """A `MixedQNetwork` whose table is pysc2's, at the sizes of the observation's `screen` and `minimap`."""

    def __init__(
        self,
        input_tensor_spec: Nest,
        action_spec: Nest,
        conv_layer_params: Sequence[Sequence[int]] = CONVOLUTIONS,
        fc_layer_params: Sequence[int] = HIDDEN,
        *,
        dueling: bool = False,
        head: Head | None = None,
        **options: Any,
    ) -> None:
        entries = specs.split_mask(input_tensor_spec)[0]
        if not isinstance(entries, Mapping) or not {"screen", "minimap"} <= set(entries):
            raise SpecError(f"The observation must be a dict with a screen and a minimap, but is {entries}.")
        sizes = (tuple(tf.nest.flatten(entries[view])[0].shape[:2])[::-1] for view in ("screen", "minimap"))
        interface = features.AgentInterfaceFormat(features.Dimensions(*sizes))
        table = function_table(features.Features(interface).action_spec())
        super().__init__(
            input_tensor_spec,
            action_spec,
            table,
            conv_layer_params,
            fc_layer_params,
            dueling=dueling,
            head=head,
            **options,
        )
