"""The frames of each environment in a ring, read back as windows that stay inside one episode."""

from typing import NamedTuple

import tensorflow as tf
from tf_agents.trajectories import StepType, Trajectory

from tfq_policies.core import specs
from tfq_policies.core.specs import Nest
from tfq_policies.xla import table
from tfq_policies.xla.compilation import barrier

# Whether an environment's newest frame starts a transition can depend on the frame that comes next.
_NO_START, _START_IF_CONTINUED, _START = 0, 1, 2
_COUNT = tf.TensorSpec([], tf.int64)
_AGE = tf.TensorSpec([], tf.int32)


class Cursors(NamedTuple):
    """For each environment, `[num_envs]`: the frames and starts so far, and the newest frame's age and standing."""

    frames: tf.Tensor
    starts: tf.Tensor
    age: tf.Tensor
    standing: tf.Tensor


class Row(NamedTuple):
    """A frame, with the steps since its episode began and, modulo 2**32, how many starts came before it."""

    item: Nest
    age: tf.Tensor
    rank: tf.Tensor


class Added(NamedTuple):
    """The environments before a frame was added, and whether the frame before it turned out to start a transition."""

    before: Cursors
    follows_start: tf.Tensor


class Frames(tf.Module):
    """`length` frames for each of `num_envs` environments. A frame is named by its environment and its time there.

    Items that are not a `Trajectory` have no episodes: each environment is one sequence.
    """

    def __init__(self, data_spec: Nest, num_envs: int, length: int, frame_stack: int) -> None:
        super().__init__(name="frames")
        self.num_envs, self.length, self.frame_stack = num_envs, length, frame_stack
        self.has_episodes = isinstance(data_spec, Trajectory)
        # An environment with nothing to add writes to a spare row of its own.
        self.slots = num_envs * (length + 1)
        self._rows = table.Table(Row(data_spec, _AGE, _AGE), self.slots, "frames")
        self._cursors = table.Table(Cursors(_COUNT, _COUNT, _COUNT, _COUNT), num_envs, "envs")

    @property
    def cursors(self) -> Cursors:
        return self._cursors.read()

    def clear(self, erase: bool = False) -> None:
        """Forgets every frame. With `erase`, also overwrites them."""
        for variable in self.variables if erase else self._cursors.variables:
            variable.assign(tf.zeros_like(variable))

    def slot(self, env_index: tf.Tensor, time: tf.Tensor, is_real: tf.Tensor | None = None) -> tf.Tensor:
        """Returns a frame's row, or a spare one where not `is_real`."""
        slot = env_index * self.length + time % self.length
        return tf.cast(
            slot if is_real is None else tf.where(is_real, slot, self.num_envs * self.length + env_index), tf.int32
        )

    def env_indices(self) -> tf.Tensor:
        return tf.range(self.num_envs, dtype=tf.int64)

    def oldest(self, frames: tf.Tensor) -> tf.Tensor:
        """Returns the time of the oldest frame whose stack is still whole, in environments that have had `frames`."""
        return tf.where(frames > self.length, frames - self.length + self.frame_stack - 1, tf.zeros_like(frames))

    def common_times(self) -> tf.Tensor:
        """Returns the times at which every environment has a frame, oldest first."""
        frames = self.cursors.frames
        return tf.range(tf.reduce_max(self.oldest(frames)), tf.reduce_min(frames))

    def add(self, items: Nest, active: tf.Tensor) -> Added:
        """Appends a frame to each `active` environment."""
        before = self.cursors
        continues = before.frames > 0
        standing = tf.constant(_START_IF_CONTINUED, tf.int64)
        if self.has_episodes:
            continues &= (before.standing > _NO_START) & tf.not_equal(items.step_type, StepType.FIRST)
            # A terminal transition is whole without its next observation.
            standing = tf.where(tf.equal(items.discount, 0), tf.constant(_START, tf.int64), standing)
            standing = tf.where(tf.equal(items.step_type, StepType.LAST), tf.constant(_NO_START, tf.int64), standing)
        follows_start = active & (continues | tf.equal(before.standing, _START))
        age = tf.where(continues, before.age + 1, tf.zeros_like(before.age))
        after = Cursors(before.frames + 1, before.starts + tf.cast(follows_start, tf.int64), age, standing)
        row = Row(items, tf.cast(age, tf.int32), tf.cast(after.starts, tf.int32))
        self._rows.write(row, self.slot(self.env_indices(), before.frames, active))
        self._cursors.write(specs.where_rows(active, after, before))
        return Added(before, follows_start)

    def starts_before(self, times: tf.Tensor) -> tf.Tensor:
        """Returns how many starts each environment had before its frame at `times`, `[..., num_envs]`."""
        starts = self.cursors.starts
        rank = self._rows.read(self.slot(self.env_indices(), times), lambda row: row.rank)
        return starts - tf.cast(tf.cast(starts, tf.int32) - rank, tf.int64)

    def read(self, env_index: tf.Tensor, time: tf.Tensor) -> Nest:
        """Returns the frames at `time`, which may have any shape, with their observations stacked."""
        row = self._rows.read(barrier(self.slot(env_index, time)))
        if self.frame_stack == 1:
            return row.item
        back = tf.minimum(tf.range(self.frame_stack - 1, -1, -1), row.age[..., None])
        slots = self.slot(env_index[..., None], time[..., None] - tf.cast(back, tf.int64))
        history = self._rows.read(barrier(slots), lambda place: specs.split_mask(place.item.observation)[0])
        stacks = tf.nest.map_structure(lambda leaf: tf.experimental.numpy.moveaxis(leaf, time.shape.rank, -1), history)
        return row.item._replace(observation=specs.join_mask(stacks, specs.split_mask(row.item.observation)[1]))

    def window(self, env_index: tf.Tensor, start: tf.Tensor, steps: int) -> tuple[Nest, tf.Tensor]:
        """Returns the windows `[B, steps]` that begin at `start`, `[B]`, and the time of each of their frames.

        Past the end of its episode, or of its environment so far, a window repeats its last frame as `LAST`.
        """
        env_index, offsets = env_index[:, None], tf.range(steps)
        times = start[:, None] + tf.cast(offsets, tf.int64)
        if not self.has_episodes:
            return self.read(env_index, times), times
        age = self._rows.read(barrier(self.slot(env_index, times)), lambda row: row.age)
        is_inside = tf.equal(age, age[:, :1] + offsets) & (times < tf.gather(self.cursors.frames, env_index))
        last = tf.reduce_sum(tf.cast(is_inside, tf.int64), axis=1, keepdims=True) - 1
        times = tf.minimum(times, start[:, None] + last)
        frames = self.read(env_index, times)
        # The last frame is an end too if what its action led to is missing, unless that was a termination.
        is_padding = ~is_inside
        is_loose_end = tf.pad(is_padding[:, 1:], [[0, 0], [0, 1]]) & tf.not_equal(frames.discount, 0)
        end = frames._replace(
            step_type=tf.constant(StepType.LAST),
            next_step_type=tf.constant(StepType.FIRST),
            reward=tf.nest.map_structure(tf.zeros_like, frames.reward),
            discount=tf.ones_like(frames.discount),
        )
        fields = ("step_type", "next_step_type", "reward", "discount")
        is_end = is_padding | is_loose_end
        ended = {name: specs.where_rows(is_end, getattr(end, name), getattr(frames, name)) for name in fields}
        return frames._replace(**ended), times
