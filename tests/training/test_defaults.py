"""What the defaults promise: any units, unbiased values, and sizes that follow the run."""

import threading
import types

import gymnasium
import numpy as np
import tensorflow as tf
from absl.testing import parameterized
from gymnasium.spaces import Box, Discrete
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import time_step

import tfq_policies as tfq
from tests import modes
from tfq_policies.errors import ConfigError
from tfq_policies.training import builders, defaults

SMALL = tfq.Config(hidden=[32], eval_steps=0, num_envs=8)
SPECS = tf.TensorSpec([3]), BoundedTensorSpec([], tf.int32, 0, 1)


class Bandit(gymnasium.Env):
    """`pay(rng, cue, action)` gives the reward of its one step. It shows a cue of 0 or 1, and a constant."""

    def __init__(self, pay, actions=2, show=float):
        self.observation_space, self.action_space = Box(-np.inf, np.inf, [2]), Discrete(actions)
        self.pay, self.show = pay, show

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = self.np_random.integers(2)
        return np.float32([self.show(self.cue), 1e9]), {}

    def step(self, action):
        return np.float32([self.show(0), 1e9]), self.pay(self.np_random, self.cue, action), True, False, {}


class Detour(gymnasium.Env):
    """Action 0 pays 1 at once. The others lead to a second step, in which one action pays 5 and the rest -3."""

    observation_space, action_space = Discrete(2), Discrete(5)

    def reset(self, *, seed=None, options=None):
        self.is_second = False
        return 0, {}

    def step(self, action):
        if self.is_second:
            return 0, 5 if action == 2 else -3, True, False, {}
        self.is_second = True
        return 1, int(action == 0), action == 0, False, {}


def q_values(policy, observations):
    observations = tf.constant(observations, policy.time_step_spec.observation.dtype)
    return policy.action_value(time_step.restart(observations, len(observations)))[0].q_values.numpy()


