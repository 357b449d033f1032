import numpy as np
import tensorflow as tf
from tf_agents.drivers import py_driver
from tf_agents.environments import random_py_environment
from tf_agents.networks import q_rnn_network
from tf_agents.policies import epsilon_greedy_policy, q_policy, random_tf_policy
from tf_agents.specs import BoundedArraySpec, BoundedTensorSpec
from tf_agents.trajectories import StepType, TimeStep, time_step_spec

from tests import modes
from tests.policies.fixtures import SEED, Echo, echo_policy, echo_step, frequencies, random_step
from tfq_policies import CompiledPolicy, EpsilonGreedyPolicy, GreedyPolicy, QPolicy
from tfq_policies.errors import ConfigError, SpecError

ACTION = BoundedTensorSpec([], tf.int32, 0, 2)
STEP_SPEC = time_step_spec(tf.TensorSpec([3]))


def arrays(tensors):
    return tf.nest.map_structure(lambda leaf: leaf.numpy(), tensors)


def one_step(observation):
    return TimeStep(StepType.MID, 0.0, 1.0, observation)


class CompiledPolicyTest(modes.TestCase):
    def test_takes_lists_and_any_dtype_and_follows_the_weights(self):
        policy = GreedyPolicy(echo_policy(minimum=-1))
        compiled, step = CompiledPolicy(policy), one_step({"q": [1, 2, 3], "legal": np.array([True, True, False])})
        action = compiled.action(step).action
        self.assertEqual((action, action.shape, action.dtype), (0, (), np.int32))
        policy.variables()[0].assign(-1.0)
        self.assertEqual(compiled.action(step).action, -1)

    def test_matches_the_policy_for_a_seed_at_any_batch_shape(self):
        policy = EpsilonGreedyPolicy(echo_policy(jit_compile=False), 0.5)
        compiled = CompiledPolicy(EpsilonGreedyPolicy(echo_policy(), 0.5))
        for outer in ([30], [7], [4, 5]):
            step = random_step(policy, outer)
            self.assertAllClose(compiled.action(arrays(step), seed=[3, 4]), policy.action(step, seed=SEED))

    def test_calls_are_independent_and_follow_the_global_seed(self):
        def play(seed):
            tf.random.set_seed(seed)
            compiled = CompiledPolicy(EpsilonGreedyPolicy(echo_policy(), 0.3))
            return [compiled.action(one_step({"q": [1, 2, 3], "legal": [1, 1, 0]})).action for _ in range(2000)]

        first = play(1)
        self.assertAllClose(frequencies(first), [0.15, 0.85, 0], atol=0.03)
        self.assertEqual(first, play(1))
        self.assertNotEqual(first, play(2))

    def test_a_python_epsilon_is_read_at_each_call_of_a_stock_policy_too(self):
        epsilon, step = [1.0], arrays(echo_step([1, 2, 3], [1, 1, 0], 300))
        stock = epsilon_greedy_policy.EpsilonGreedyPolicy(echo_policy(cls=q_policy.QPolicy), lambda: epsilon[0])
        compiled = CompiledPolicy(stock)
        self.assertAllClose(frequencies(compiled.action(step, seed=[0, 0]).action), [0.5, 0.5, 0], atol=0.1)
        epsilon[0] = 0.0
        self.assertAllEqual(frequencies(compiled.action(step).action), [0, 1, 0])
        epsilon[0] = 1.5
        with self.assertRaisesRegex(ConfigError, "epsilon"):
            compiled.action(step)

    def test_runs_a_stock_policy_that_has_no_distribution(self):
        compiled = CompiledPolicy(random_tf_policy.RandomTFPolicy(STEP_SPEC, ACTION))
        self.assertEqual({int(compiled.action(one_step([0, 0, 0])).action) for _ in range(100)}, {0, 1, 2})

    def test_runs_a_network_that_xla_cannot_compile(self):
        class Parser(Echo):
            def call(self, observation, step_type=None, network_state=(), training=False):
                return tf.strings.to_number(tf.strings.as_string(tf.tanh(observation))), network_state

        compiled = CompiledPolicy(GreedyPolicy(QPolicy(STEP_SPEC, ACTION, Parser())))
        self.assertEqual(compiled.action(one_step([1, 3, 2])).action, 1)

    def test_carries_state_in_a_stock_driver(self):
        network = q_rnn_network.QRnnNetwork(STEP_SPEC.observation, ACTION, input_fc_layer_params=None, lstm_size=(4,))
        policy = GreedyPolicy(QPolicy(STEP_SPEC, ACTION, network, jit_compile=False))
        compiled = CompiledPolicy(policy)
        environment = random_py_environment.RandomPyEnvironment(
            BoundedArraySpec([3], np.float32, -1, 1), compiled.action_spec
        )
        for start in (compiled.get_initial_state(), compiled.get_initial_state(1), ()):
            seen = []
            driver = py_driver.PyDriver(environment, compiled, [], [seen.append], max_steps=4)
            _, final = driver.run(environment.reset(), start)
            state = policy.get_initial_state(1)
            for step, *_ in seen:
                state = policy.action(tf.nest.map_structure(lambda leaf: tf.constant([leaf]), step), state).state
            self.assertAllClose(np.ravel(final), np.ravel(state))

    def test_a_wrong_shape_or_a_missing_entry_is_named(self):
        compiled = CompiledPolicy(echo_policy())
        with self.assertRaisesRegex(SpecError, r"observation/legal has shape \(2,\), but the policy needs \(3,\)"):
            compiled.action(one_step({"q": [1, 2, 3], "legal": [1, 1]}))
        with self.assertRaisesRegex(SpecError, "observation/legal, which is missing"):
            compiled.action(one_step({"q": [1, 2, 3], "mask": [1, 1, 1]}))
