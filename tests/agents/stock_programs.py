"""A step whose loss is known, taken by our agent and by stock's."""

import contextlib
import logging

import numpy as np
import tensorflow as tf
from tf_agents.networks import network, sequential
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import time_step_spec

from tests.agents.fixtures import window
from tfq_policies.xla import faithful

OBSERVATION, ACTION = tf.TensorSpec([2]), BoundedTensorSpec((), tf.int32, 0, 1)
KERNEL = np.array([[1, 2], [3, 4]], np.float32)


def dense(**options):
    return tf.keras.layers.Dense(2, use_bias=False, kernel_initializer=tf.constant_initializer(KERNEL), **options)


def step():
    """With the one dense layer, Q is 1 and its target 1 + 4, so the Huber loss is 3.5."""
    return window([[1, 0], [0, 1]], [1])


class Wrapped(network.Network):
    """The dense layer, and then `after`."""

    def __init__(self, after, name="Wrapped"):
        super().__init__(OBSERVATION, (), name)
        self.after, self.dense = after, dense()

    def call(self, observation, step_type=None, network_state=(), training=False):
        return self.after(self.dense(observation)), network_state


def agent(kind, net=None, optimizer=None, observation=OBSERVATION, **options):
    options.setdefault("train_step_counter", tf.Variable(0, dtype=tf.int64))
    net = sequential.Sequential([dense()]) if net is None else net
    made = kind(time_step_spec(observation), ACTION, net, optimizer or tf.keras.optimizers.legacy.SGD(0.1), **options)
    made.initialize()
    return made


@contextlib.contextmanager
def reports():
    """Collects what the package says about compilation."""
    said, handler, logger = [], logging.Handler(), logging.getLogger("tfq_policies")
    handler.emit = lambda record: said.append(record.getMessage())
    faithful.report.cache_clear()
    logger.addHandler(handler)
    try:
        yield said
    finally:
        logger.removeHandler(handler)
