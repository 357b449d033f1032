"""An actor of Ape-X (Horgan et al., 2018): it plays with its own epsilon, and sends windows with their priorities."""

import math

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import StepType

from tfq_policies.config import Config
from tfq_policies.distributed import parts, rows
from tfq_policies.environments.lanes import Lanes
from tfq_policies.training.loops import direct_call, loop_for

STEPS_AT_A_TIME = 64
_LARGEST_EPSILON, _EPSILON_SPREAD = 0.4, 7


def epsilon_of(index: int, actors: int) -> float:
    """Returns Ape-X's epsilon, which falls geometrically from the first actor to the last."""
    return _LARGEST_EPSILON ** (1 + _EPSILON_SPREAD * index / max(actors - 1, 1))


def actor_config(config: Config, index: int, actors: int, epsilon: float, learner_steps: int) -> Config:
    """Returns the settings of an actor that joins at `learner_steps`, which also keeps it from repeating episodes."""
    # A step may come with a reset, and one lane of a vector environment may take every step.
    frames = 2 * (STEPS_AT_A_TIME + 1) + max(config.n_step, config.sequence_length) + 1 + config.frame_stack
    return config.replace(
        seed=parts.derived_seed(config.seed, index + 1, learner_steps),
        exploration="epsilon",
        epsilon=epsilon,
        learning_starts=math.ceil(max(config.learning_starts - learner_steps, 0) / actors),
        steps_per_round=1,
        prioritized=False,
        replay_capacity=frames,
    )


class _Player(parts.Collector):
    def windows(self, first: tf.Tensor, span: int) -> tuple[tf.Tensor, ...]:
        """Reads up to `span` whole windows of each lane, from its frame `first` on.

        Returns their rows, their priorities, which of them count, and each lane's first unread frame and frame to come.
        """
        frames = self.replay.frames
        end = tf.maximum(frames.cursors.frames - self._window + 1, first)
        times = first[:, None] + tf.range(span, dtype=tf.int64)
        lanes = tf.repeat(frames.every_lane(), span)
        window = frames.window(lanes, tf.reshape(times, [-1]), self._window)[0]
        counts = tf.reshape(times < end[:, None], [-1]) & tf.not_equal(window.step_type[:, 0], StepType.LAST)
        errors = self.agent.loss(window._replace(policy_info=())).extra.td_error
        priorities = rows.priorities(errors, self.config.priority_epsilon)
        return rows.pack(window), priorities, counts, tf.minimum(first + span, end), end


class Actor:
    """Plays `lanes` with the settings from `actor_config`. Its own short replay cuts the frames into windows."""

    def __init__(self, config: Config, lanes: Lanes) -> None:
        config = config.replace(replay_capacity=config.replay_capacity * lanes.size)
        player = self._player = _Player(config, lanes.observation_spec, lanes.action_spec, lanes.size)
        self._loop = loop_for(player, lanes)
        self._unread = np.zeros(lanes.size, np.int64)
        span = math.ceil(1.25 * STEPS_AT_A_TIME / lanes.size)
        self._windows = direct_call(
            player, lambda first: player.windows(first, span), tf.TensorSpec([lanes.size], tf.int64)
        )
        self._totals = direct_call(player, player.episode_totals)
        self._sent_totals = np.zeros(3)
        self._weights = list(player.policy.variables())
        self._load = direct_call(
            player, self._assign, [tf.TensorSpec(each.shape, each.dtype) for each in self._weights]
        )
        self.steps = 0

    def _assign(self, weights: list[tf.Tensor]) -> tuple[()]:
        for variable, value in zip(self._weights, weights, strict=True):
            variable.assign(value)
        # As in Ape-X, a first priority bootstraps from the weights that the actor has.
        self._player.agent.update_target(tf.constant(1, tf.int64), tau=1.0)
        return ()

    def fits(self, weights: list[np.ndarray]) -> bool:
        own = [(tuple(variable.shape), variable.dtype.as_numpy_dtype) for variable in self._weights]
        return [(weight.shape, weight.dtype) for weight in weights] == own

    def load(self, weights: list[np.ndarray]) -> None:
        self._load(weights)

    def play(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Takes some steps. Returns the rows that are now whole, their priorities, and the new episode totals."""
        self.steps = self._loop.run(self.steps + STEPS_AT_A_TIME)
        found, found_priorities, end = [], [], None
        while end is None or (self._unread < end).any():
            packed, priorities, counts, self._unread, end = self._windows([self._unread])
            found.append(packed[counts])
            found_priorities.append(priorities[counts])
        earlier, self._sent_totals = self._sent_totals, self._totals([])[0]
        return np.concatenate(found), np.concatenate(found_priorities), self._sent_totals - earlier
