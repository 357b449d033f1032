"""A replay buffer in which every transition is equally likely."""

from typing import Any

import tensorflow as tf
from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer

from tfq_policies.core import randomness
from tfq_policies.core.stock_classes import replaces
from tfq_policies.replay.base import Draw, FrameBuffer
from tfq_policies.replay.frames import Added
from tfq_policies.xla import compilation, table


@replaces(TFUniformReplayBuffer)
class UniformReplayBuffer(FrameBuffer):
    """Stock's `TFUniformReplayBuffer`, compiled by XLA and bounded by episodes. `FrameBuffer` has the details."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # For each environment, a ring of the times of its starts, modulo 2**32.
        with tf.device(self.device), tf.init_scope():
            self._starts = tf.Variable(tf.zeros([self._frames.slots], tf.int32), False, name="starts")

    def _note(self, added: Added, active: tf.Tensor) -> None:
        slots = self._frames.slot(self._frames.env_indices(), added.before.starts, added.follows_start)
        table.put(self._starts, slots, tf.cast(added.before.frames - 1, tf.int32))

    def _choices(self, num_steps: int) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns each environment's first choice and their number: of frames for one step, and otherwise of starts."""
        frames = self._frames.cursors.frames
        first = self._frames.oldest(frames)
        end = tf.maximum(frames - num_steps + 1, first)
        if num_steps > 1:
            first, end = tf.unstack(self._frames.starts_before(tf.stack([first, end])))
        return first, end - first

    def can_sample(self, num_steps: int) -> tf.Tensor:
        return tf.reduce_any(self._choices(num_steps)[1] > 0)

    def _draw(self, count: int, num_steps: int, seed: tf.Tensor) -> Draw:
        first, sizes = self._choices(num_steps)
        total = tf.reduce_sum(sizes)
        place = tf.cast(compilation.barrier(randomness.integers([count], seed, total)), tf.int64)
        ends = tf.cumsum(sizes)
        env_index = tf.reduce_sum(tf.cast(place[:, None] >= ends[:-1], tf.int64), axis=1)
        time = place + tf.gather(first + sizes - ends, env_index)
        if num_steps > 1:
            frames = tf.gather(self._frames.cursors.frames, env_index)
            ago = tf.cast(frames, tf.int32) - tf.gather(self._starts, self._frames.slot(env_index, time))
            time = frames - tf.cast(ago, tf.int64)
        return Draw(env_index, time, tf.fill([count], 1 / tf.cast(total, tf.float32)), tf.ones([count]))
