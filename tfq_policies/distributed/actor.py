"""An actor: it steps environments of its own with the learner's weights, and returns the frames."""

import math
import uuid
from typing import NamedTuple, cast

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import Trajectory

from tfq_policies.distributed import parts
from tfq_policies.environments.games.batches import SeatBatch
from tfq_policies.environments.sources import EnvBatch, Source, open_batch
from tfq_policies.errors import ConfigError
from tfq_policies.runs.config import Config
from tfq_policies.training import builders, tasks
from tfq_policies.training.info_means import InfoMeans
from tfq_policies.training.loops import loop_for
from tfq_policies.training.recorder import Recorder
from tfq_policies.xla.direct_call import direct_call

# A call to an actor costs about as much as some tens of quick steps.
_FEWEST_STEPS, _FEWEST_STEPS_OF_AN_ENV = 64, 8


class Rollout(NamedTuple):
    """What an actor returns from one call.

    Attributes:
        frames: `[T, num_envs]`, of which those that are `is_real` count.
        totals: What to add to the learner's counters for the episodes and actions.
        info: The sum and count of each number in the environments' `info`.
        stream: Names the actor's life: it changes with a restart.
        number: Counts the rollouts of that stream.
    """

    frames: Trajectory
    is_real: np.ndarray
    totals: np.ndarray
    info: dict[str, list[float]]
    stream: str
    number: int


def rollout_steps(num_envs: int) -> int:
    return max(_FEWEST_STEPS, _FEWEST_STEPS_OF_AN_ENV * num_envs)


def longest_rollout(batch: EnvBatch) -> int:
    """Returns the largest `T`. An episode's start is a frame but no step, and the seats of a game move in turn."""
    seats = batch.seats if isinstance(batch, SeatBatch) else 1
    return seats * (2 * math.ceil(rollout_steps(batch.size) / batch.size) + 3)


class Actor:
    """Collects with `config`, whose seed is its own. It refuses an environment other than the learner's `task`."""

    def __init__(self, env: Source, config: Config, task: dict[str, str]) -> None:
        self.env_batch = batch = open_batch(tasks.training_source(env, config), config.num_envs, config.seed)
        if (own := parts.describe_task(batch)) != task:
            raise ConfigError(f"Its environment is {own}, but the learner's is {task}.")
        learner = builders.learner(config, batch.observation_spec, batch.action_spec, batch.size)
        self._recorder = Recorder(learner.collector.frame_spec, longest_rollout(batch), batch.size)
        learner.collector.observer = self._recorder
        self._counters, self._weights = learner.counters, list(learner.policy.variables())
        weight_specs = [tf.TensorSpec(each.shape, each.dtype) for each in self._weights]
        self._begin = direct_call(False, self._load, tf.TensorSpec([], tf.int64), weight_specs)
        self._read = direct_call(False, lambda: (*self._recorder.read(), self._recorder.length.read_value()))
        self._info_means = InfoMeans(batch)
        self._loop = loop_for(learner, cast(EnvBatch, self._info_means), learns=False)
        self._stream, self._number, self._steps = uuid.uuid4().hex, 0, 0

    def _load(self, steps: tf.Tensor, weights: list[tf.Tensor]) -> tuple[()]:
        for variable, value in zip(self._weights, weights, strict=True):
            variable.assign(value)
        self._counters.add(steps=steps - self._counters.steps())
        self._recorder.length.assign(0)
        return ()

    def collect(self, steps: int, weights: list[np.ndarray]) -> Rollout:
        """Acts with `weights`, and explores as is due at the learner's `steps`."""
        if [weight.shape for weight in weights] != [tuple(variable.shape) for variable in self._weights]:
            raise ConfigError("Its network is not the learner's. Run the same code on every machine.")
        steps = max(steps, self._steps)
        self._begin([np.array(steps, np.int64), *weights])
        self._steps = self._loop.run(steps + rollout_steps(self.env_batch.size))
        frames, is_real, length = self._read.pack(self._read([]))
        assert length <= len(is_real), "The rollout is longer than longest_rollout allows."
        # Copies, since a result can share its memory with a variable.
        frames, is_real = tf.nest.map_structure(lambda leaf: np.array(leaf[:length]), (frames, is_real))
        counts, actions = self._counters.take()
        self._number += 1
        totals = np.concatenate([counts._replace(steps=0, batches=0), actions])
        return Rollout(frames, is_real, totals, self._info_means.take_totals(), self._stream, self._number)
