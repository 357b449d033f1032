import os

import gymnasium
import numpy as np
import tensorflow as tf
from absl.testing import parameterized
from tf_agents.drivers.dynamic_episode_driver import DynamicEpisodeDriver
from tf_agents.policies.random_tf_policy import RandomTFPolicy
from tf_agents.specs import BoundedTensorSpec

from tests import modes
from tfq_policies import TensorEnvironment
from tfq_policies.environments import registry
from tfq_policies.environments.sources import open_batch
from tfq_policies.errors import SpecError

SEED = tf.constant([1, 2], tf.int64)
# Bounds of the states to try: wide enough to meet every wall, limit and ending.
STATE_BOUNDS = {
    "CartPole-v1": ([-2.5, -3, -0.25, -3], [2.5, 3, 0.25, 3]),
    "MountainCar-v0": ([-1.2, -0.07], [0.6, 0.07]),
    "Acrobot-v1": ([-np.pi, -np.pi, -8, -16], [np.pi, np.pi, 8, 16]),
}
every_task = parameterized.parameters(*STATE_BOUNDS, "Taxi-v4")


def gymnasium_steps(name, states, actions):
    """Returns Gymnasium's observations, rewards, terminations and masks after one step from each state."""
    env, steps = gymnasium.make(name).unwrapped, []
    for state, action in zip(states, actions, strict=True):
        env.reset(seed=None if steps else 0)
        env.s = env.state = state if name == "Taxi-v4" else state.astype(np.float64)
        observation, reward, terminated, _, info = env.step(int(action))
        steps.append((observation, reward, terminated, info.get("action_mask")))
    return map(np.array, zip(*steps, strict=True))


def stepper(task, mode):
    def step(state, action):
        state, reward, terminated = task.step(state, action, SEED)
        return task.observe(state), reward, terminated

    return mode(step)


class Walk(TensorEnvironment):
    """Pays its action, and terminates when the actions add up to 2."""

    observation_spec = tf.TensorSpec([2], tf.float32)
    action_spec = BoundedTensorSpec([], tf.int32, 0, 1)
    max_episode_steps = 3

    def reset(self, batch_size, seed):
        return {"sum": tf.zeros([batch_size], tf.int32), "steps": tf.zeros([batch_size])}

    def step(self, state, action, seed):
        total = state["sum"] + action
        return {"sum": total, "steps": state["steps"] + 1}, action, total >= 2

    def observe(self, state):
        return tf.stack([tf.cast(state["sum"], tf.float32), state["steps"]], axis=1)


class BuiltInTasksTest(modes.TestCase):
    @modes.all_modes
    def test_classic_control_steps_as_gymnasium_does(self, mode):
        for name, (low, high) in STATE_BOUNDS.items():
            task, random = registry.make(f"xla/{name}"), np.random.default_rng(0)
            states = random.uniform(low, high, (600, len(low))).astype(np.float32)
            actions = random.integers(0, task.action_spec.maximum + 1, 600)
            observation, reward, terminated, _ = gymnasium_steps(name, states, actions)
            ours = stepper(task, mode)(tf.constant(states), tf.constant(actions))
            tolerance = 2e-4 if name == "Acrobot-v1" else 1e-6
            self.assertAllClose(ours[0], observation, rtol=tolerance, atol=tolerance, msg=name)
            self.assertAllEqual(ours[1], reward)
            self.assertAllEqual(ours[2], terminated)
            self.assertBetween(terminated.mean(), 0.01, 0.9)

    @modes.all_modes
    def test_taxi_matches_gymnasium_in_every_state_and_action(self, mode):
        states, actions = np.divmod(np.arange(3000), 6)
        observation, reward, terminated, mask = gymnasium_steps("Taxi-v4", states, actions)
        ours = stepper(registry.make("xla/Taxi-v4"), mode)(tf.constant(states), tf.constant(actions))
        for mine, theirs in zip(tf.nest.flatten(ours), (mask == 1, observation, reward, terminated), strict=True):
            self.assertAllEqual(mine, theirs)

    @every_task
    def test_specs_and_time_limits_are_gymnasiums(self, name):
        ours, theirs = open_batch(f"xla/{name}"), open_batch(name)
        self.assertEqual(repr(ours.observation_spec), repr(theirs.observation_spec))
        self.assertEqual(repr(ours.action_spec), repr(theirs.action_spec))
        self.assertEqual(ours.tensor_environment.task.max_episode_steps, gymnasium.spec(name).max_episode_steps)

    @parameterized.parameters(*STATE_BOUNDS)
    def test_start_states_are_spread_as_gymnasiums(self, name):
        env = gymnasium.make(name).unwrapped
        theirs = [env.reset(seed=None if number else 0)[0] for number in range(3000)]
        ours = open_batch(f"xla/{name}", 3000, seed=0).reset()[3]
        quantiles = [0, 0.25, 0.5, 0.75, 1]
        self.assertAllClose(np.quantile(ours, quantiles, axis=0), np.quantile(theirs, quantiles, axis=0), atol=0.008)

    def test_taxi_starts_in_each_of_gymnasiums_300_states(self):
        starts = np.flatnonzero(gymnasium.make("Taxi-v4").unwrapped.initial_state_distrib)
        self.assertAllEqual(np.unique(registry.make("xla/Taxi-v4").reset(6000, SEED)), starts)


