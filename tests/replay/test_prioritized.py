import math

import numpy as np
import tensorflow as tf
from scipy import stats
from tf_agents.agents.dqn import dqn_agent
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import time_step_spec

import tfq_policies as tfq
from tests import modes
from tests.replay.episodes import SPEC, fill
from tfq_policies.core import randomness
from tfq_policies.replay.priority_tree import PriorityTree


def numbers(count, capacity, **options):
    buffer = tfq.PrioritizedReplayBuffer(tf.TensorSpec([], tf.int32), 1, capacity, seed=0, **options)
    for item in range(count):
        buffer.add_batch(tf.constant([item]))
    return buffer


def probabilities(buffer):
    items, info = buffer.get_next(500)
    return dict(zip(items.numpy().tolist(), info.probabilities.numpy().tolist(), strict=True))


class PrioritizedTest(modes.TestCase):
    @modes.all_modes
    def test_frequencies_and_weights_follow_the_formula(self, mode):
        step = tf.Variable(5, dtype=tf.int64)
        buffer = numbers(20, 300, alpha=0.7, epsilon=0.01, beta=tfq.LinearSchedule(0.4, 1.0, 10, step))
        errors = np.random.default_rng(0).normal(size=20) * 3
        mode(buffer.update_priorities)(tf.range(20), errors)
        expected = (abs(errors) + 0.01) ** 0.7
        expected /= expected.sum()
        items, info = mode(buffer.get_next)(20_000)
        self.assertGreater(stats.chisquare(np.bincount(items, minlength=20), expected * 20_000).pvalue, 1e-3)
        self.assertAllClose(info.probabilities, expected[items])
        # One draw is rarely the rarest item, so this tells the buffer's largest weight from the batch's.
        item, info = buffer.get_next()
        self.assertAllClose(info.weights, (expected[item] / expected.min()) ** -0.7)
        self.assertLess(info.weights, 0.9)

    def test_a_python_callable_beta_keeps_annealing(self):
        betas = [0.0]
        buffer = numbers(2, 8, alpha=1.0, epsilon=0.0, beta=lambda: betas[-1])
        buffer.update_priorities([0, 1], [4.0, 1.0])
        for sample in (buffer.get_next, tf.function(buffer.get_next)):
            for beta in (0.5, 1.0):
                betas.append(beta)
                self.assertAllClose(min(sample(50)[1].weights), 0.25**beta)

    def test_a_new_item_gets_the_largest_priority_so_far(self):
        buffer = numbers(2, 8, alpha=1.0, epsilon=0.0)
        buffer.update_priorities([0, 1], [4.0, -2.0])
        buffer.add_batch(tf.constant([2]))
        self.assertAllClose(probabilities(buffer), {0: 0.4, 1: 0.2, 2: 0.4})

    def test_stale_ids_and_bad_errors_are_skipped(self):
        buffer = numbers(4, 3)
        buffer.update_priorities([0, 1, 2, 7], [50.0, math.nan, math.inf, 50.0])
        self.assertAllClose(probabilities(buffer), dict.fromkeys([1, 2, 3], 1 / 3))

    def test_sums_do_not_drift_over_millions_of_changes(self):
        tree = PriorityTree(5000)

        def change(step):
            seed = tf.stack([step, 0])
            tree.set(randomness.integers([1000], seed, 5000), 10 ** (16 * randomness.uniform([1000], seed + 1) - 8))
            return [step + 1]

        tf.function(lambda: tf.while_loop(lambda step: step < 2000, change, [0]), jit_compile=True, autograph=False)()
        tree.set(tf.range(5000), tf.scatter_nd([[7], [4999]], [1e-7, 3e-7], [5000]))
        self.assertAllClose([tree.total, tree.smallest], [4e-7, 1e-7], atol=0)
        items, _ = tree.draw(4000, tf.constant([1, 2]))
        self.assertEqual(set(items.numpy()), {7, 4999})
        self.assertNear(np.mean(items == 7), 0.25, 0.03)

    def test_it_feeds_a_stock_agent(self):
        buffer, action = (
            tfq.PrioritizedReplayBuffer(SPEC, 1, 30, alpha=1.0, seed=0),
            BoundedTensorSpec((), tf.int32, 0, 1),
        )
        fill(buffer, 1, 20, lambda add: add)
        network = tfq.QNetwork(SPEC.observation, action)
        agent = dqn_agent.DqnAgent(time_step_spec(SPEC.observation), action, network, tf.keras.optimizers.SGD(0.0))
        experience, info = next(iter(buffer.as_dataset(400, 2)))
        errors = agent.train(experience, info.weights).extra.td_error
        buffer.update_priorities(info.ids, errors)
        sizes = dict(zip(info.ids.numpy()[:, 0], abs(errors.numpy()), strict=True))
        _, info = buffer.get_next(5, 2)
        self.assertAllClose(
            info.probabilities, [sizes[id_] / sum(sizes.values()) for id_ in info.ids.numpy()[:, 0]], 1e-3
        )
