"""A network, a mask and a head, as one function from observations to action values."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf
from tf_agents.networks import network as networks
from tf_agents.trajectories import StepType

from tfq_policies.action_values.base import ActionValue
from tfq_policies.action_values.function_table import FunctionTable
from tfq_policies.core import specs
from tfq_policies.core.specs import Nest
from tfq_policies.errors import SpecError
from tfq_policies.networks import mask_reading
from tfq_policies.networks.heads import Head, QuadraticHead, ScalarHead
from tfq_policies.networks.layouts import BinnedLayout, BranchingLayout, JointLayout, Layout
from tfq_policies.networks.mixed_layout import mixed_layout
from tfq_policies.networks.quadratic_layout import QuadraticLayout
from tfq_policies.xla.compilation import with_autograph

Splitter = Callable[[Nest], tuple[Nest, Nest]]


def default_head(action_spec: Nest) -> Head:
    """Returns NAF's head for a continuous action, and plain Q-values for any other."""
    return QuadraticHead() if all(leaf.dtype.is_floating for leaf in tf.nest.flatten(action_spec)) else ScalarHead()


def layout_for(action_spec: Nest, head: Head, function_table: FunctionTable | None = None) -> Layout:
    """Returns the layout in which `head` acts on `action_spec`."""
    if function_table is not None:
        return mixed_layout(FunctionTable.of(function_table), action_spec, head)
    if isinstance(head, QuadraticHead):
        return QuadraticLayout(action_spec, head)
    if head.bins:
        return BinnedLayout(action_spec, head)
    return (JointLayout if head.joint else BranchingLayout)(action_spec, head)


def own_splitter(observation_spec: Nest, input_spec: Nest = None) -> Splitter | None:
    """Returns the splitter of an observation with an entry `action_mask`, for a network that takes `input_spec`."""
    if specs.ACTION_MASK not in _entries(observation_spec):
        return None
    if specs.is_masked(observation_spec) and not specs.is_masked(input_spec):
        return specs.split_mask
    return _whole_and_mask if input_spec is None or specs.ACTION_MASK in _entries(input_spec) else _rest_and_mask


def _entries(nest: Nest) -> Mapping[str, Nest]:
    return nest if isinstance(nest, Mapping) else nest._asdict() if hasattr(nest, "_asdict") else {}


def _whole_and_mask(observation: Nest) -> tuple[Nest, Nest]:
    return observation, _entries(observation)[specs.ACTION_MASK]


def _rest_and_mask(observation: Nest) -> tuple[Nest, Nest]:
    rest = dict(_entries(observation))
    return rest, rest.pop(specs.ACTION_MASK)


def brought(network: networks.Network, name: str, kind: type) -> Any:
    """Returns an attribute of a network if it is of our `kind`. A user's layer may have the same name."""
    value = getattr(network, name, None)
    return value if isinstance(value, kind) else None


def _split_spec(splitter: Splitter | None, observation_spec: Nest) -> tuple[Nest, Nest]:
    """Returns the specs of the network's input and of the mask. A splitter sees tensors, so it may compute."""
    if splitter is None:
        return observation_spec, None
    with tf.Graph().as_default():
        observation = tf.nest.map_structure(
            lambda leaf: tf.compat.v1.placeholder(leaf.dtype, [None, *leaf.shape]), observation_spec
        )
        # A leaf that is passed on untouched keeps its bounds and name.
        known = dict(zip(map(id, tf.nest.flatten(observation)), tf.nest.flatten(observation_spec), strict=True))
        features, mask = splitter(observation)
        features = tf.nest.map_structure(lambda x: known.get(id(x)) or tf.TensorSpec(x.shape[1:], x.dtype), features)
        return features, tf.nest.map_structure(lambda leaf: known.get(id(leaf)), mask)


def _is_dense(spec: Nest) -> bool:
    return all(isinstance(leaf, tf.TensorSpec) for leaf in tf.nest.flatten(spec))


def _as_tensor(value: Any) -> Any:
    return value if isinstance(value, tf.SparseTensor | tf.RaggedTensor) else tf.convert_to_tensor(value)


