"""One pass over a replay's frames, in the order and the batches that stock's replay gives."""

import tensorflow as tf
from tf_agents.replay_buffers.tf_uniform_replay_buffer import BufferInfo

from tfq_policies.core.specs import Nest
from tfq_policies.errors import ConfigError
from tfq_policies.replay.frames import Frames


def in_order(
    frames: Frames,
    batch_size: int | None,
    num_steps: int | None,
    drop_remainder: bool,
    window_shift: int | None,
    num_parallel_calls: int | None,
) -> tf.data.Dataset:
    """Returns the frames of each environment, or batch of them, oldest first, singly or in windows of `num_steps`."""
    if drop_remainder and ((batch_size or 0) > frames.num_envs or (num_steps or 0) > frames.length):
        raise ConfigError(
            f"With dataset_drop_remainder, ALL data will be dropped: sample_batch_size {batch_size} must be at most "
            f"batch_size {frames.num_envs}, and num_steps {num_steps} at most max_length {frames.length}."
        )

    def ids_of(env_index: tf.Tensor) -> tf.data.Dataset:
        common = frames.common_times()
        tf.debugging.assert_positive(tf.size(common), "The replay buffer is empty. Add items first.")
        times = tf.data.Dataset.from_tensor_slices(common)
        if num_steps is not None:
            whole = drop_remainder or batch_size is not None
            times = times.window(num_steps, window_shift).flat_map(lambda window: window.batch(num_steps, whole))
        env_index = env_index if num_steps is None else env_index[..., None]
        return times.map(lambda time: time * frames.num_envs + env_index)

    def read(ids: tf.Tensor) -> tuple[Nest, BufferInfo]:
        return frames.read(ids % frames.num_envs, ids // frames.num_envs), BufferInfo(ids, ())

    env_indices = tf.data.Dataset.range(frames.num_envs)
    env_indices = env_indices if batch_size is None else env_indices.batch(batch_size, drop_remainder)
    return env_indices.flat_map(ids_of).map(read, num_parallel_calls)
