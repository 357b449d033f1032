"""Policies whose Q-values are simply their observation, and time steps for any spec."""

import numpy as np
import tensorflow as tf
from tf_agents.networks import network
from tf_agents.specs import BoundedTensorSpec, tensor_spec
from tf_agents.trajectories import StepType, TimeStep, time_step_spec

from tfq_policies import QPolicy

SEED = tf.constant([3, 4])


class Echo(network.Network):
    """Gives `gain * observation` as Q-values."""

    def __init__(self, width=3, dtype=tf.float32):
        super().__init__(tf.TensorSpec([width], dtype), ())
        self.gain = tf.Variable(1.0, dtype=dtype)

    def call(self, observation, step_type=None, network_state=(), training=False):
        return tf.cast(observation, self.gain.dtype) * self.gain, network_state


def split(observation):
    return observation["q"], observation["legal"]


def echo_policy(minimum=0, action_dtype=tf.int32, q_dtype=tf.float32, mask_dtype=tf.int32, cls=QPolicy, **options):
    """Returns a masked policy over three actions."""
    observation = {"q": tf.TensorSpec([3], q_dtype), "legal": tf.TensorSpec([3], mask_dtype)}
    options = {"emit_log_probability": True, "observation_and_action_constraint_splitter": split, **options}
    action_spec = BoundedTensorSpec([], action_dtype, minimum, minimum + 2)
    return cls(time_step_spec(observation), action_spec, Echo(dtype=q_dtype), **options)


def step_of(observation, outer, step_type=StepType.MID):
    return TimeStep(tf.fill(outer, step_type), tf.zeros(outer), tf.ones(outer), observation)


def echo_step(q, legal=(1, 1, 1), rows=1, q_dtype=tf.float32, mask_dtype=tf.int32):
    """Returns `rows` copies of one masked observation."""
    observation = {"q": tf.constant([q] * rows, q_dtype), "legal": tf.cast([legal] * rows, mask_dtype)}
    return step_of(observation, [rows])


def random_step(policy, outer, seed=0, step_type=StepType.MID):
    """Returns observations for `policy` in which booleans, such as masks, are true half of the time."""
    rng = np.random.default_rng(seed)

    def draw(spec):
        shape = [*outer, *spec.shape]
        if spec.dtype.is_floating:
            return tf.constant(rng.normal(size=shape), spec.dtype)
        bounds = (spec.minimum, spec.maximum) if tensor_spec.is_bounded(spec) else (0, 1)
        return tf.cast(rng.integers(*bounds, shape, endpoint=True), spec.dtype)

    return step_of(tf.nest.map_structure(draw, policy.time_step_spec.observation), outer, step_type)


def frequencies(actions, minimum=0, count=3):
    return np.bincount(np.ravel(actions) - minimum, minlength=count) / np.size(actions)
