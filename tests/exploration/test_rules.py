import itertools

import numpy as np
import tensorflow as tf
from scipy import special, stats
from tf_agents.specs import BoundedTensorSpec

from tests import modes
from tfq_policies import DiscreteActionValue, FactoredActionValue, QuadraticActionValue, exploration
from tfq_policies.action_values.joint import JointActionValue
from tfq_policies.errors import SpecError

ROWS = 4000
SEED = tf.constant([1, 2], tf.int64)
PAIR = {"a": BoundedTensorSpec([], tf.int32, -1, 0), "b": BoundedTensorSpec([1], tf.int64, 5, 7)}
PAIR_Q, PAIR_MASK = np.array([0, 1, 9, 2, 9, 0.5], np.float32), np.array([1, 1, 0, 1, 0, 1], bool)


def rows(values):
    return tf.constant([np.asarray(values).tolist()] * ROWS)


def pair_value():
    return JointActionValue(DiscreteActionValue(rows(PAIR_Q), mask=rows(PAIR_MASK)), PAIR)


def bowl(low=None, high=None):
    return QuadraticActionValue(rows([0.5, -0.5]), rows([[2.0, 1.0], [1.0, 3.0]]), rows([0.0]), low, high)


class ExplorationTest(modes.TestCase):
    def assert_follows(self, index, log_probabilities, probs):
        """Checks that draws have the frequencies `probs`, and that each reports its own."""
        self.assertAllClose(np.bincount(index, minlength=len(probs)) / ROWS, probs, atol=0.03)
        self.assertAllClose(np.exp(sum(tf.nest.flatten(log_probabilities))), probs[index], atol=1e-5)

    @modes.all_modes
    def test_branches_explore_independently(self, mode):
        spec = BoundedTensorSpec([2], tf.int32, 1, 3)

        def draw():
            branch = DiscreteActionValue(rows([[1.0, 2, 3], [3, 2, 1]]), mask=rows([[1, 1, 0], [1, 1, 1]]), shift=1)
            value = FactoredActionValue(branch)
            actions, explored = exploration.choose(value, 0.3, SEED)
            return (
                actions,
                explored,
                exploration.log_probability(value, exploration.epsilon_greedy(value, 0.3), actions, spec),
            )

        actions, explored, logs = mode(draw)()
        self.assert_follows((actions.numpy() - 1) @ [3, 1], logs, np.outer([0.15, 0.85, 0], [0.8, 0.1, 0.1]).ravel())
        self.assertNear(np.mean(explored), 1 - 0.7**2, 0.03)

    @modes.all_modes
    def test_a_joint_action_is_one_draw_over_its_legal_combinations(self, mode):
        def draw():
            value = pair_value()
            mixed, tempered = exploration.epsilon_greedy(value, 0.4), exploration.boltzmann(value, 2.0)
            drawn = (exploration.choose(value, 0.4, SEED)[0], exploration.sample(value, tempered, SEED))
            return [
                (actions, exploration.log_probability(value, distributions, actions, PAIR))
                for actions, distributions in zip(drawn, (mixed, tempered), strict=True)
            ]

        expected = np.array([0.1, 0.1, 0, 0.7, 0, 0.1]), special.softmax(np.where(PAIR_MASK, PAIR_Q / 2, -np.inf))
        for (actions, logs), probs in zip(mode(draw)(), expected, strict=True):
            index = (actions["a"].numpy() + 1) * 3 + actions["b"].numpy()[:, 0] - 5
            self.assert_follows(index, logs, probs)

    def test_a_joint_leaf_is_its_marginal_and_shares_the_mode(self):
        leaves = exploration.epsilon_greedy(pair_value(), 0.4)
        self.assertAllClose([leaves["b"].prob([value])[0] for value in (5, 6, 7, 8)], [0.8, 0.1, 0.1, 0])
        self.assertEqual((leaves["a"].mode()[0], leaves["b"].mode()[0, 0]), (0, 5))
        first, second = (leaves[key].sample(seed=SEED).numpy().ravel() for key in "ab")
        legal = itertools.compress(itertools.product([-1, 0], [5, 6, 7]), PAIR_MASK)
        self.assertEqual(set(zip(first, second, strict=True)), set(legal))

    def test_an_exploration_mask_applies_to_each_element_of_a_joint_action(self):
        value = JointActionValue(DiscreteActionValue(rows(np.zeros(9))), BoundedTensorSpec([2], tf.int32, 4, 6))
        actions, _ = exploration.choose(value, 1.0, SEED, allowed=np.array([True, False, True]))
        self.assertEqual(set(map(tuple, actions.numpy())), set(itertools.product([4, 6], repeat=2)))

    @modes.all_modes
    def test_continuous_epsilon_greedy_is_uniform_in_the_box(self, mode):
        def draw():
            value = bowl(-1.0, [1.0, 3.0])
            actions, explored = exploration.choose(value, 0.5, SEED)
            return actions, explored, exploration.epsilon_greedy(value, 0.5).prob(actions)

        actions, explored, probs = (result.numpy() for result in mode(draw)())
        self.assertNear(explored.mean(), 0.5, 0.03)
        self.assertAllEqual(np.unique(actions[~explored], axis=0), [[0.5, -0.5]])
        self.assertGreater(stats.kstest(actions[explored, 1], stats.uniform(-1, 4).cdf).pvalue, 1e-3)
        self.assertAllClose(probs, np.where(explored, 0.5 / 8, 0.5))

    @modes.all_modes
    def test_continuous_boltzmann_is_the_gaussian_of_the_q_values(self, mode):
        def draw(*params):
            distribution = exploration.boltzmann(QuadraticActionValue(*params), 0.5)
            bounded = exploration.boltzmann(QuadraticActionValue(*params, -1.0, 1.0), 50.0)
            actions = distribution.sample(seed=SEED)
            return actions, distribution.log_prob(actions), bounded.sample(seed=SEED)

        # As constants, these would crash TensorFlow 2.15's XLA while it folds them.
        actions, logs, clipped = mode(draw)(*bowl().params)
        covariance = 0.5 * np.linalg.inv([[2, 1], [1, 3]])
        self.assertAllClose(np.cov(actions, rowvar=False), covariance, atol=0.03)
        self.assertAllClose(logs, stats.multivariate_normal([0.5, -0.5], covariance).logpdf(actions), atol=1e-4)
        self.assertAllInRange(clipped, -1, 1)

    def test_what_cannot_be_explored_is_named(self):
        with self.assertRaisesRegex(SpecError, "both of its bounds"):
            exploration.choose(bowl(), 0.1, SEED)
        with self.assertRaisesRegex(SpecError, "not defined for a float"):
            exploration.boltzmann(0.5, 1.0)
