"""The learner of a run with actors: it stores their rollouts, and updates as if it had taken their steps itself."""

import contextlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import StepType, Trajectory

from tfq_policies.core import specs
from tfq_policies.distributed import actor, actor_pool, parts
from tfq_policies.distributed.actor import Rollout
from tfq_policies.environments.sources import Source
from tfq_policies.runs.config import Config
from tfq_policies.training import builders, defaults, faults, game_defaults, migrations
from tfq_policies.training.env_task import EnvTask
from tfq_policies.training.loops import Loop
from tfq_policies.xla.direct_call import direct_call

type Take = Callable[[int, list[np.ndarray]], tuple[int, Rollout] | None]


class CentralLoop(Loop):
    """Learns from what `take` gives. The replay has a ring for each environment of each actor."""

    def __init__(self, task: EnvTask, take: Take, on_notice: Callable[[str], object]) -> None:
        self._learner = learner = task.learner
        self._take, self._on_notice, self._info_means = take, on_notice, task.info_means
        self._num_envs, self._longest = task.env_batch.size, actor.longest_rollout(task.env_batch)
        rows = (learner.collector.frame_spec, tf.TensorSpec([], tf.bool))
        rows = specs.batched(specs.batched(rows, self._num_envs), self._longest)
        self._learn = direct_call(learner.config.xla, self._learn_from, tf.TensorSpec([5], tf.int64), *rows)
        self._weights = direct_call(False, lambda: [tf.identity(each) for each in learner.policy.variables()])
        self._steps = int(learner.counters.steps())
        # A checkpoint of format 1 has no replay, so a new one is filled with steps that the clock leaves out.
        has_replay = learner.updater.replay.num_frames() > 0
        self._uncounted = 0 if has_replay else min(self._steps, learner.config.learning_starts)
        self._latest: dict[int, tuple[str, int]] = {}
        self._row = self._length = 0

    def _learn_from(self, place: tf.Tensor, frames: Trajectory, is_real: tf.Tensor) -> tf.Tensor:
        """Stores the rows of a rollout, and updates after each. Returns the next row, the clock and a fault."""
        learner = self._learner
        index, first, length, until, counts = tf.unstack(place)
        actors = learner.collector.num_envs // self._num_envs
        is_own = tf.repeat(tf.equal(tf.range(actors, dtype=tf.int64), index), self._num_envs)

        def step(row: tf.Tensor, _: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            frame, active = tf.nest.map_structure(
                lambda leaf: tf.concat([tf.gather(leaf, row)] * actors, axis=0), (frames, is_real)
            )
            learner.collector.observer(frame, active & is_own)
            stepped = active & is_own & tf.not_equal(frame.next_step_type, StepType.FIRST)
            learner.counters.add(steps=counts * tf.math.count_nonzero(stepped))
            return row + 1, learner.updater.learn()

        def goes_on(row: tf.Tensor, is_finite: tf.Tensor) -> tf.Tensor:
            return (row < length) & (learner.counters.steps() < until) & is_finite

        row, is_finite = tf.while_loop(goes_on, step, (first, tf.constant(True)), parallel_iterations=1)
        return tf.stack([row, learner.counters.steps(), faults.Fault.DIVERGED.code(~is_finite)])

    def run(self, until: int) -> int:
        """It returns early while no actor answers, so that the job can answer a signal."""
        while self._steps < until and (self._row < self._length or self._next_rollout()):
            place = np.array([self._index, self._row, self._length, until, self._uncounted <= 0], np.int64)
            self._row, self._steps, fault = self._learn([place, *self._leaves])[0].tolist()
            faults.report(fault, self._steps)
            if self._row == self._length:
                self._learner.counters.values.assign_add(self._totals)
                self._uncounted -= actor.rollout_steps(self._num_envs)
        return self._steps

    def _next_rollout(self) -> bool:
        if (taken := self._take(self._steps, self._weights([]))) is None:
            return False
        self._index, rollout = taken
        stream, number = self._latest.get(self._index, (rollout.stream, 0))
        self._latest[self._index] = rollout.stream, rollout.number
        if rollout.stream != stream:
            self._on_notice(f"Actor {self._index} was restarted.")
        frames = rollout.frames if (rollout.stream, rollout.number) == (stream, number + 1) else _after_a_gap(rollout)
        self._info_means.add_totals(rollout.info)
        self._row, self._length, self._totals = 0, len(rollout.is_real), rollout.totals
        self._leaves = [_padded(leaf, self._longest) for leaf in tf.nest.flatten((frames, rollout.is_real))]
        return True


def _padded(leaf: np.ndarray, length: int) -> np.ndarray:
    return np.concatenate([leaf, np.zeros((length - len(leaf), *leaf.shape[1:]), leaf.dtype)])


def _after_a_gap(rollout: Rollout) -> Trajectory:
    """Returns frames that the replay will not join to those before, since an answer was lost in between."""
    step_type = rollout.frames.step_type
    is_earliest = rollout.is_real.cumsum(axis=0) == 1
    step_type = np.where(is_earliest & (step_type == StepType.MID), StepType.FIRST, step_type)
    return rollout.frames._replace(step_type=step_type)


class ActorTask(EnvTask):
    """Training with `actors` on the Ray at `address`, or on a private one. `stack` ends them."""

    def __init__(
        self,
        env: Source,
        config: Config,
        stack: contextlib.ExitStack,
        actors: int,
        address: str | None,
        on_notice: Callable[[str], object],
    ) -> None:
        parts.require_copies(env)
        self._env, self._stack, self._actors, self._address, self._on_notice = env, stack, actors, address, on_notice
        # Left to "auto", the actors share the environments that one process would have. Each has two or more, since
        # a call to the network costs as much for one.
        alone = defaults.before_opening(game_defaults.for_id(config, env) if isinstance(env, str) else config, env)
        config = defaults.filled(config, num_envs=max(math.ceil(alone.num_envs / actors), min(alone.num_envs, 2)))
        super().__init__(env, config, stack, lambda *_: self._start_actors())
        self.description["the number of actors"] = str(actors)

    @property
    def num_envs(self) -> int:
        return self._actors * self.env_batch.size

    def _start_actors(self) -> Loop:
        config = self.learner.config
        config = config.replace(replay_capacity=self._smallest_replay(self.learner.updater.window), prioritized=False)
        task = parts.describe_task(self.env_batch)
        self._stack.enter_context(actor_pool.connected(self._address, self._actors))
        pool = actor_pool.ActorPool(self._actors, self._env, config, task, self._on_notice)
        self._stack.callback(pool.close)
        return CentralLoop(self, pool.take, self._on_notice)

    def _smallest_replay(self, window: int) -> int:
        return (window + self.learner.config.frame_stack) * self.env_batch.size

    def stored_form(self, version: int) -> tuple[Any, Callable[[], None]]:
        stored, finish = super().stored_form(version)
        if version == 1:
            # Its learner had one actor's environments, and the smallest replay, which stayed empty.
            config, batch = self.learner.config, self.env_batch
            config = config.replace(
                replay_capacity=self._smallest_replay(max(config.n_step, config.sequence_length) + 1)
            )
            small = builders.learner(config, batch.observation_spec, batch.action_spec, batch.size)
            unused = migrations.stored_form(small, version)[0]
            stored.replay, stored._lanes = unused.replay, unused._lanes
        return stored, finish
