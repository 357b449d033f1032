"""Builds the parts of a learner from a config."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import Trajectory

from tfq_policies.agents import traces
from tfq_policies.agents.td import Penalty, Terms
from tfq_policies.core import schedules
from tfq_policies.core.specs import Nest
from tfq_policies.errors import ConfigError
from tfq_policies.exploration.held import HeldEpsilonGreedy
from tfq_policies.exploration.strategies import AfterWarmUp, Boltzmann, EpsilonGreedy, Exploration
from tfq_policies.networks.normalization import Normalizer
from tfq_policies.policies.preprocessed import PreprocessedPolicy
from tfq_policies.replay.base import FrameBuffer
from tfq_policies.replay.prioritized import PrioritizedReplayBuffer
from tfq_policies.replay.uniform import UniformReplayBuffer
from tfq_policies.runs.config import Config
from tfq_policies.training import defaults, model, own_code
from tfq_policies.training.action_counts import ActionCounts
from tfq_policies.training.collector import Collector, frame_spec
from tfq_policies.training.counters import Counters
from tfq_policies.training.learner import Learner
from tfq_policies.training.updater import Rates, Updater, UpdateSchedule
from tfq_policies.xla.seeding import seeded

Clock = Callable[[], tf.Tensor]
"""Returns the number of environment steps so far."""

_LATE_LEARNING_RATE = 0.05


def replay(config: Config, data_spec: Trajectory, num_envs: int, window: int) -> FrameBuffer:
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
        beta=1.0,
        epsilon=config.priority_epsilon,
        **common,
    )


def exploration(
    config: Config, clock: Clock, units: Normalizer, is_standardized: bool
) -> tuple[Exploration, Callable[[], tf.Tensor]]:
    """Returns the way to explore, and its epsilon, or its temperature, which may be in standardised returns.

    Actions are random until learning starts, unless the run starts from trained weights.
    """

    def is_warming() -> tf.Tensor:
        return clock() < (0 if config.start_from else config.learning_starts)

    if config.exploration == "epsilon":
        strategy = (
            HeldEpsilonGreedy(config.hold_steps, lambda: units.sparsity) if config.hold_steps > 1 else EpsilonGreedy()
        )
        return strategy, lambda: tf.where(is_warming(), 1.0, schedules.at(config.epsilon, clock()))
    if config.exploration == "boltzmann":

        def temperature() -> tf.Tensor:
            return schedules.at(config.temperature, clock()) * (units.scale if is_standardized else 1.0)

        return AfterWarmUp(Boltzmann(), is_warming), temperature
    own = own_code.instance(config, "exploration", Exploration)
    return AfterWarmUp(own, is_warming), lambda: schedules.at(config.epsilon, clock())


def _rates(config: Config, stored: Config, clock: Clock) -> Rates:
    """`config` has the schedules that are "auto" in `stored`."""
    largest = max(np.ravel(config.learning_rate)[:2])

    def share() -> tf.Tensor:
        linear = schedules.at(config.learning_rate, clock()) / (largest or 1)
        if stored.learning_rate != "auto":
            return linear
        cosine = tf.sin(linear * np.pi / 2) ** 2
        # The small steps at the end average the noise away. Only a `QLearner` goes on beyond them.
        return tf.where(clock() > config.steps + config.steps_per_round, _LATE_LEARNING_RATE, cosine)

    return Rates(
        learning_rate=lambda: (
            largest * share() if stored.learning_rate == "auto" else schedules.at(config.learning_rate, clock())
        ),
        pace=lambda: share() ** 2,
        beta=lambda: schedules.at(config.priority_beta, clock()),
        novelty=(lambda: schedules.at(config.novelty, clock())) if config.novelty else None,
        recency=lambda: schedules.at(config.recency, clock()),
    )


def _terms(config: Config, stored: Config, clock: Clock, units: Normalizer, penalty: Penalty | None) -> Terms:
    if (td_lambda := config.td_lambda) == "off":
        return Terms(penalty=penalty)
    # Near misses count only in data that is mostly greedy, as that of a log, a game or a user's epsilon need not be.
    is_greedy = stored.epsilon == "auto" and not penalty

    def trace(errors: tf.Tensor, valid: tf.Tensor) -> traces.Trace:
        fitted, decay = traces.fitted(errors, valid), schedules.at(td_lambda, clock())
        # Errors say little about rewards that have seldom been seen, so those keep long traces to the end.
        tolerance = units.sparsity * schedules.linear(traces.MOST_TOLERANCE, 0.0, config.steps, clock())
        return traces.Trace(
            tf.maximum(fitted.decay, units.sparsity * decay) if stored.td_lambda == "auto" else decay,
            tf.maximum(fitted.tolerance, tolerance),
        )

    return Terms(
        lambda: schedules.at(td_lambda, clock()),
        trace if is_greedy and config.normalize_rewards and td_lambda else None,
        units.ceiling,
        (lambda: schedules.at(config.action_gap, clock())) if config.action_gap else None,
        penalty,
        additive=True,
    )


def learner(
    config: Config,
    observation_spec: Nest,
    action_spec: Nest,
    num_envs: int,
    *,
    period: int = 0,
    penalty: Penalty | None = None,
) -> Learner:
    """Returns every part of a run on `num_envs` environments, joined.

    Args:
        period: If not 0, the schedules start again after so many steps.
        penalty: A further term of the loss, for learning from logs. It sees standardised action values.
    """
    stored = defaults.for_task(config, observation_spec, num_envs, from_log=penalty is not None)
    config = defaults.with_schedules(stored)
    counters = Counters(len(ActionCounts(action_spec).names))
    clock = (lambda: counters.steps() % period) if period else counters.steps
    rates = _rates(config, stored, clock)
    with seeded(config.seed):
        inputs = model.preprocessing(config, observation_spec)
        units = model.normalizer(config, inputs, is_exploring=penalty is None)
        built = model.agent(
            config,
            inputs,
            units.output_spec,
            action_spec,
            rates.learning_rate,
            _terms(config, stored, clock, units, penalty),
        )
    window = built.train_sequence_length or config.sequence_length + 1
    frames = replay(config, frame_spec(inputs, built.policy), num_envs, window)
    explore = exploration(config, clock, units, stored.temperature == "auto")
    collector = Collector(
        inputs, units, built.policy, *explore, frames.add, counters, num_envs, config.gamma, config.seed
    )
    schedule = UpdateSchedule(*(getattr(config, name) for name in UpdateSchedule._fields))
    block = model.block_size(config, built.q_function.network, units.output_spec)
    updater = Updater(built, frames, units, counters, schedule, window, config.seed, rates, block)
    policy = PreprocessedPolicy(built.policy, inputs, normalizer=units)
    return Learner(stored, policy, collector, updater, counters)
