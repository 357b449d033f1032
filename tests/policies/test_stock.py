"""Our policies among TF-Agents' networks, policies, drivers and savers."""

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from absl.testing import parameterized
from tf_agents.drivers import dynamic_step_driver
from tf_agents.environments import random_py_environment, tf_py_environment
from tf_agents.networks import actor_distribution_network, q_network, q_rnn_network
from tf_agents.policies import (
    actor_policy,
    boltzmann_policy,
    epsilon_greedy_policy,
    greedy_policy,
    policy_loader,
    policy_saver,
    q_policy,
    random_tf_policy,
)
from tf_agents.replay_buffers import tf_uniform_replay_buffer
from tf_agents.specs import BoundedArraySpec, BoundedTensorSpec
from tf_agents.trajectories import StepType, time_step_spec
from tf_agents.utils import common

from tests import modes
from tests.export import kinds
from tests.policies.fixtures import SEED, Echo, echo_policy, echo_step, frequencies, random_step, split, step_of
from tfq_policies import BoltzmannPolicy, EpsilonGreedyPolicy, GreedyPolicy, QPolicy
from tfq_policies.errors import SpecError

OBSERVATION = tf.TensorSpec([3])
STEP_SPEC = time_step_spec(OBSERVATION)
ACTION = BoundedTensorSpec([], tf.int32, 0, 2)


class SpecsTest(modes.TestCase):
    def test_a_stock_network_gives_stock_probabilities_in_a_compiled_call(self):
        network = q_network.QNetwork(OBSERVATION, ACTION, fc_layer_params=(8,))
        ours, stock = QPolicy(STEP_SPEC, ACTION, network), q_policy.QPolicy(STEP_SPEC, ACTION, network)
        step = random_step(ours, [5])
        self.assertAllClose(ours.distribution(step).action.logits, stock.distribution(step).action.logits)
        self.assertAllEqual(
            GreedyPolicy(ours).action(step).action, greedy_policy.GreedyPolicy(stock).action(step).action
        )
        self.assertIn("_XlaMustCompile", str(tf.function(ours.action).get_concrete_function(step).graph.as_graph_def()))

    def test_boltzmann_logits_are_stock_ones_until_they_would_lose_digits(self):
        policy = BoltzmannPolicy(echo_policy(jit_compile=False), 3.0)
        self.assertAllClose(policy.distribution(echo_step([3, 6, 9])).action.logits, [[1, 2, 3]])
        self.assertAllClose(policy.distribution(echo_step([1e7, 1e7 + 1, 0])).action.prob(1), [0.58257], atol=1e-5)

    def test_a_splitter_may_give_a_constant_mask_for_one_batch_size(self):
        policy = QPolicy(STEP_SPEC, ACTION, Echo(), False, lambda values: (values, tf.constant([[0, 1, 0]] * 7)))
        self.assertAllEqual(policy.action(random_step(policy, [7])).action, [1] * 7)

    def test_a_network_for_another_action_spec_is_named(self):
        network = Echo()
        network.action_spec = BoundedTensorSpec([2], tf.int32, 0, 2)
        self.assertRaisesRegex(SpecError, "compatible with q_network.action_spec", QPolicy, STEP_SPEC, ACTION, network)

    @parameterized.parameters(([4],), ([4, 2],))
    def test_shapes_and_nests(self, outer):
        scalar, vector = BoundedTensorSpec([], tf.int64, 5, 7), BoundedTensorSpec([1], tf.int64, 5, 7)
        for spec in (scalar, vector, {"move": scalar}):
            policy = QPolicy(STEP_SPEC, spec, Echo(), emit_log_probability=True, jit_compile=False)
            step, shape = random_step(policy, outer), [*outer, *tf.nest.flatten(spec)[0].shape]
            best = (np.argmax(step.observation, -1) + 5).reshape(shape)
            for wrapped in (GreedyPolicy(policy), EpsilonGreedyPolicy(policy, 0.0), BoltzmannPolicy(policy, 0.0)):
                result = wrapped.action(step)
                tf.nest.assert_same_structure(result.action, spec)
                self.assertAllEqual(tf.nest.flatten(result.action)[0], best)
                self.assertAllEqual(tf.nest.flatten(result.info)[0], np.zeros(outer))
                self.assertAllEqual(tf.nest.flatten(wrapped.distribution(step).action)[0].mode(), best)

    def test_recurrent_state_is_carried_and_reset_as_in_stock(self):
        network = q_rnn_network.QRnnNetwork(OBSERVATION, ACTION, input_fc_layer_params=None, lstm_size=(4,))
        ours = EpsilonGreedyPolicy(QPolicy(STEP_SPEC, ACTION, network), 0.0)
        stock = greedy_policy.GreedyPolicy(q_policy.QPolicy(STEP_SPEC, ACTION, network))
        state = ours.get_initial_state(2)
        for seed, kind in enumerate([StepType.FIRST, StepType.MID, StepType.FIRST]):
            step = random_step(ours, [2], seed, kind)
            result = ours.action(step, state)
            self.assertAllClose(tf.nest.flatten(result), tf.nest.flatten(stock.action(step, state)))
            state = result.state

    def test_a_network_that_xla_cannot_compile_still_acts(self):
        class Parser(Echo):
            def call(self, observation, step_type=None, network_state=(), training=False):
                return tf.strings.to_number(tf.strings.as_string(tf.tanh(observation))), network_state

        policy = GreedyPolicy(QPolicy(STEP_SPEC, ACTION, Parser()))
        step = step_of(tf.constant([[1.0, 3, 2]]), [1])
        self.assertAllEqual(policy.action(step).action, [1])
        self.assertAllEqual(tf.function(policy.action)(step).action, [1])


