"""Stock TF-Agents: its driver, replay sampling and training, in one `tf.function` a round."""

import itertools
import os

os.environ["TF_USE_LEGACY_KERAS"] = "1"

import gymnasium
import numpy as np
import tensorflow as tf
from tf_agents.agents.dqn.dqn_agent import DqnAgent
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.environments import PyEnvironment, TFPyEnvironment
from tf_agents.networks.q_network import QNetwork
from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer
from tf_agents.specs import ArraySpec, BoundedArraySpec
from tf_agents.trajectories import StepType, TimeStep

from scripts.speed.peers import tasks
from scripts.speed.peers.meter import Meter
from scripts.speed.peers.rows import Row


class Environment(PyEnvironment):
    """The least that TF-Agents needs around a Gymnasium environment, which it has no wrapper for."""

    def __init__(self, env: gymnasium.Env, frame_stack: int) -> None:
        super().__init__(handle_auto_reset=True)
        self._env = tasks.stack_frames(env, frame_stack)
        self._channels_last = (lambda frames: np.moveaxis(frames, 0, -1)) if frame_stack > 1 else np.asarray

    def observation_spec(self) -> ArraySpec:
        space = self._env.observation_space
        shape = self._channels_last(space.low).shape
        # Under NumPy 2, TF-Agents overflows on a scalar bound of 255.
        return BoundedArraySpec(shape, np.uint8, 0, [255]) if space.dtype == np.uint8 else ArraySpec(shape, space.dtype)

    def action_spec(self) -> BoundedArraySpec:
        return BoundedArraySpec((), np.int64, 0, self._env.action_space.n - 1)

    def _reset(self) -> TimeStep:
        return TimeStep(StepType.FIRST, np.float32(0), np.float32(1), self._channels_last(self._env.reset()[0]))

    def _step(self, action: np.ndarray) -> TimeStep:
        observation, reward, terminated, truncated, _ = self._env.step(int(action))
        step_type = StepType.LAST if terminated or truncated else StepType.MID
        return TimeStep(step_type, np.float32(reward), np.float32(not terminated), self._channels_last(observation))


def build(row: Row, seed: int, agent_class=DqnAgent, replay_class=TFUniformReplayBuffer) -> tuple:
    """Returns the agent, its filled replay, the environment, and a function of a round's number of updates."""
    settings = row.settings()
    steps, updates = settings["steps_per_round"], settings["updates_per_round"]
    tf.random.set_seed(seed)
    env = TFPyEnvironment(Environment(tasks.make(row.task), settings["frame_stack"]))
    scale = {tf.uint8: 1 / 255, tf.bool: 1.0}.get(env.observation_spec().dtype)
    network = QNetwork(
        env.observation_spec(),
        env.action_spec(),
        preprocessing_layers=tf.keras.layers.Rescaling(scale) if scale else None,
        conv_layer_params=settings["conv"] or None,
        fc_layer_params=settings["hidden"],
    )
    agent = agent_class(
        env.time_step_spec(),
        env.action_spec(),
        network,
        # The legacy optimizer has a fused kernel, and is the faster one on a CPU.
        tf.keras.optimizers.legacy.Adam(settings["learning_rate"]),
        epsilon_greedy=settings["epsilon"],
        target_update_period=settings["target_update_steps"] * updates // steps,
        gamma=settings["gamma"],
        gradient_clipping=settings["max_gradient_norm"],
        train_step_counter=tf.Variable(0, dtype=tf.int64),
    )
    agent.initialize()
    replay = replay_class(agent.collect_data_spec, 1, settings["replay_capacity"])
    driver = DynamicStepDriver(env, agent.collect_policy, [replay.add_batch], num_steps=steps)

    @tf.function
    def run_round(update_count: tf.Tensor) -> None:
        driver.run()
        for _ in tf.range(update_count):
            agent.train(replay.get_next(settings["batch_size"], num_steps=2)[0])

    env.reset()
    run_round = run_round.get_concrete_function(tf.TensorSpec([], tf.int32))
    for _ in range(0, settings["learning_starts"], steps):
        run_round(tf.constant(0))
    return agent, replay, env, run_round


def train(row: Row, meter: Meter, seed: int) -> None:
    agent, _, _, run_round = build(row, seed)
    settings = row.settings()
    steps, update_count = settings["steps_per_round"], tf.constant(settings["updates_per_round"])
    for rounds in itertools.count(1):
        run_round(update_count)
        meter.tick(rounds * steps, int(agent.train_step_counter.numpy()))
