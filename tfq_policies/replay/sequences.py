"""Runs of consecutive frames, which may cross from one episode into the next."""

import tensorflow as tf
from tf_agents.trajectories import StepType, Trajectory

from tfq_policies.core import randomness
from tfq_policies.replay.frames import Frames
from tfq_policies.xla.compilation import barrier


def sample(
    frames: Frames, count: int, transitions: int, seed: tf.Tensor, recency: tf.Tensor | float = 1.0
) -> Trajectory:
    """Returns `[count, transitions + 1]` frames. At each place but the last, every stored frame is as likely.

    With a `recency` above 1, a run's age is a uniform share of the oldest, raised to that power.

    A frame that starts no transition is marked `LAST`: one that ends an episode, one whose next observation
    is missing, and the padding where a run reaches past either end of what is stored.
    """
    env_index = tf.cast(randomness.integers([count, 1], randomness.fold(seed, 0), frames.num_envs), tf.int64)
    end = tf.gather(frames.cursors.frames, barrier(env_index))
    oldest = frames.oldest(end)
    choices = end - oldest + transitions - 1
    drawn = tf.cast(randomness.integers([count, 1], randomness.fold(seed, 1), choices), tf.float64) + 0.5
    age = drawn * (drawn / tf.cast(choices, tf.float64)) ** (tf.cast(recency, tf.float64) - 1)
    start = end - 1 - barrier(tf.cast(age, tf.int64))
    times = start + tf.range(transitions + 1, dtype=tf.int64)
    is_stored = (times >= oldest) & (times < end)
    run = frames.read(env_index, tf.maximum(tf.minimum(times, end - 1), oldest))
    has_next = tf.pad((is_stored & tf.not_equal(run.step_type, StepType.FIRST))[:, 1:], [[0, 0], [0, 1]])
    starts_transition = is_stored & (has_next | tf.equal(run.discount, 0))
    return run._replace(step_type=tf.where(starts_transition, run.step_type, StepType.LAST))
