"""Gives a turn-based game the settings that suit it, wherever the user has left one alone."""

import contextlib

import numpy as np
import tensorflow as tf

from tfq_policies.core import specs
from tfq_policies.core.specs import Nest
from tfq_policies.environments.games.batches import GameBatch
from tfq_policies.environments.games.sources import is_game_id
from tfq_policies.environments.games.traits import Traits
from tfq_policies.environments.sources import open_batch
from tfq_policies.errors import ConfigError
from tfq_policies.networks import features
from tfq_policies.runs.config import Config
from tfq_policies.runs.settings import Default
from tfq_policies.training import tasks
from tfq_policies.training.defaults import filled

# In `Traits.complexity`, tic-tac-toe has 12, dots and boxes on 2 by 2 has 20, and Connect Four has 41.
_TINY, _SMALL = 15, 35
_TINY_STEPS, _SMALL_STEPS, _LARGE_STEPS = 100_000, 400_000, 5_000_000
_BATCH_SIZE = 256
_RANDOM_MOVES_IN_A_LARGE_GAME = 3
_BOARD_CONVOLUTIONS = ((64, 4, 1),)
_SMALLEST_BOARD_SIDE = 5


def for_id(config: Config, env_id: str) -> Config:
    """Returns the settings that a run on `env_id` will have if that is a game, and otherwise `config`."""
    if not (is_game_id(env_id) or ":" in env_id):
        return config
    with contextlib.closing(open_batch(tasks.training_source(env_id, config))) as batch:
        return for_game(config, batch) if isinstance(batch, GameBatch) else config


def for_game(config: Config, batch: GameBatch) -> Config:
    """Returns the settings for the game of `batch`."""
    traits = batch.traits
    if traits.negamax and (config.lstm_size or config.frame_stack > 1 or config.novelty not in ("auto", 0)):
        raise ConfigError(
            "In this game both seats see everything and share one sequence of steps, so it takes no lstm_size, "
            "frame_stack or novelty."
        )
    config = _with_lengths(config, traits)
    if traits.seat_planes and not (traits.needs_seat or config.preprocessor):
        axis, *planes = traits.seat_planes
        config = config.replace(
            preprocessor="tfq_policies:MoverFirst", preprocessor_args={"axis": axis, "planes": planes}
        )
    return _with_learning(_with_network(config, traits, batch.observation_spec), traits)


def _chosen(config: Config, **values: int) -> Config:
    return config.replace(**{key: value for key, value in values.items() if isinstance(getattr(config, key), Default)})


def _with_lengths(config: Config, traits: Traits) -> Config:
    size = traits.complexity
    config = _chosen(config, steps=_TINY_STEPS if size < _TINY else _SMALL_STEPS if size < _SMALL else _LARGE_STEPS)
    tenth = max(config.steps // 10, 10_000)
    config = _chosen(config, eval_episodes=400, report_steps=tenth // 10, checkpoint_steps=max(tenth, 100_000))
    return filled(config, eval_steps=2 * tenth if config.steps <= _SMALL_STEPS else tenth)


def _with_network(config: Config, traits: Traits, observation_spec: Nest) -> Config:
    leaves = tf.nest.flatten(specs.split_mask(observation_spec)[0])
    sides = [min(leaf.shape[axis] for axis in axes) for leaf in leaves if (axes := features.image_axes(leaf))]
    if config.network:
        return config
    if traits.complexity >= _SMALL and max(sides, default=0) >= _SMALLEST_BOARD_SIDE:
        return filled(config, conv=_BOARD_CONVOLUTIONS, hidden=(256, 128))
    return filled(config, conv=(), hidden=(128 if config.steps <= _TINY_STEPS else 256,) * 3)


def _with_learning(config: Config, traits: Traits) -> Config:
    steps = config.steps
    if not traits.negamax:
        # To each seat, the others' random moves are part of the game, so they must become rare.
        epsilon = (1.0, 0.05, steps // 2)
    elif traits.complexity < _SMALL:
        # A minimax value does not depend on how the games are played, and an opponent may lead anywhere.
        epsilon = (1.0, 0.6, steps // 10)
        # Moves are so often random that a trace would add little but noise to the last, exact values.
        config = filled(config, td_lambda=(0.7, 0.0, steps))
    else:
        epsilon = (1.0, min(_RANDOM_MOVES_IN_A_LARGE_GAME / traits.length, 0.3), steps // 20)
        config = _for_strong_play(config, traits.stake)
    period = int(np.clip(2 ** (steps // 200).bit_length(), 32, 1024))
    config = filled(
        config,
        num_envs=period // 8,
        overlap=False,
        batch_size=_BATCH_SIZE,
        epsilon=epsilon[1] if config.start_from else epsilon,
        replay_capacity=int(np.clip(steps, 100_000, 400_000)),
    )
    if config.updates_per_round != "auto":
        return config
    config = filled(config, steps_per_round=period, target_update_steps=period)
    # A long run replays each step 4 times, and a short one 16.
    replays = 16 if steps <= _SMALL_STEPS // 2 else 8 if steps <= _SMALL_STEPS else 4
    return filled(config, updates_per_round=max(config.steps_per_round * replays // config.batch_size, 1))


def _for_strong_play(config: Config, stake: float) -> Config:
    """A large game cannot be learnt whole, so it keeps to the long games that good players have."""
    config = filled(config, layer_norm=False, advantage_scale=1.0, recency=3.0)
    if config.epsilon != "auto" or not config.normalize_rewards:
        return config
    return filled(
        config,
        exploration="boltzmann",
        temperature=(stake * (0.05 if config.start_from else 0.3), stake * 0.05, config.steps // 2),
        action_gap=(0.7, 0.0, config.steps * 9 // 10),
    )
