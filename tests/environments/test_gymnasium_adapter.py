import gymnasium
import numpy as np
import tensorflow as tf
from absl.testing import parameterized
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.environments import TFPyEnvironment, utils
from tf_agents.policies.random_tf_policy import RandomTFPolicy

from tests import modes
from tests.environments.fakes import Counter, PyCounter, expected_steps
from tfq_policies import from_gymnasium
from tfq_policies.core.specs import split_mask
from tfq_policies.errors import EnvironmentFault, SpecError


class FromGymnasiumTest(modes.TestCase):
    @parameterized.parameters("CartPole-v1", "Pendulum-v1", "FrozenLake-v1", "Blackjack-v1", "Taxi-v4")
    def test_replays_gymnasium_step_for_step(self, env_id):
        env, twin = from_gymnasium(env_id), gymnasium.make(env_id)
        env.seed(3)
        twin.action_space.seed(3)
        time_step, (observation, info) = env.reset(), twin.reset(seed=3)
        for _ in range(210):
            features, mask = split_mask(time_step.observation)
            np.testing.assert_array_equal(features, observation)
            np.testing.assert_array_equal(mask, info.get("action_mask"))
            action = twin.action_space.sample()
            if time_step.is_last():
                time_step, (observation, info) = env.step(action), twin.reset()
                self.assertTrue(time_step.is_first())
                continue
            time_step, (observation, reward, terminated, truncated, info) = env.step(action), twin.step(action)
            self.assertEqual(time_step[:3], (2 if terminated or truncated else 1, np.float32(reward), not terminated))

    @parameterized.parameters(None, "info", "observation", "method")
    def test_passes_stock_validation(self, mask_in):
        utils.validate_py_environment(from_gymnasium(Counter(3, mask_in)), episodes=3)

    def test_a_stock_driver_plays_only_legal_actions(self):
        env = TFPyEnvironment(from_gymnasium("Taxi-v4"))
        policy = RandomTFPolicy(
            env.time_step_spec(), env.action_spec(), observation_and_action_constraint_splitter=split_mask
        )
        steps = []
        DynamicStepDriver(env, policy, [steps.append], num_steps=20).run()
        self.assertGreaterEqual(len(steps), 20)
        self.assertTrue(all(step.observation["action_mask"][0, step.action[0]] for step in steps))

    @parameterized.parameters(*AutoresetMode)
    def test_a_vector_environment_is_batched(self, mode):
        env = from_gymnasium(SyncVectorEnv([lambda: Counter(2), lambda: Counter(3)], autoreset_mode=mode))
        env.seed(0)
        steps = [env.reset(), *(env.step(np.ones(2, np.int64)) for _ in range(9))]
        self.assertEqual((env.batched, env.batch_size), (True, 2))
        for env_index, length in enumerate((2, 3)):
            rows = [[leaf[env_index].tolist() for leaf in tf.nest.flatten(step)] for step in steps]
            self.assertEqual(rows, expected_steps(length, [1] * 9, masked=False))

    def test_refuses_a_vector_environment_that_would_lose_steps(self):
        env = VectorWrapper(SyncVectorEnv([Counter] * 2, autoreset_mode=AutoresetMode.SAME_STEP))
        with self.assertRaisesRegex(SpecError, "pass it straight to `train`"):
            from_gymnasium(env)

    def test_refuses_another_kind_of_environment(self):
        with self.assertRaisesRegex(EnvironmentFault, "not a Gymnasium environment"):
            from_gymnasium(PyCounter())

    def test_closes_the_environment_inside(self):
        with from_gymnasium(Counter()) as env:
            env.reset()
        self.assertTrue(env.gymnasium_env.closed)
