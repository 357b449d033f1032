"""Builds the parts of a learner from a config."""

import contextlib
import functools
import inspect
import math
import pkgutil
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.networks.network import Network
from tf_agents.trajectories import Trajectory, time_step_spec

from tfq_policies.agents.dqn import DdqnAgent, DqnAgent
from tfq_policies.agents.updates import GatedAdam
from tfq_policies.core import losses, schedules, specs
from tfq_policies.core.specs import Kind, Nest
from tfq_policies.errors import ConfigError, TfqError
from tfq_policies.exploration import strategies
from tfq_policies.networks import heads
from tfq_policies.networks.layouts import is_on_combinations
from tfq_policies.networks.packed import PackedQNetwork
from tfq_policies.networks.preprocessing import Preprocessing
from tfq_policies.networks.q_function import default_head
from tfq_policies.policies.preprocessed import PreprocessedPolicy
from tfq_policies.replay.base import FrameBuffer
from tfq_policies.replay.prioritized import PrioritizedReplayBuffer
from tfq_policies.replay.uniform import UniformReplayBuffer
from tfq_policies.runs.config import Config
from tfq_policies.system import memory
from tfq_policies.training.action_counts import ActionCounts
from tfq_policies.training.collector import Collector, frame_spec
from tfq_policies.training.counters import Counters
from tfq_policies.training.learner import Learner
from tfq_policies.training.updater import Updater, UpdateSchedule

Clock = Callable[[], tf.Tensor]
"""Returns the number of environment steps so far."""

_ATARI_CONVOLUTIONS = ((32, 8, 4), (64, 4, 2), (64, 3, 1))  # Mnih et al., 2015.
_SMALLEST_ATARI_SIDE = 36
# The online, target and best weights, their gradient and Adam's two moments.
_COPIES_OF_A_WEIGHT = 6


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds every generator that a Keras initializer may use, then gives Python's and NumPy's back as they were."""
    python, numpy = random.getstate(), np.random.get_state()
    tf.keras.utils.set_random_seed(seed)
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


def _imported(config: Config, key: str) -> Any:
    named = getattr(config, key)
    try:
        return pkgutil.resolve_name(named) if isinstance(named, str) else named
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigError(f"Cannot import the {key} {named!r}: {error}. Write it as module:name.") from error


@contextlib.contextmanager
def _blaming(config: Config, key: str) -> Iterator[None]:
    """Reports the failure of a user's own network or preprocessor as that of its setting."""
    try:
        yield
    except Exception as error:
        if isinstance(error, TfqError) or not getattr(config, key):
            raise
        raise ConfigError(f"The {key} {getattr(config, key)!r} failed: {type(error).__name__}: {error}") from error


def preprocessing(config: Config, observation_spec: Nest) -> Preprocessing:
    """A class is instantiated with `preprocessor_args`, and a function is called with them after the features."""
    with _blaming(config, "preprocessor"):
        function: Any = _imported(config, "preprocessor") if config.preprocessor else None
        if inspect.isclass(function):
            function = function(**config.preprocessor_args)
        elif config.preprocessor_args:
            function = functools.partial(function, **config.preprocessor_args)
        return Preprocessing(observation_spec, function, config.frame_stack)


def _head(config: Config, mask_spec: Nest, action_spec: Nest) -> heads.Head:
    joint = config.joint or (mask_spec is not None and is_on_combinations(mask_spec, action_spec))
    kinds: dict[str, Callable[..., heads.Head]] = {
        "auto": heads.ScalarHead if config.action_bins else type(default_head(action_spec)),
        "scalar": heads.ScalarHead,
        "c51": functools.partial(heads.CategoricalHead, config.atoms, config.v_min, config.v_max),
        "qr": functools.partial(heads.QuantileHead, config.quantiles),
        "iqn": functools.partial(heads.ImplicitQuantileHead, config.quantiles),
        "naf": heads.QuadraticHead,
    }
    return kinds[config.head](joint=joint, bins=config.action_bins)


def convolutions(config: Config, observation_spec: Nest) -> Any:
    """Returns the built-in network's convolutions, if it has any."""
    if config.conv != "auto":
        return config.conv
    leaves = tf.nest.flatten(specs.split_mask(observation_spec)[0])
    grids = [leaf.shape for leaf in leaves if leaf.shape.rank >= 2]
    if not any(leaf.shape.rank == 3 or specs.kind_of(leaf) is Kind.PIXELS for leaf in leaves):
        return None
    if min(sorted(shape)[-2] for shape in grids) >= _SMALLEST_ATARI_SIDE:
        return _ATARI_CONVOLUTIONS
    return ((16, 3, 1),) if min(min(shape[:2]) for shape in grids) >= 3 else None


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


