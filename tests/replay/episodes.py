"""Made-up experience in which each observation says where it came from."""

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import Trajectory

FIRST, MID, LAST = 0, 1, 2
_INTEGER, _FLOAT = tf.TensorSpec([], tf.int32), tf.TensorSpec([])
SPEC = Trajectory(_INTEGER, tf.TensorSpec([3], tf.int64), _INTEGER, (), _INTEGER, _FLOAT, _FLOAT)
"""The observation is (environment, episode, time)."""


def env_frames(env_index, count, rng):
    """Episodes that terminate, are truncated, are reset midway, or terminate with no last frame stored."""
    frames, episode = [], 0
    while len(frames) < count:
        length, ending = rng.integers(1, 6), rng.choice(["terminated", "truncated", "reset", "unstored"])
        for step in range(length + (ending in ("terminated", "truncated"))):
            ends = step == length - 1 and ending != "reset"
            step_type = LAST if step == length else MID if step else FIRST
            next_type = FIRST if step == length else LAST if ends else MID
            discount = 0.0 if ends and ending != "truncated" else 1.0
            observation = np.array([env_index, episode, len(frames)])
            frames.append(Trajectory(step_type, observation, 0, (), next_type, float(step < length), discount))
        episode += 1
    return frames[:count]


def starts_transition(frames, time):
    frame = frames[time]
    goes_on = time + 1 < len(frames) and frames[time + 1].observation[1] == frame.observation[1]
    return frame.step_type != LAST and time + 1 < len(frames) and (goes_on or frame.discount == 0)


def fill(buffer, num_envs, count, mode, seed=0):
    rng = np.random.default_rng(seed)
    frames = [env_frames(env_index, count, rng) for env_index in range(num_envs)]
    add = mode(buffer.add_batch)
    for batch in zip(*frames, strict=True):
        add(tf.nest.map_structure(lambda spec, *rows: tf.constant(np.array(rows), spec.dtype), SPEC, *batch))
    return frames
