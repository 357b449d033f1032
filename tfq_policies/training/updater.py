"""The half of training that meets the replay: it makes the updates that the clock says are due."""

from typing import NamedTuple

import tensorflow as tf
from tf_agents.trajectories import Trajectory

from tfq_policies.agents.dqn import DqnAgent
from tfq_policies.core import randomness
from tfq_policies.core.specs import Nest
from tfq_policies.replay.base import FrameBuffer
from tfq_policies.replay.prioritized import PrioritizedReplayBuffer
from tfq_policies.training.counters import Counters
from tfq_policies.xla.loops import repeat, when

_SAMPLING_STREAM = 1


class UpdateSchedule(NamedTuple):
    """When updates fall due, and how large they are. The fields are the settings of the same names."""

    batch_size: int
    steps_per_round: int
    updates_per_round: int
    learning_starts: int
    target_update_steps: int

    def next_round(self, steps: int) -> int:
        """Returns the step at which the next updates are due."""
        return (max(steps, self.learning_starts - 1) // self.steps_per_round + 1) * self.steps_per_round

    def rounds(self, steps: tf.Tensor) -> tf.Tensor:
        """Returns how many rounds have fallen due in so many steps."""
        return steps // self.steps_per_round - max(self.learning_starts - 1, 0) // self.steps_per_round


def first_state(window: Trajectory) -> Nest:
    """Returns the network's state as it was when each of the windows `[B, T]` began."""
    return tf.nest.map_structure(lambda leaf: leaf[:, 0], window.policy_info)


class Updater(tf.Module):
    """Trains `agent` on windows of `window` frames from `replay`. It runs eagerly or under XLA."""

    def __init__(
        self, agent: DqnAgent, replay: FrameBuffer, counters: Counters, schedule: UpdateSchedule, window: int, seed: int
    ) -> None:
        super().__init__(name="updater")
        self.agent, self.replay, self.schedule, self.window = agent, replay, schedule, window
        self._counters, self._seed = counters, seed

    def learn(self) -> tf.Tensor:
        """Brings the target network and the updates up to the clock. Says whether every update was finite."""
        due = self.catch_up()
        return repeat(due * tf.cast(self.replay.can_sample(self.window), tf.int64), self.update)

    def catch_up(self) -> tf.Tensor:
        """Brings the target network up to the clock, and returns the number of updates that have fallen due."""
        schedule, counts, steps = self.schedule, self._counters.read(), self._counters.steps()
        # Nothing reads the target network or changes the online one between rounds, so this is never late.
        target_updates = steps // schedule.target_update_steps - tf.cast(counts.target_updates, tf.int64)
        when(target_updates > 0, lambda: self.agent.update_target(target_updates))
        rounds = tf.maximum(schedule.rounds(steps) - tf.cast(counts.rounds, tf.int64), 0)
        self._counters.add(rounds=rounds, target_updates=target_updates)
        return rounds * schedule.updates_per_round

    def update(self) -> tf.Tensor:
        """Makes one update, and says whether it was finite."""
        window, info = self.sample(self.schedule.batch_size)
        update = self.agent.learn(window, getattr(info, "weights", None), first_state(window))
        if isinstance(self.replay, PrioritizedReplayBuffer):
            self.replay.update_priorities(info.ids, update.info.extra.td_error)
        error = tf.reduce_mean(tf.abs(update.info.extra.td_error))
        return self.count(update.is_finite, update.info.loss, error, update.gradient_norm)

    def sample(self, rows: int) -> tuple[Trajectory, Nest]:
        """Returns the windows of the next update, and the replay's info."""
        seed = randomness.counted(self._seed, self.agent.update_count, _SAMPLING_STREAM)
        return self.replay.sample(rows, self.window, seed)

    def count(self, is_finite: tf.Tensor, loss: tf.Tensor, td_error: tf.Tensor, gradient_norm: tf.Tensor) -> tf.Tensor:
        """Adds an update to the totals if it `is_finite`, which is returned."""
        figures = {"losses": loss, "td_errors": td_error, "gradient_norms": gradient_norm}
        self._counters.add(updates=is_finite, **{name: tf.where(is_finite, each, 0) for name, each in figures.items()})
        return is_finite