def _create_variables(network: networks.Network, input_spec: Nest, arguments: dict[str, Any]) -> None:
    own_spec = input_spec if network.input_tensor_spec is None else network.input_tensor_spec
    if _is_dense(own_spec) and any(leaf.dtype.is_integer for leaf in tf.nest.flatten(own_spec)):
        # Stock builds on a random input, which it cannot draw for every integer type and bound.
        first, state = tf.fill([1], StepType.FIRST), network.get_initial_state(1)
        network(specs.lowest(own_spec, 1), step_type=first, network_state=state, **arguments)
        network._input_tensor_spec = own_spec  # As `create_variables` leaves it, for stock's classes to find.
    else:
        network.create_variables(input_spec, **arguments)


class QFunction:
    """Calls any TF-Agents network and reads its output as an action value.

    A network may bring a `head`, a `layout` and a `function_table` as attributes, and is given
    the action mask if its `call` has a parameter `action_mask`.

    Attributes:
        splitter: Maps an observation to the network's input and the mask, or None if there is no mask.
        state_spec: The spec of the network's recurrent state.
        is_dense: Whether the observation has no sparse or ragged leaf.
    """

    def __init__(
        self,
        network: networks.Network,
        observation_spec: Nest,
        action_spec: Nest,
        splitter: Splitter | None = None,
        head: Head | None = None,
        validate: bool = True,
        function_table: FunctionTable | None = None,
    ) -> None:
        """Creates the network's variables. With `validate`, checks now that its output and the mask fit."""
        self.network = network
        self.head: Head = head or brought(network, "head", Head) or default_head(action_spec)
        function_table = function_table or brought(network, "function_table", FunctionTable)
        self.layout: Layout = brought(network, "layout", Layout) or layout_for(action_spec, self.head, function_table)
        self.splitter = splitter or own_splitter(observation_spec, network.input_tensor_spec)
        self.state_spec = network.state_spec
        self.is_dense = _is_dense(observation_spec)
        self._observation_spec = observation_spec
        input_spec, self._mask_spec = _split_spec(self.splitter, observation_spec)
        parameters = inspect.signature(network.call).parameters
        self._takes_mask = "action_mask" in parameters
        self._takes_training = "training" in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())
        arguments = self.head.network_arguments(None)
        if missing := [name for name in arguments if name not in parameters]:
            raise SpecError(f"A {type(self.head).__name__} needs a network whose call takes {', '.join(missing)}.")
        _create_variables(network, input_spec, arguments)
        if validate:
            self.check()

    def check(self) -> None:
        """Raises a `SpecError` unless the network's output and the mask fit the action."""
        rows = 1 if self.splitter else 2  # A splitter's mask may be a constant, for a batch of any size.
        if self.is_dense:
            self(specs.lowest(self._observation_spec, rows), tf.fill([rows], StepType.FIRST))

    def __call__(
        self,
        observation: Nest,
        step_type: tf.Tensor,
        state: Nest = (),
        training: bool = False,
        seed: tf.Tensor | None = None,
    ) -> tuple[ActionValue, Nest]:
        """Returns the action value of observations `[B]` or `[B, T]`, and the network's next state."""
        observation = tf.nest.map_structure(_as_tensor, observation)
        features, mask = with_autograph(self.splitter)(observation) if self.splitter else (observation, None)
        mask = tf.nest.map_structure(lambda leaf: None if leaf is None else tf.convert_to_tensor(leaf), mask)
        mask = mask_reading.spelled_out(mask, self._mask_spec)
        arguments: dict[str, Any] = self.head.network_arguments(seed)
        if self._takes_training:
            arguments["training"] = training
        if self._takes_mask:
            arguments["action_mask"] = mask
        outputs, state = self.network(features, step_type=step_type, network_state=state, **arguments)
        rank = specs.outer_rank(observation, self._observation_spec)
        return self.layout.action_value(outputs, self.layout.complete_mask(features, mask, rank), rank), state
