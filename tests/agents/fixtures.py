"""Networks whose values are known, and windows to train on."""

import numpy as np
import tensorflow as tf
from tf_agents.networks import network
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import Trajectory, time_step_spec

import tfq_policies as tfq

FIRST, MID, LAST = 0, 1, 2


class Echo(network.Network):
    """Its output is the observation plus a weight that starts at 0."""

    def __init__(self, input_tensor_spec=None, name="Echo"):
        super().__init__(input_tensor_spec, (), name)
        self.offset = tf.Variable(0.0)

    def call(self, observation, step_type=None, network_state=()):
        return observation + self.offset, network_state


def echo_agent(shape=(2,), action_spec=None, kind=None, masked=False, **options):
    observation = tf.TensorSpec(shape)
    if masked:
        observation = {"observation": observation, "action_mask": tf.TensorSpec([2], tf.bool)}
    options = {"gamma": 0.9, "jit_compile": False, "train_step_counter": tf.Variable(0, dtype=tf.int64), **options}
    action_spec = action_spec or BoundedTensorSpec((), tf.int32, 0, 1)
    optimizer = options.pop("optimizer", None) or tf.keras.optimizers.legacy.SGD(0.1)
    return (kind or tfq.DqnAgent)(time_step_spec(observation), action_spec, Echo(), optimizer, **options)


def window(observations, rewards, step_types=None, discounts=None, actions=None, masks=None):
    """One window. `rewards` and `discounts` may leave out the last frame's."""
    length = len(observations)
    step_types = step_types or [MID] * length

    def row(values, fill, dtype):
        return tf.constant(np.array([[*values, *[fill] * (length - len(values))]], dtype.as_numpy_dtype))

    observation = row(observations, 0, tf.float32)
    return Trajectory(
        row(step_types, 0, tf.int32),
        observation if masks is None else {"observation": observation, "action_mask": row(masks, 0, tf.bool)},
        row(actions or [], 0, tf.int32),
        (),
        row(step_types[1:], FIRST if step_types[-1] == LAST else MID, tf.int32),
        row(rewards, 0, tf.float32),
        row(discounts or [], 1, tf.float32),
    )


def random_windows(seed, batch, length, features=3, actions=4):
    """Windows in mid-episode, but for a termination at the very end of some."""
    rng = np.random.default_rng(seed)
    step_type = np.full((batch, length), MID, np.int32)
    discount = np.ones((batch, length), np.float32)
    step_type[::3, -1], discount[::3, -2] = LAST, 0
    return tf.nest.map_structure(
        tf.constant,
        Trajectory(
            step_type,
            rng.normal(size=(batch, length, features)).astype(np.float32),
            rng.integers(actions, size=(batch, length), dtype=np.int32),
            (),
            np.concatenate([step_type[:, 1:], np.where(step_type[:, -1:] == LAST, FIRST, MID)], 1).astype(np.int32),
            rng.normal(size=(batch, length)).astype(np.float32) * 2,
            discount,
        ),
    )