class TensorEnvironmentTest(modes.TestCase):
    @modes.all_modes
    def test_terminates_truncates_and_restarts(self, mode):
        env = Walk().as_tf_environment(3)
        mode(env.reset)()
        step = mode(env.step)
        actions = [[1, 0, 0], [1, 0, 1], [1, 1, 1], [1, 1, 1]]
        steps = [tf.nest.map_structure(np.array, step(tf.constant(row))) for row in actions]
        step_type, reward, discount, observation = (np.stack(field, axis=1) for field in zip(*steps, strict=True))
        # The environments terminate early, run out of time, and terminate on the last step allowed.
        self.assertAllEqual(step_type, [[1, 2, 0, 1], [1, 1, 2, 0], [1, 1, 2, 0]])
        self.assertAllEqual(discount, [[1, 0, 1, 1], [1, 1, 1, 1], [1, 1, 0, 1]])
        self.assertAllEqual(reward, [[1, 1, 0, 1], [0, 0, 1, 0], [0, 1, 1, 0]])
        self.assertAllEqual(observation[0], [[1, 1], [2, 2], [0, 0], [1, 1]])
        self.assertAllEqual(mode(env.current_time_step)().observation, observation[:, -1])

    @modes.all_modes
    def test_a_seed_gives_the_same_episodes_in_every_mode(self, mode):
        env, twin = (registry.make("xla/CartPole-v1").as_tf_environment(2, seed=7) for _ in range(2))
        step, starts = mode(env.step), []
        for _ in range(25):
            ours, eager = step(tf.ones(2, tf.int64)), twin.step(tf.ones(2, tf.int64))
            self.assertAllClose(ours, eager, atol=1e-5)
            starts.extend(ours.observation.numpy()[ours.is_first()])
        self.assertGreaterEqual(len(starts), 4)
        self.assertLen(np.unique(starts, axis=0), len(starts))

    def test_a_checkpoint_restores_it_exactly(self):
        env, restored = (registry.make("xla/CartPole-v1").as_tf_environment(2, seed) for seed in (0, 1))
        action = tf.ones(2, tf.int64)
        env.reset()
        env.step(action)
        path = tf.train.Checkpoint(env=env).write(os.path.join(self.get_temp_dir(), "env"))
        tf.train.Checkpoint(env=restored).read(path).assert_consumed()
        for _ in range(15):
            tf.nest.map_structure(self.assertAllEqual, env.step(action), restored.step(action))

    def test_runs_in_a_stock_driver(self):
        env, steps = Walk().as_tf_environment(), []
        DynamicEpisodeDriver(
            env, RandomTFPolicy(env.time_step_spec(), env.action_spec()), [steps.append], None, 3
        ).run()
        self.assertEqual(sum(bool(step.is_last()) for step in steps), 3)

    def test_envs_step_it_from_the_host(self):
        env_batch = open_batch(Walk, 2, seed=0)
        steps = [env_batch.reset(), *(env_batch.step([np.array([1, 0], np.int32)]) for _ in range(3))]
        self.assertAllEqual([step[0] for step in steps], [[0, 0], [1, 1], [2, 1], [0, 2]])
        self.assertAllEqual([step[3][0] for step in steps], [[0, 0], [1, 1], [2, 2], [0, 0]])

    def test_names_a_result_of_the_wrong_shape(self):
        task = Walk()
        task.observe = lambda state: state["steps"]
        with self.assertRaisesRegex(SpecError, r"observation of Walk has shape \(4,\), but needs \(4, 2\)"):
            task.as_tf_environment(4).reset()

    def test_names_a_spec_given_as_a_method(self):
        task = Walk()
        task.action_spec = lambda: Walk.action_spec
        with self.assertRaisesRegex(SpecError, "Walk needs an attribute action_spec"):
            task.as_tf_environment()
