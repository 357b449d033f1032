"""Agents that start with the same weights, and batches for them."""

import numpy as np
import tensorflow as tf
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import time_step_spec

import tfq_policies as tfq
from tests.agents.fixtures import random_windows


def make_agent(optimizer=lambda: tf.keras.optimizers.legacy.SGD(0.5, momentum=0.5), **options):
    observation, action = tf.TensorSpec([3]), BoundedTensorSpec((), tf.int32, 0, 3)
    defaults = {"gamma": 0.9, "target_update_period": 2, "target_update_tau": 0.5, "jit_compile": False}
    options = {"train_step_counter": tf.Variable(0, dtype=tf.int64), **defaults, **options}
    network = tfq.QNetwork(observation, action, fc_layer_params=(5,))
    agent = tfq.DdqnAgent(time_step_spec(observation), action, network, optimizer(), **options)
    rng = np.random.default_rng(0)
    network.set_weights([rng.normal(size=weight.shape) for weight in network.weights])
    agent.initialize()
    return agent


def weighted_batch(seed):
    return random_windows(seed, 8, 2), tf.constant(np.random.default_rng(seed).uniform(size=8), tf.float32)
