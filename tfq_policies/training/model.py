"""Builds the model that a config describes: its inputs, head, network and agent."""

import contextlib
import dataclasses
import functools
import inspect
import math
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf
from tf_agents.networks.network import Network
from tf_agents.trajectories import time_step_spec

from tfq_policies.action_values.joint import element_counts
from tfq_policies.agents.dqn import DdqnAgent, DqnAgent
from tfq_policies.agents.muon import GatedMuon
from tfq_policies.agents.td import Terms
from tfq_policies.agents.updates import GatedAdam
from tfq_policies.core import losses, specs
from tfq_policies.core.specs import Nest
from tfq_policies.errors import ConfigError
from tfq_policies.networks import features, heads
from tfq_policies.networks.layouts import is_on_combinations
from tfq_policies.networks.normalization import Normalizer
from tfq_policies.networks.packed import PackedQNetwork
from tfq_policies.networks.preprocessing import Preprocessing
from tfq_policies.networks.q_function import brought, default_head
from tfq_policies.runs.config import Config
from tfq_policies.system import memory
from tfq_policies.training import own_code

# The online, target and best weights, their gradient and Adam's two moments.
_COPIES_OF_A_WEIGHT = 6
_SMALLEST_BLOCK, _LARGEST_BLOCK, _MOST_BLOCK_NUMBERS = 8, 64, 8_000_000
_FEW_COMBINATIONS = 100
_LOSSES: dict[Any, heads.ElementLoss] = {"huber": losses.huber, "squared": losses.squared}


def preprocessing(config: Config, observation_spec: Nest) -> Preprocessing:
    """A class is instantiated with `preprocessor_args`, and a function is called with them after the features."""
    with own_code.blaming(config, "preprocessor"):
        function: Any = own_code.imported(config, "preprocessor") if config.preprocessor else None
        if inspect.isclass(function):
            function = function(**config.preprocessor_args)
        elif config.preprocessor_args:
            function = functools.partial(function, **config.preprocessor_args)
        return Preprocessing(observation_spec, function, config.frame_stack, legacy=config.legacy_inputs)


def _has_few_combinations(action_spec: Nest) -> bool:
    """Says whether a value for each combination, which misses no interplay of the elements, is soon learnt."""
    counts = element_counts(action_spec) if all(leaf.dtype.is_integer for leaf in tf.nest.flatten(action_spec)) else []
    return len(counts) > 1 and math.prod(counts) <= _FEW_COMBINATIONS


def _head(config: Config, mask_spec: Nest, action_spec: Nest) -> heads.Head:
    joint = config.joint is True or (mask_spec is not None and is_on_combinations(mask_spec, action_spec))
    marginal = not joint and config.joint == "auto" and not config.network and _has_few_combinations(action_spec)
    # Standardised returns lie well within this support, and their mean does not depend on how fine it is.
    reach = 10.0 if config.normalize_rewards else 100.0
    support = (-reach if config.v_min == "auto" else config.v_min, reach if config.v_max == "auto" else config.v_max)
    kappa = 0.01 if config.normalize_rewards else 1.0
    kinds: dict[str, Callable[..., heads.Head]] = {
        "auto": heads.ScalarHead if config.action_bins else type(default_head(action_spec)),
        "scalar": heads.ScalarHead,
        "c51": functools.partial(heads.CategoricalHead, config.atoms, *support),
        "qr": functools.partial(heads.QuantileHead, config.quantiles, kappa=kappa),
        "iqn": functools.partial(heads.ImplicitQuantileHead, config.quantiles, kappa=kappa),
        "naf": heads.QuadraticHead,
    }
    if config.head not in kinds:
        return own_code.instance(config, "head", heads.Head)
    return kinds[config.head](joint=joint or marginal, marginal=marginal, bins=config.action_bins)


def convolutions(config: Config, observation_spec: Nest) -> Any:
    """Returns the built-in network's convolutions, if it has any."""
    return (
        features.default_convolutions(observation_spec, config.legacy_inputs) if config.conv == "auto" else config.conv
    )


@contextlib.contextmanager
def _within_memory() -> Iterator[None]:
    """Refuses a network before the variable that makes it too large is allocated."""
    sizes = []

    def create(next_creator: Callable[..., tf.Variable], **keywords: Any) -> tf.Variable:
        sizes.append(4 * math.prod(tf.TensorShape(keywords.get("shape") or ()).as_list()))
        if sizes[-1] > 2**20:
            memory.require(_COPIES_OF_A_WEIGHT * sum(sizes), "Training this network", "Make its layers smaller.")
        return next_creator(**keywords)

    try:
        with tf.variable_creator_scope(create):
            yield
    except ConfigError as error:
        # Keras raises a copy, with the layer's arguments wrapped around the message.
        if isinstance(error.__context__, ConfigError):
            raise error.__context__ from None
        raise


