"""Tensor environments whose best return is 1, and that are learnt in a few hundred updates."""

import tensorflow as tf
from tf_agents.specs import BoundedTensorSpec

import tfq_policies as tfq
from tfq_policies.core import randomness


class LateReward(tfq.TensorEnvironment):
    """The first action must equal a cue of -1, 0 or 1, which pays a step later. The illegal action 2 pays 5."""

    def __init__(self, continuous=False):
        self.continuous, self.observation_spec = continuous, tf.TensorSpec([5])
        self.action_spec = BoundedTensorSpec([1], tf.float32, -2, 2)
        if not continuous:
            self.observation_spec = {"observation": tf.TensorSpec([5]), "action_mask": tf.TensorSpec([4], tf.bool)}
            self.action_spec = BoundedTensorSpec([], tf.int32, -1, 2)

    def reset(self, batch_size, seed):
        zeros = tf.zeros([batch_size])
        return {"cue": randomness.integers([batch_size], seed, 3) - 1, "time": zeros, "owed": zeros}

    def step(self, state, action, seed):
        action = tf.cast(tf.reshape(action, [-1]), tf.float32)
        owed = 1.0 - tf.minimum(tf.square(action - tf.cast(state["cue"], tf.float32)), 9.0 if self.continuous else 1.0)
        cheated = 0.0 if self.continuous else 5.0 * tf.cast(action > 1, tf.float32)
        return {**state, "time": state["time"] + 1, "owed": owed}, state["owed"] + cheated, state["time"] > 0

    def observe(self, state):
        features = tf.concat([tf.one_hot(state["cue"] + 1, 3), state["time"][:, None], state["owed"][:, None]], 1)
        mask = tf.broadcast_to([True, True, True, False], [features.shape[0], 4])
        return features if self.continuous else {"observation": features, "action_mask": mask}


class Recall(tfq.TensorEnvironment):
    """The third action must equal a cue that only the first observation shows."""

    observation_spec, action_spec = tf.TensorSpec([2]), BoundedTensorSpec([], tf.int32, 0, 1)

    def reset(self, batch_size, seed):
        return randomness.integers([batch_size], seed, 2), tf.zeros([batch_size], tf.int32)

    def step(self, state, action, seed):
        cue, time = state
        return (cue, time + 1), tf.equal(time, 2) & tf.equal(action, cue), tf.equal(time, 2)

    def observe(self, state):
        cue, time = state
        return tf.cast(tf.stack([tf.where(tf.equal(time, 0), 2 * cue - 1, 0), time], 1), tf.float32)
