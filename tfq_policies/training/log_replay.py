"""Puts a log into a learner's replay, as though its collector had played those episodes."""

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import Trajectory

from tfq_policies.core import specs
from tfq_policies.core.specs import Nest
from tfq_policies.data import specs as log_specs
from tfq_policies.data.log import Log
from tfq_policies.training.learner import Learner
from tfq_policies.xla.direct_call import direct_call
from tfq_policies.xla.table import row_bytes

_BYTES_AT_ONCE = 2**25


def fill(learner: Learner, log: Log, streams: np.ndarray) -> None:
    """Adds the frames `[time, num_envs]` of a log that conforms to the learner's specs. A frame of -1 is none."""
    inputs, replay, action_spec = learner.policy.preprocessing, learner.updater.replay, learner.policy.action_spec
    width = streams.shape[1]
    length = min(len(streams), _BYTES_AT_ONCE // (width * row_bytes(inputs.input_spec)) + 1)

    def add(frames: Trajectory, is_real: tf.Tensor, state: Nest) -> tuple[tf.Tensor, Nest]:
        def step(time: tf.Tensor, state: Nest) -> tuple[tf.Tensor, Nest]:
            frame = tf.nest.map_structure(lambda leaf: leaf[time], frames)
            observation, state = inputs(frame.observation, frame.step_type, state)
            memory = specs.zeros(replay.data_spec.policy_info, width)
            replay.add(frame._replace(observation=inputs.newest_frame(observation), policy_info=memory), is_real[time])
            return time + 1, state

        return tf.while_loop(lambda time, _: time < length, step, (tf.constant(0), state), parallel_iterations=1)

    frame_spec = replay.data_spec._replace(observation=inputs.input_spec, policy_info=())
    batch_specs = specs.batched((frame_spec, tf.TensorSpec([], tf.bool)), length, width)
    call = direct_call(learner.config.xla, add, *batch_specs, specs.batched(inputs.state_spec, width))
    state = [leaf.numpy() for leaf in tf.nest.flatten(specs.zeros(inputs.state_spec, width))]
    padded = np.pad(streams, [(0, -len(streams) % length), (0, 0)], constant_values=-1)
    for block in padded.reshape(-1, length, width):
        frames = log_specs.trajectory(log, block, inputs.input_spec, action_spec)
        _, *state = call([*tf.nest.flatten(frames), block >= 0, *state])


def conformed(log: Log, observation_spec: Nest, action_spec: Nest) -> Log:
    """Returns a log in an environment's terms, and refuses an action that the environment lacks."""
    log = log_specs.conformed(log, observation_spec, action_spec, {})
    for actions, spec in zip(tf.nest.flatten(log.actions), tf.nest.flatten(action_spec), strict=True):
        log_specs.check_bounds("actions", actions, spec)
    return log