def _network(config: Config, inputs: Preprocessing, input_spec: Nest, action_spec: Nest, head: heads.Head) -> Network:
    factory = own_code.imported(config, "network") if config.network else PackedQNetwork
    offered = {
        "conv_layer_params": convolutions(config, inputs.frame_spec),
        "fc_layer_params": config.hidden,
        "dueling": config.dueling,
        "head": head,
        "layer_norm": config.layer_norm,
    }
    if not config.network:
        offered |= {"lstm_size": config.lstm_size, "advantage_scale": config.advantage_scale}
    elif config.lstm_size:
        raise ConfigError("lstm_size is for the built-in network. Give your own network its sizes in network_args.")
    if config.conv == "auto" and getattr(factory, "keeps_resolution", False):
        del offered["conv_layer_params"]
    accepted = inspect.signature(factory.__init__ if inspect.isclass(factory) else factory).parameters
    arguments = {name: value for name, value in offered.items() if name in accepted} | dict(config.network_args)
    network = factory(specs.split_mask(input_spec)[0], action_spec, **arguments)
    if not isinstance(network, Network):
        raise ConfigError(f"The network {config.network!r} made a {type(network).__name__}, not a TF-Agents Network.")
    return network


def _optimizer(config: Config, learning_rate: Callable[[], tf.Tensor], network: Network) -> Any:
    if config.muon:
        return GatedMuon(learning_rate, config.adam_epsilon, network.hidden_kernels)
    if not config.optimizer:
        return GatedAdam(learning_rate, config.adam_epsilon)
    with own_code.blaming(config, "optimizer"):
        optimizer = own_code.imported(config, "optimizer")(learning_rate)
    if not hasattr(optimizer, "apply_gradients"):
        raise ConfigError(f"The optimizer {config.optimizer!r} made a {type(optimizer).__name__}, not an optimizer.")
    return optimizer


def normalizer(config: Config, inputs: Preprocessing, is_exploring: bool) -> Normalizer:
    """Returns the normaliser of what `inputs` gives. A user's own network gets its integers as they are."""
    leaves = tf.nest.flatten(specs.split_mask(inputs.output_spec)[0])
    wanted = [config.normalize_observations and (leaf.dtype.is_floating or not config.network) for leaf in leaves]
    return Normalizer(inputs.output_spec, wanted, config.gamma if config.normalize_rewards else None, is_exploring)


def agent(
    config: Config,
    inputs: Preprocessing,
    input_spec: Nest,
    action_spec: Nest,
    learning_rate: Callable[[], tf.Tensor],
    terms: Terms,
) -> DqnAgent:
    """Returns an initialised agent for observations of `input_spec`, which began as the output of `inputs`."""
    head = _head(config, specs.split_mask(input_spec)[1], action_spec)
    loss = _LOSSES.get(config.loss) or own_code.imported(config, "loss")
    # A target network that is copied just before each round would choose what the online one does.
    is_copy = config.target_update_tau == 1 and config.steps_per_round % config.target_update_steps == 0
    with own_code.blaming(config, "network"), _within_memory():
        network = _network(config, inputs, input_spec, action_spec, head)
    optimizer = _optimizer(config, learning_rate, network)
    with own_code.blaming(config, "network"), _within_memory():
        head = brought(network, "head", heads.Head) or head
        is_whole_round = block_size(config, network, input_spec) == config.updates_per_round > 1
        built = (DdqnAgent if config.double and not (is_copy and is_whole_round) else DqnAgent)(
            time_step_spec(input_spec),
            action_spec,
            network,
            optimizer,
            n_step_update=config.n_step,
            target_update_tau=config.target_update_tau,
            td_errors_loss_fn=loss,
            gamma=config.gamma,
            reward_scale_factor=1.0 if config.normalize_rewards else config.reward_scale,
            train_step_counter=tf.Variable(0, False, dtype=tf.int64),
            head=head,
            max_gradient_norm=config.max_gradient_norm or None,
            jit_compile=None if config.xla == "auto" else config.xla,
            seed=config.seed,
            td_terms=dataclasses.replace(terms, additive=terms.additive and isinstance(head, heads.ScalarHead)),
        )
    built.initialize()
    return built


def block_size(config: Config, network: Network, input_spec: Nest) -> int:
    """Returns how many updates share a sample. Priorities and a recurrent state need a sample for each update."""
    if config.td_lambda == "off" or config.prioritized or tf.nest.flatten(network.state_spec):
        return 1
    numbers = config.batch_size * sum(leaf.shape.num_elements() for leaf in tf.nest.flatten(input_spec))
    most = min(_LARGEST_BLOCK, max(_MOST_BLOCK_NUMBERS // numbers, _SMALLEST_BLOCK), config.updates_per_round)
    return max((size for size in range(_SMALLEST_BLOCK, most + 1) if config.updates_per_round % size == 0), default=1)