class WrappingTest(modes.TestCase):
    @parameterized.named_parameters(
        ("greedy", GreedyPolicy, greedy_policy.GreedyPolicy, (), [0, 1, 0]),
        ("epsilon", EpsilonGreedyPolicy, epsilon_greedy_policy.EpsilonGreedyPolicy, (0.4,), [0.2, 0.8, 0]),
        ("boltzmann", BoltzmannPolicy, boltzmann_policy.BoltzmannPolicy, (2.0,), [0.269, 0.731, 0]),
    )
    def test_wrapping_both_ways(self, ours, stock, arguments, expected):
        tf.random.set_seed(0)
        step = echo_step([0, 2, 9], [1, 1, 0], 4000)
        for outer, inner in ((ours, echo_policy(cls=q_policy.QPolicy)), (stock, echo_policy())):
            self.assertAllClose(frequencies(outer(inner, *arguments).action(step).action), expected, atol=0.03)

    def test_temperatures_multiply(self):
        policy = BoltzmannPolicy(BoltzmannPolicy(echo_policy(jit_compile=False), 4.0), 0.5)
        probs = policy.distribution(echo_step([0, 2, 9], [1, 1, 0])).action.probs_parameter()
        self.assertAllClose(probs, [[0.269, 0.731, 0]], atol=1e-3)

    def test_wrapping_a_continuous_actor(self):
        spec = BoundedTensorSpec([2], tf.float32, -1, 3)
        network = actor_distribution_network.ActorDistributionNetwork(OBSERVATION, spec, fc_layer_params=None)
        actor = actor_policy.ActorPolicy(STEP_SPEC, spec, network)
        step = random_step(actor, [2000])
        best = greedy_policy.GreedyPolicy(actor).action(step).action
        self.assertAllClose(GreedyPolicy(actor).action(step).action, best)
        actions = EpsilonGreedyPolicy(actor, 0.25).action(step, seed=SEED).action
        self.assertNear(np.mean(np.any(actions != best, axis=-1)), 0.25, 0.04)
        self.assertAllInRange(actions, -1, 3)
        with self.assertRaisesRegex(SpecError, "needs logits"):
            BoltzmannPolicy(actor).action(step)

    def test_a_policy_without_a_distribution_is_named(self):
        policy = GreedyPolicy(random_tf_policy.RandomTFPolicy(STEP_SPEC, ACTION))
        with self.assertRaisesRegex(SpecError, "RandomTFPolicy has no distribution"):
            policy.action(random_step(policy, [1]))


