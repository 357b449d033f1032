"""The cases in which stock TF-Agents acts wrongly, eagerly, as a graph and under XLA."""

import numpy as np
import tensorflow as tf
from absl.testing import parameterized
from scipy import special
from tf_agents.policies import boltzmann_policy, greedy_policy, q_policy
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import time_step_spec

from tests import modes
from tests.policies.fixtures import SEED, Echo, echo_policy, echo_step, frequencies, step_of
from tfq_policies import BoltzmannPolicy, EpsilonGreedyPolicy, GreedyPolicy, LinearSchedule, QPolicy
from tfq_policies.errors import ConfigError, SpecError

ROWS = 4000


def plain_policy(**options):
    """Returns a policy with no compilation of its own, so that it runs in the mode under test."""
    return echo_policy(jit_compile=False, **options)


def act(mode, policy, step, seed=SEED):
    return mode(lambda step, seed: policy.action(step, seed=seed))(step, seed)


class ActingTest(modes.TestCase):
    @modes.all_modes
    def test_epsilon_one_around_another_wrapper_is_legal(self, mode):
        stock = echo_policy(cls=q_policy.QPolicy)
        for inner in (
            BoltzmannPolicy(plain_policy()),
            greedy_policy.GreedyPolicy(plain_policy()),
            boltzmann_policy.BoltzmannPolicy(stock),
        ):
            actions = act(mode, EpsilonGreedyPolicy(inner, 1.0), echo_step([0, 1, 9], [1, 1, 0], ROWS)).action
            self.assertAllLess(actions, 2)
            self.assertAllClose(frequencies(actions), [0.5, 0.5, 0], atol=0.03)

    @modes.all_modes
    def test_the_only_legal_action_is_taken_whatever_its_value(self, mode):
        q = tf.constant([[5, worst, 7] for worst in (-np.inf, tf.float32.min, np.nan)] * 20, tf.float32)
        step = step_of({"q": q, "legal": tf.constant([[0, 1, 0]] * 60)}, [60])
        policy = plain_policy()
        for wrapped in (policy, GreedyPolicy(policy), EpsilonGreedyPolicy(policy, 0.5), BoltzmannPolicy(policy, 2.0)):
            result = act(mode, wrapped, step)
            self.assertAllEqual(result.action, [1] * 60)
            self.assertAllClose(result.info.log_probability, [0] * 60)

    @modes.all_modes
    def test_a_cold_boltzmann_is_greedy(self, mode):
        for temperature, dtype in ((0, tf.float32), (1e-3, tf.float16)):
            policy = BoltzmannPolicy(plain_policy(q_dtype=dtype), temperature)
            self.assertAllEqual(act(mode, policy, echo_step([100, 300, 200], rows=50, q_dtype=dtype)).action, [1] * 50)

    @modes.all_modes
    def test_a_hot_boltzmann_is_uniform_over_legal_actions(self, mode):
        actions = act(mode, BoltzmannPolicy(plain_policy(), 1e38), echo_step([1, 2, 3], [1, 0, 1], ROWS)).action
        self.assertNotIn(1, actions.numpy())
        self.assertAllClose(frequencies(actions), [0.5, 0, 0.5], atol=0.03)

    @modes.all_modes
    def test_boltzmann_samples_and_reports_the_softmax(self, mode):
        result = act(mode, BoltzmannPolicy(plain_policy(minimum=-1), 2.0), echo_step([0, 9, 2], [1, 0, 1], ROWS))
        probs = special.softmax([0, -np.inf, 1])
        self.assertAllClose(frequencies(result.action, -1), probs, atol=0.03)
        self.assertAllClose(np.exp(result.info.log_probability), probs[result.action + 1])

    @modes.all_modes
    def test_epsilon_greedy_logs_the_true_probability(self, mode):
        policy, step = EpsilonGreedyPolicy(plain_policy(), 0.3), echo_step([1, 2, 3], [1, 1, 0], ROWS)
        result, probs = act(mode, policy, step), np.array([0.15, 0.85, 0])
        self.assertAllClose(frequencies(result.action), probs, atol=0.02)
        self.assertAllClose(np.exp(result.info.log_probability), probs[result.action])
        self.assertAllClose(
            mode(lambda step: policy.distribution(step).action.prob([[0], [1], [2]]))(step)[:, 0], probs
        )

    @modes.all_modes
    def test_a_callable_epsilon_decays_and_is_restored(self, mode):
        def build():
            count = tf.Variable(0, dtype=tf.int64)
            return count, EpsilonGreedyPolicy(plain_policy(), lambda: 1 - tf.cast(count, tf.float32) / 10)

        (count, policy), step = build(), echo_step([1, 2, 3], rows=ROWS)
        action = mode(lambda step: policy.action(step, seed=SEED).action)
        self.assertAllClose(frequencies(action(step)), [1 / 3] * 3, atol=0.03)
        count.assign(10)
        self.assertAllEqual(frequencies(action(step)), [0, 0, 1])
        _, fresh = build()
        tf.train.Checkpoint(policy=fresh).read(tf.train.Checkpoint(policy=policy).write(f"{self.get_temp_dir()}/c"))
        self.assertEqual(fresh.rate(), 0)

    def test_a_pure_python_epsilon_decays_in_a_graph_and_is_refused_under_xla(self):
        epsilon, step = [1.0], echo_step([1, 2, 3], rows=300)
        policy = EpsilonGreedyPolicy(echo_policy(), lambda: epsilon[0])
        traced = tf.function(policy.action, autograph=False)
        self.assertLess(frequencies(traced(step, seed=SEED).action)[2], 0.5)
        epsilon[0] = 0.0
        self.assertEqual(frequencies(traced(step, seed=SEED).action)[2], 1)
        with self.assertRaisesRegex(ConfigError, "epsilon is a Python callable"):
            tf.function(policy.action, autograph=False, jit_compile=True)(step)

    @parameterized.named_parameters(
        ("schedule", lambda count: LinearSchedule(1.0, 0.0, 10, count)),
        ("numpy", lambda count: lambda: 1 - count.numpy() / 10),
    )
    def test_a_checkpoint_restores_the_step_of(self, schedule):
        counts = [tf.Variable(start, dtype=tf.int64) for start in (4, 0)]
        saved, fresh = (EpsilonGreedyPolicy(plain_policy(), schedule(count)) for count in counts)
        tf.train.Checkpoint(policy=fresh).read(tf.train.Checkpoint(policy=saved).write(f"{self.get_temp_dir()}/c"))
        self.assertAllClose(fresh.rate(), 0.6)

    def test_update_copies_weights_and_no_counter(self):
        counts = [tf.Variable(0.0), tf.Variable(1.0)]
        first, second = (EpsilonGreedyPolicy(plain_policy(), lambda count=count: count) for count in counts)
        second.variables()[0].assign(5.0)
        first.update(second)
        self.assertAllEqual([*first.variables(), counts[0]], [5, 0])

    @modes.all_modes
    def test_a_splitter_may_compute_the_mask(self, mode):
        policy = QPolicy(
            time_step_spec(tf.TensorSpec([3])),
            BoundedTensorSpec([], tf.int32, 0, 2),
            Echo(),
            observation_and_action_constraint_splitter=lambda observation: (observation, observation < 2.5),
            jit_compile=False,
        )
        actions = act(mode, EpsilonGreedyPolicy(policy, 0.5), step_of(tf.constant([[1.0, 2, 3]] * ROWS), [ROWS])).action
        self.assertAllClose(frequencies(actions), [0.25, 0.75, 0], atol=0.03)

    @modes.all_modes
    def test_any_integer_dtype_and_bounds(self, mode):
        cases = [(tf.int8, 125), (tf.int8, -128), (tf.uint8, 253), (tf.uint16, 7), (tf.int64, 2**40), (tf.uint32, 5)]
        policies = [plain_policy(minimum=minimum, action_dtype=dtype) for dtype, minimum in cases]
        policies = [(policy, GreedyPolicy(policy), EpsilonGreedyPolicy(policy, 1.0)) for policy in policies]
        results = mode(lambda step: [[each.action(step, seed=SEED) for each in row] for row in policies])(
            echo_step([1, 5, 2], [1, 0, 1], 40)
        )
        for (dtype, minimum), (sampled, greedy, random) in zip(cases, results, strict=True):
            self.assertEqual({sampled.action.dtype, greedy.action.dtype, random.action.dtype}, {dtype})
            self.assertEqual(set(greedy.action.numpy().tolist()), {minimum + 2})
            self.assertEqual(set(sampled.action.numpy().tolist()), {minimum, minimum + 2})
            self.assertEqual(set(random.action.numpy().tolist()), {minimum, minimum + 2})
            self.assertAllClose(random.info.log_probability, np.log([0.5] * 40))

    @modes.all_modes
    def test_a_mask_of_the_wrong_width_is_named(self, mode):
        with self.assertRaisesRegex(SpecError, "mask"):
            act(mode, plain_policy(), echo_step([1, 2, 3], [1, 1]))

    @parameterized.parameters(1.5, -0.1, np.nan)
    def test_an_impossible_epsilon_is_named(self, epsilon):
        with self.assertRaisesRegex(ConfigError, f"epsilon must be between 0 and 1, but is {epsilon}"):
            EpsilonGreedyPolicy(plain_policy(), epsilon)

    def test_a_negative_temperature_is_named(self):
        with self.assertRaisesRegex(ConfigError, "temperature"):
            BoltzmannPolicy(plain_policy(), -1.0)

    @modes.all_modes
    def test_a_stateless_seed_gives_the_same_sample_in_every_mode(self, mode):
        step = echo_step([1, 1.5, 2], rows=200)
        for wrap in (lambda policy: policy, BoltzmannPolicy, lambda policy: EpsilonGreedyPolicy(policy, 0.5)):
            eager, policy = wrap(plain_policy()), wrap(echo_policy())
            actions = act(mode, policy, step).action
            self.assertAllEqual(actions, eager.action(step, seed=[3, 4]).action)
            self.assertNotAllEqual(actions, eager.action(step, seed=[3, 5]).action)

    def test_without_a_seed_calls_differ_and_follow_the_global_seed(self):
        policy, step = EpsilonGreedyPolicy(echo_policy(), 1.0), echo_step([1, 2, 3], rows=50)

        def two_calls():
            tf.random.set_seed(1)
            return [policy.action(step).action for _ in range(2)]

        self.assertNotAllEqual(*two_calls())
        self.assertAllEqual(two_calls(), two_calls())

    @modes.all_modes
    def test_masks_of_any_dtype_and_rows_with_no_legal_action(self, mode):
        for dtype, legal in ((tf.bool, 1), (tf.int8, -3), (tf.float32, 0.5)):
            observation = {"q": tf.constant([[1.0, 2, 3]] * 2), "legal": tf.cast([[legal, 0, 0], [0, 0, 0]], dtype)}
            policy = GreedyPolicy(plain_policy(mask_dtype=dtype))
            self.assertAllEqual(act(mode, policy, step_of(observation, [2])).action, [0, 2])

    @modes.all_modes
    def test_the_exploration_mask_limits_only_random_steps(self, mode):
        policy = EpsilonGreedyPolicy(plain_policy(), 0.5, exploration_mask=[1, 0, 0])
        result, probs = act(mode, policy, echo_step([1, 2, 3], rows=ROWS)), np.array([0.5, 0, 0.5])
        self.assertAllClose(frequencies(result.action), probs, atol=0.03)
        self.assertAllClose(np.exp(result.info.log_probability), probs[result.action])
