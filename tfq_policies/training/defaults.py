"""Gives each setting that is "auto" a value that fits the task and the length of the run.

Sizes are resolved once, and stored with the run. Schedules stay "auto", so that they follow a run that is lengthened.
"""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from tfq_policies.core import specs
from tfq_policies.core.specs import Nest
from tfq_policies.errors import ConfigError
from tfq_policies.runs.config import Config
from tfq_policies.xla.table import row_bytes

_UPDATES, _ROUNDS = 25_000, 400
_STEPS_PER_ENV, _LONG_RUN = 3_000, 250_000
_EXPLORING_STEPS = 20_000
_REPLAY_BYTES = 3e9
_FEW_FEATURES, _LARGE_IMAGE = 64, 2_000  # Numbers in one observation.
_MANY_ENVS, _FEWEST_STEPS_PER_ENV = 64, 200


def filled(config: Config, **values: Any) -> Config:
    """Returns `config` with `values` in place of those that are "auto"."""
    return config.replace(**{key: value for key, value in values.items() if getattr(config, key) == "auto"})


def _power_of_two(about: float, low: int, high: int) -> int:
    return 2 ** round(math.log2(np.clip(about, low, high)))


def before_opening(config: Config, env: object) -> Config:
    """Resolves what is needed to open `env`."""
    return filled(config, num_envs=_power_of_two(config.steps / _STEPS_PER_ENV, 1, 8 if config.steps < 300_000 else 32))


def for_task(config: Config, observation_spec: Nest, num_envs: int, from_log: bool = False) -> Config:
    """Resolves the other sizes, once the environments are open."""
    steps, features = config.steps, tf.nest.flatten(specs.split_mask(observation_spec)[0])
    if num_envs > _MANY_ENVS and 0 < steps < _FEWEST_STEPS_PER_ENV * num_envs and config.updates_per_round == "auto":
        raise ConfigError(
            f"{num_envs:,} environments would take only {steps // num_envs} of the {steps:,} steps each, which is too "
            f"few to learn from. Lower num_envs, or raise steps to {_FEWEST_STEPS_PER_ENV * num_envs:,} or more."
        )
    is_large = any(leaf.shape.rank > 1 and leaf.shape.num_elements() >= _LARGE_IMAGE for leaf in features)
    config = filled(config, joint=False, advantage_scale=0.1, muon=False) if from_log else config
    # A short run must learn much from each step, and a long one can afford not to.
    updates_per_step = np.clip(_UPDATES / max(steps, 1), 1 / 16, 1 / 4 if is_large else 1 / 2)
    period = max(_power_of_two(steps / _ROUNDS, 32, 1024), num_envs)
    if config.updates_per_round not in ("auto", 0):
        config = filled(config, steps_per_round=round(config.updates_per_round / updates_per_step))
    config = filled(config, steps_per_round=period)
    updates = config.steps_per_round * updates_per_step
    has_fixed_support = config.head == "c51" and "auto" not in (config.v_min, config.v_max)
    config = filled(
        config.replace(normalize_rewards=False) if has_fixed_support else config,
        num_envs=num_envs,
        overlap=True,
        exploration="epsilon",
        batch_size=32 if is_large else 128,
        updates_per_round=max(round(updates), 1) if updates < 16 else 16 * round(updates / 16),
        learning_starts=max(min(steps // 10, 1_000), steps // 200),
        target_update_steps=period,
        # A long run forgets its early play, or the states that only a good policy reaches would stay rare.
        replay_capacity=int(min(np.clip(steps // 10, 100_000, 1_000_000), _REPLAY_BYTES / row_bytes(observation_spec))),
    )
    is_wide = sum(leaf.shape.num_elements() for leaf in features) > _FEW_FEATURES
    config = _with_network(config, is_wide, is_large)
    # Where each update has windows of its own, every step of them costs a pass through the network.
    n_step = 32 if config.epsilon == "auto" and not (is_wide or from_log) else 16
    n_step = 4 if config.prioritized or config.updates_per_round < 8 or config.td_lambda == "off" else n_step
    room = config.replay_capacity // num_envs - config.frame_stack - 1
    return filled(config, n_step=int(np.clip(room, 1, n_step)), advantage_scale=_advantage_scale(config))


def _with_network(config: Config, is_wide: bool, is_large: bool) -> Config:
    """Muon trains a deep network well, but costs the cube of a layer's width."""
    is_ours = config.hidden == "auto" and not (config.network or config.optimizer or config.layer_norm is False)
    config = filled(config, layer_norm=True, muon=is_ours and not is_large)
    deep = (128, 64, 64) if is_wide else (64,) * 4
    return filled(config, hidden=(512,) if is_large else deep if config.muon else (128, 128))


def _advantage_scale(config: Config) -> float:
    """Returns as little as lets the advantages still reach their size, which takes updates and hidden units."""
    if not config.normalize_rewards or config.head == "c51" or config.learning_rate != "auto":
        return 1.0
    width = (config.hidden or [1])[-1] * (2 if config.muon else 1)
    reach = config.steps * config.updates_per_round / config.steps_per_round * width
    return float(np.clip(0.3 * _UPDATES * 128 / max(reach, 1), 0.3, 1).round(2))


def with_schedules(config: Config) -> Config:
    """Resolves what follows `steps` as it is now. A run that starts from trained weights is gentler."""
    steps, is_ours = config.steps, config.epsilon == "auto" and config.exploration == "epsilon"
    is_warm = bool(config.start_from)
    may_be_sparse = is_ours and config.normalize_rewards and not is_warm
    # A long run learns from each step only a few times, so it must take more from each.
    is_sparing = is_ours and 8 * config.updates_per_round <= config.steps_per_round
    haste = float(np.clip(math.sqrt(steps / _LONG_RUN), 1, 2)) if is_sparing else 1.0
    learning_rate = (2e-3 * haste if config.batch_size > 32 else 5e-4) * (0.3 if is_warm else 1)
    # What a task hides is no sooner found in a short run.
    exploring = max(steps // 5, min(steps // 2, _EXPLORING_STEPS))
    return filled(
        config,
        learning_rate=(learning_rate, 0.0, steps),
        epsilon=(0.1 if is_warm else 1.0, float(np.clip(2_000 / max(steps, 1), 0.005, 0.02)), exploring),
        temperature=(0.02 if is_warm else 0.3, 0.005, steps // 5),
        hold_steps=100 if is_ours else 1,
        novelty=(0.1, 0.0, steps // 2) if may_be_sparse else 0.0,
        # It fades out, so that the last values are the task's own.
        action_gap=(0.9, 0.0, steps * 7 // 10) if is_ours and config.normalize_rewards else 0.0,
        recency=2.0 if is_ours and not config.data else 1.0,
        # Long returns spread news quickly, and short ones have less noise.
        td_lambda=(0.9, 0.7, steps),
        priority_beta=(0.4, 1.0, steps),
    )