def _network(config: Config, inputs: Preprocessing, action_spec: Nest, head: heads.Head) -> Network:
    factory = _imported(config, "network") if config.network else PackedQNetwork
    offered = {
        "conv_layer_params": convolutions(config, inputs.frame_spec),
        "fc_layer_params": config.hidden,
        "dueling": config.dueling,
        "head": head,
        "layer_norm": config.layer_norm,
    }
    if factory is PackedQNetwork:
        offered["lstm_size"] = config.lstm_size
    elif config.lstm_size:
        raise ConfigError("lstm_size is for the built-in network. Give your own network its sizes in network_args.")
    if config.conv == "auto" and getattr(factory, "keeps_resolution", False):
        del offered["conv_layer_params"]
    accepted = inspect.signature(factory.__init__ if inspect.isclass(factory) else factory).parameters
    arguments = {name: value for name, value in offered.items() if name in accepted} | dict(config.network_args)
    network = factory(specs.split_mask(inputs.output_spec)[0], action_spec, **arguments)
    if not isinstance(network, Network):
        raise ConfigError(f"The network {config.network!r} made a {type(network).__name__}, not a TF-Agents Network.")
    return network


def agent(config: Config, inputs: Preprocessing, action_spec: Nest, clock: Clock) -> DqnAgent:
    """Returns an initialised agent that acts on the output of `inputs`."""
    head = _head(config, specs.split_mask(inputs.output_spec)[1], action_spec)
    optimizer = GatedAdam(lambda: schedules.at(config.learning_rate, clock()), config.adam_epsilon)
    with _blaming(config, "network"), _within_memory():
        network = _network(config, inputs, action_spec, head)
        built = (DdqnAgent if config.double else DqnAgent)(
            time_step_spec(inputs.output_spec),
            action_spec,
            network,
            optimizer,
            n_step_update=config.n_step,
            target_update_tau=config.target_update_tau,
            td_errors_loss_fn=getattr(losses, config.loss),
            gamma=config.gamma,
            reward_scale_factor=config.reward_scale,
            train_step_counter=tf.Variable(0, False, dtype=tf.int64),
            head=getattr(network, "head", head),
            max_gradient_norm=config.max_gradient_norm or None,
            jit_compile=None if config.xla == "auto" else config.xla,
            seed=config.seed,
        )
    built.initialize()
    return built


def replay(config: Config, data_spec: Trajectory, num_envs: int, window: int, clock: Clock) -> FrameBuffer:
    """Returns the replay of `num_envs` environments, which must hold windows of `window` frames."""
    length, needed = config.replay_capacity // num_envs, window + config.frame_stack
    if length < needed:
        raise ConfigError(
            f"replay_capacity must be at least {needed * num_envs:,}, to hold {needed} frames for each of {num_envs} "
            f"environments, but is {config.replay_capacity:,}."
        )
    common: dict[str, Any] = {"device": "", "frame_stack": config.frame_stack, "seed": config.seed}
    if not config.prioritized:
        return UniformReplayBuffer(data_spec, num_envs, length, **common)
    return PrioritizedReplayBuffer(
        data_spec,
        num_envs,
        length,
        alpha=config.priority_alpha,
        beta=lambda: schedules.at(config.priority_beta, clock()),
        epsilon=config.priority_epsilon,
        **common,
    )


def exploration(config: Config, clock: Clock) -> tuple[strategies.Exploration, Callable[[], tf.Tensor]]:
    """Returns the way to explore, and its epsilon or temperature. Actions are random until learning starts."""

    def is_warming() -> tf.Tensor:
        return clock() < config.learning_starts

    if config.exploration == "epsilon":
        return strategies.EpsilonGreedy(), lambda: tf.where(is_warming(), 1.0, schedules.at(config.epsilon, clock()))
    return strategies.AfterWarmUp(strategies.Boltzmann(), is_warming), lambda: schedules.at(config.temperature, clock())


def learner(config: Config, observation_spec: Nest, action_spec: Nest, num_envs: int) -> Learner:
    """Returns every part of a run on `num_envs` environments, joined."""
    counters = Counters(len(ActionCounts(action_spec).names))
    with seeded(config.seed):
        inputs = preprocessing(config, observation_spec)
        built = agent(config, inputs, action_spec, counters.steps)
    window = built.train_sequence_length or config.sequence_length + 1
    frames = replay(config, frame_spec(inputs, built.policy), num_envs, window, counters.steps)
    schedule = UpdateSchedule(*(getattr(config, name) for name in UpdateSchedule._fields))
    explore = exploration(config, counters.steps)
    collector = Collector(inputs, built.policy, *explore, frames.add, counters, num_envs, config.gamma, config.seed)
    updater = Updater(built, frames, counters, schedule, window, config.seed)
    return Learner(config, PreprocessedPolicy(built.policy, inputs), collector, updater, counters)