class ToolsTest(modes.TestCase):
    def test_a_stock_driver_fills_a_stock_buffer(self):
        observation = {"q": BoundedArraySpec([3], np.float32, -1, 1), "legal": BoundedArraySpec([3], np.int32, 0, 1)}
        environment = tf_py_environment.TFPyEnvironment(
            random_py_environment.RandomPyEnvironment(observation, BoundedArraySpec([], np.int32, -1, 1))
        )
        inner = QPolicy(environment.time_step_spec(), environment.action_spec(), Echo(), True, split)
        policy = EpsilonGreedyPolicy(inner, 0.5)
        buffer = tf_uniform_replay_buffer.TFUniformReplayBuffer(policy.collect_data_spec, 1)
        common.function(
            dynamic_step_driver.DynamicStepDriver(environment, policy, [buffer.add_batch], num_steps=60).run
        )()
        steps = buffer.gather_all()
        legal, index = steps.observation["legal"][0].numpy(), steps.action[0].numpy() + 1
        self.assertGreaterEqual(len(index), 60)
        self.assertTrue(np.all(legal[np.arange(len(index)), index] | ~legal.any(axis=-1)))

    @parameterized.named_parameters(
        ("softmax", lambda policy: policy, 0, [0.119, 0.881, 0]),
        ("greedy", GreedyPolicy, 5, [0, 1, 0]),
        ("shifted_epsilon", lambda policy: EpsilonGreedyPolicy(policy, lambda: 0.4), 5, [0.2, 0.8, 0]),
    )
    def test_policy_saver_and_loader(self, wrap, minimum, expected):
        tf.random.set_seed(0)
        policy_saver.PolicySaver(wrap(echo_policy(minimum))).save(self.get_temp_dir())
        loaded = policy_loader.load(self.get_temp_dir())
        one = tf.nest.map_structure(lambda leaf: leaf[0].numpy(), echo_step([0, 2, 9], [0, 1, 0]))
        self.assertEqual(loaded.action(one).action, minimum + 1)
        step = echo_step([0, 2, 9], [1, 1, 0], 4000)
        self.assertAllClose(frequencies(loaded._policy.action(step, ()).action, minimum), expected, atol=0.03)
        distribution = loaded.distribution(step, ()).action
        self.assertIn(type(distribution), vars(tfp.distributions).values())
        self.assertAllClose([distribution.prob(minimum + index)[0] for index in range(3)], expected, atol=1e-3)

    @parameterized.parameters("nested", "joint", "naf", "frame_stacked")
    def test_policy_saver_keeps_the_exploration_of_every_kind(self, kind):
        policy = EpsilonGreedyPolicy(kinds.KINDS[kind](), 0.3)
        policy_saver.PolicySaver(policy).save(self.get_temp_dir())
        loaded, step, state = (
            tf.saved_model.load(self.get_temp_dir()),
            random_step(policy, [5]),
            policy.get_initial_state(5),
        )
        actions = tf.nest.flatten(loaded.action(step, state).action)
        saved, original = (tf.nest.flatten(each.distribution(step, state).action) for each in (loaded, policy))
        for first, second, action in zip(saved, original, actions, strict=True):
            self.assertAllGreater(first.prob(action), 0)
            self.assertAllClose(first.prob(action), second.prob(action))

    @parameterized.parameters(
        (EpsilonGreedyPolicy, QPolicy), (epsilon_greedy_policy.EpsilonGreedyPolicy, q_policy.QPolicy)
    )
    def test_checkpointer_restores_our_checkpoints_and_stock_ones(self, wrapper, cls):
        saved, fresh = wrapper(echo_policy(cls=cls), 0.0), EpsilonGreedyPolicy(echo_policy(), 0.0)
        saved.variables()[0].assign(-1.0)
        common.Checkpointer(self.get_temp_dir(), policy=saved).save(1)
        common.Checkpointer(self.get_temp_dir(), policy=fresh).initialize_or_restore()
        self.assertAllEqual(fresh.action(echo_step([1, 2, 3])).action, [0])
