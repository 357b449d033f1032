"""The half of training that meets the replay: it makes the updates that the clock says are due."""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf
from tf_agents.trajectories import Trajectory

from tfq_policies.agents.dqn import DqnAgent, Update
from tfq_policies.agents.td import Targeted
from tfq_policies.core import randomness
from tfq_policies.core.specs import Nest
from tfq_policies.exploration import novelty
from tfq_policies.networks.normalization import Normalizer
from tfq_policies.replay import sequences
from tfq_policies.replay.base import FrameBuffer
from tfq_policies.replay.prioritized import PrioritizedReplayBuffer
from tfq_policies.training.counters import Counters
from tfq_policies.xla import rewriting
from tfq_policies.xla.loops import in_parts, repeat, when

_SAMPLING_STREAM, _TARGET_STREAM, _NOVELTY_STREAM = 1, 2, 3
# The activations of thousands of images leave the cache, and then take up to three times as long.
_SMALL_OBSERVATION, _WINDOWS_IN_THE_CACHE = 64, 16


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


@dataclasses.dataclass(frozen=True)
class Rates:
    """The numbers that follow the clock.

    Attributes:
        pace: From 0 to 1, how fast the normaliser may move. A network whose steps have become small could not follow.
        beta: The exponent of a prioritized replay's importance weights.
        novelty: The weight of the bonus for reaching a rare state, if there is one.
        recency: How strongly a block's sample leans to the newest frames.
    """

    learning_rate: Callable[[], tf.Tensor]
    pace: Callable[[], tf.Tensor]
    beta: Callable[[], tf.Tensor]
    novelty: Callable[[], tf.Tensor] | None
    recency: Callable[[], tf.Tensor]


def first_state(window: Trajectory) -> Nest:
    """Returns the network's state as it was when each of the windows `[B, T]` began."""
    return tf.nest.map_structure(lambda leaf: leaf[:, 0], window.policy_info)


class Updater(tf.Module):
    """Trains `agent` on what `normalizer` makes of samples from `replay`. It runs eagerly or under XLA.

    Args:
        window: The frames in a sampled window.
        block: How many updates share a sample. With more than 1, the target of every transition in its windows
            is computed once, in one large batch. Each update then takes one transition from each of many windows.
    """

    def __init__(
        self,
        agent: DqnAgent,
        replay: FrameBuffer,
        normalizer: Normalizer,
        counters: Counters,
        schedule: UpdateSchedule,
        window: int,
        seed: int,
        rates: Rates,
        block: int = 1,
    ) -> None:
        super().__init__(name="updater")
        self.agent, self.replay, self.normalizer = agent, replay, normalizer
        self.schedule, self.window, self.block = schedule, window, block
        self._counters, self._streams, self.rates = counters, randomness.Streams(seed), rates

    def learn(self) -> tf.Tensor:
        """Brings the target network and the updates up to the clock. Says whether every update was finite."""
        due = self.catch_up() * tf.cast(self.replay.can_sample(2 if self.block > 1 else self.window), tf.int64)
        return repeat(due // self.block, self.update)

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
        """Makes a block of updates, and says whether they were finite."""
        if self.block == 1:
            window, info = self.sample(self.schedule.batch_size)
            weights = info.weights ** self.rates.beta() if hasattr(info, "weights") else None
            update = self.agent.learn(window, weights, first_state(window))
            if isinstance(self.replay, PrioritizedReplayBuffer):
                self.replay.update_priorities(info.ids, update.info.extra.td_error)
            return self.count(update.is_finite, *_figures(update))
        batches = self._targeted_batches()

        def step(done: tf.Tensor, is_finite: tf.Tensor, totals: tf.Tensor) -> tuple[tf.Tensor, ...]:
            update = self.agent.learn(tf.nest.map_structure(lambda leaf: leaf[done], batches))
            return done + 1, update.is_finite, totals + tf.stack(_figures(update))

        start = (tf.constant(0), tf.constant(True), tf.zeros([3]))
        _, is_finite, totals = tf.while_loop(
            lambda done, ok, _: (done < self.block) & ok, step, start, parallel_iterations=1
        )
        loss, td_error, gradient_norm = tf.unstack(totals)
        return self.count(is_finite, loss, td_error, gradient_norm, self.block)

    def sample(self, rows: int) -> tuple[Trajectory, Nest]:
        """Returns the windows of the next update, as the agent learns from them, and the replay's info."""
        window, info = self.replay.sample(rows, self.window, self._next_seed(_SAMPLING_STREAM))
        return self._prepared(window), info

    def _targeted_batches(self) -> Targeted:
        """Returns `[block or more, batch_size]` transitions."""
        size, length = self.schedule.batch_size, min(self.window - 1, self.block)
        count = math.ceil(self.block / length) * size
        seed, target_seed = self._next_seed(_SAMPLING_STREAM), self._next_seed(_TARGET_STREAM)
        runs = self._prepared(sequences.sample(self.replay.frames, count, length, seed, self.rates.recency()))

        def targets(part: Trajectory, index: tf.Tensor) -> Targeted:
            with rewriting.for_the_cpu():
                return self.agent.td_loss().targeted(part, length, length, randomness.fold(target_seed, index))

        is_large = sum(leaf.shape[2:].num_elements() for leaf in tf.nest.flatten(runs.observation)) > _SMALL_OBSERVATION
        targeted = in_parts(targets, runs, math.gcd(count, _WINDOWS_IN_THE_CACHE) if is_large else count)

        def by_update(leaf: tf.Tensor) -> tf.Tensor:
            return tf.reshape(tf.experimental.numpy.swapaxes(leaf, 0, 1), [-1, size, *leaf.shape[2:]])

        return tf.nest.map_structure(by_update, targeted)

    def _prepared(self, windows: Trajectory) -> Trajectory:
        self.normalizer.update(windows, self.rates.pace())
        windows = self.normalizer.windows(windows)
        if not self.rates.novelty:
            return windows
        bonus = novelty.bonus(windows.observation, self.normalizer.output_spec, self._next_seed(_NOVELTY_STREAM))
        # Centred, so that it is no reward for staying alive where every state is new.
        bonus = tf.roll(bonus - tf.reduce_mean(bonus), -1, axis=1)
        return windows._replace(reward=windows.reward + self.rates.novelty() * self.normalizer.sparsity * bonus)

    def _next_seed(self, stream: int) -> tf.Tensor:
        return self._streams.counted(self.agent.update_count, stream)

    def count(
        self, is_finite: tf.Tensor, loss: tf.Tensor, td_error: tf.Tensor, gradient_norm: tf.Tensor, updates: int = 1
    ) -> tf.Tensor:
        """Adds the sums over some `updates` to the totals if they were finite, and returns `is_finite`."""
        sums = {"updates": float(updates), "losses": loss, "td_errors": td_error * self.normalizer.scale}
        sums["gradient_norms"] = gradient_norm
        self._counters.add(**{name: tf.where(is_finite, each, 0) for name, each in sums.items()})
        return is_finite


def _figures(update: Update) -> list[tf.Tensor]:
    figures = (update.info.loss, tf.reduce_mean(tf.abs(update.info.extra.td_error)), update.gradient_norm)
    return [tf.cast(figure, tf.float32) for figure in figures]