class DefaultsTest(modes.TestCase):
    def test_other_units_change_only_the_units_of_the_q_values(self):
        def learnt(reward_unit, show):
            def make():
                return Bandit(lambda rng, cue, action: reward_unit * (2.0 * (cue == action) - 0.5), show=show)

            policy = tfq.train(make, SMALL, steps=600, xla=False).policy
            return q_values(policy, [[show(0), 1e9], [show(1), 1e9]]) / reward_unit

        plain = learnt(1, float)
        self.assertAllClose(plain, [[1.5, -0.5], [-0.5, 1.5]], atol=0.5)
        self.assertAllClose(learnt(1e-6, lambda cue: 1e6 + 1_000 * cue), plain, atol=2e-3)

    def test_rewards_that_are_all_zero_give_values_near_zero(self):
        policy = tfq.train(lambda: Bandit(lambda *_: 0.0), SMALL, steps=600, xla=False).policy
        self.assertAllClose(q_values(policy, [[0, 1e9], [1e30, 0]]), np.zeros([2, 2]), atol=0.05)

    @parameterized.parameters("scalar", "qr")
    def test_a_rare_loss_counts_in_full(self, head):
        def pay(rng, cue, action):
            return action * (-60.0 if rng.random() < 1 / 8 else 2.0)

        policy = tfq.train(lambda: Bandit(pay), SMALL, steps=8_000, head=head, epsilon=1.0, hidden=[64]).policy
        self.assertAllClose(q_values(policy, [[0, 1e9], [1, 1e9]]).mean(axis=0), [0, -5.75], atol=1.2)

    def test_exploratory_moves_do_not_count(self):
        policy = tfq.train(Detour, SMALL, steps=4_000, epsilon=1.0).policy
        self.assertAllClose(q_values(policy, [0]), [[1, 4.95, 4.95, 4.95, 4.95]], atol=0.1)

    def test_c51_finds_its_own_range(self):
        task = lambda: Bandit(lambda rng, cue, action: (-400.0, -130.0, -250.0)[action], 3)  # noqa: E731
        policy = tfq.train(task, SMALL, steps=4_000, head="c51").policy
        self.assertAllClose(q_values(policy, [[0, 1e9]]), [[-400, -130, -250]], atol=5)

    def test_few_combinations_are_learnt_jointly_and_still_shown_by_element(self):
        def task():
            env = Bandit(lambda rng, cue, action: float(action[0] + 1 == action[1] == cue + 1))
            env.action_space = gymnasium.spaces.MultiDiscrete([2, 3])
            return env

        policy = tfq.train(task, SMALL, steps=3_000).policy
        expected = [[[1, 0, 0], [0, 1, 0]], [[0, 1, 0], [0, 0, 1]]]
        self.assertAllClose(q_values(policy, [[0, 1e9], [1, 1e9]]), expected, atol=0.15)

    def test_sizes_follow_the_run_and_what_the_user_has_set(self):
        def resolved(**settings):
            config = defaults.before_opening(tfq.Config(**settings), None)
            config = defaults.for_task(config, SPECS[0], config.num_envs)
            return config.num_envs, config.steps_per_round, config.updates_per_round, config.learning_starts

        self.assertEqual(resolved(), (8, 256, 64, 1_000))
        self.assertEqual(resolved(steps=700), (1, 32, 16, 70))
        self.assertEqual(resolved(steps_per_round=1, num_envs=2), (2, 1, 1, 1_000))
        self.assertEqual(resolved(updates_per_round=2), (8, 8, 2, 1_000))
        with self.assertRaisesRegex(ConfigError, "2,048 environments would take only 48 .* Lower num_envs"):
            resolved(num_envs=2_048)

    def test_schedules_stretch_with_the_run_and_outlast_it(self):
        def rates(steps, clock):
            learner = builders.learner(SMALL.replace(steps=steps), *SPECS, 1)
            learner.counters.add(steps=clock)
            return [learner.updater.rates.learning_rate(), learner.collector.rate()]

        self.assertAllClose(rates(10_000, 2_500), rates(40_000, 10_000))
        self.assertAllClose(rates(20_000, 2_000)[0], rates(200_000, 20_000)[0])
        self.assertAllClose([rates(steps, steps)[1] for steps in (100_000, 1_000_000)], [0.02, 0.005])
        self.assertAllClose([rates(steps, 0)[0] for steps in (250_000, 1_000_000, 9_000_000)], [2e-3, 4e-3, 4e-3])
        own_epsilon = builders.learner(SMALL.replace(steps=1_000_000, epsilon=0.1), *SPECS, 1)
        self.assertAllClose(own_epsilon.updater.rates.learning_rate(), 2e-3)
        self.assertEqual(rates(20_000, 20_000)[0], 0)
        self.assertGreater(rates(20_000, 30_000)[0], 0)

    def test_traces_follow_the_errors_unless_rewards_are_sparse_or_lambda_is_set(self):
        def trace(errors, sparsity=0.0, **settings):
            stored = defaults.for_task(tfq.Config(steps=1_000, **settings), SPECS[0], 1)
            units = types.SimpleNamespace(sparsity=sparsity, ceiling=None)
            terms = builders._terms(defaults.with_schedules(stored), stored, lambda: 500, units, None)
            return tuple(terms.trace(tf.constant([errors]), tf.ones([1, 2], tf.bool)))

        noise, bias = [1.0, -1.0], [1.0, 1.0]
        found = [trace(noise), trace(bias), trace(noise, 1.0), trace(bias, td_lambda=0.5)]
        self.assertAllClose(found, [(0.7, 0), (0.98, 0.3), (0.8, 0.15), (0.5, 0.3)])

    def test_muon_and_a_deep_network_come_only_with_our_own_choice_of_network(self):
        def chosen(shape, from_log=False, **settings):
            config = defaults.for_task(tfq.Config(**settings), tf.TensorSpec(shape), 1, from_log)
            return config.muon, config.hidden

        self.assertEqual(chosen([3]), (True, (64, 64, 64, 64)))
        self.assertEqual(chosen([10, 10, 4]), (True, (128, 64, 64)))
        self.assertEqual(chosen([84, 84]), (False, (512,)))
        self.assertEqual(chosen([3], hidden=[256, 256]), (False, (256, 256)))
        for settings in ({"muon": False}, {"optimizer": "my:sgd"}, {"network": "my:Net"}, {"from_log": True}):
            self.assertEqual(chosen([3], **settings), (False, (128, 128)))
        with self.assertRaisesRegex(ConfigError, "muon is for the built-in network"):
            tfq.Config(muon=True, optimizer="my:sgd")

    def test_building_repeats_in_threads_and_leaves_the_global_seed_alone(self):
        def weights():
            found.append(
                np.concatenate([np.ravel(each) for each in builders.learner(SMALL, *SPECS, 1).policy.variables()])
            )

        found = []
        tf.random.set_seed(5)
        expected = tf.random.uniform([3])
        tf.random.set_seed(5)
        threads = [threading.Thread(target=weights) for _ in range(2)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        self.assertAllEqual(found[0], found[1])
        self.assertAllEqual(tf.random.uniform([3]), expected)

    @parameterized.parameters(
        ({"optimizer": "adam"}, "Cannot import the optimizer 'adam'"),
        ({"optimizer": lambda rate: 3}, "made a int, not an optimizer"),
        ({"exploration": "builtins:dict"}, "is not a tfq_policies.Exploration"),
        ({"head": "builtins:dict"}, "is not a tfq_policies.Head"),
        ({"loss": "no.such:loss"}, "Cannot import the loss"),
    )
    def test_own_code_that_does_not_fit_is_refused_by_name(self, settings, message):
        with self.assertRaisesRegex(ConfigError, message):
            builders.learner(SMALL.replace(**settings), *SPECS, 1)
