import numpy as np
import tensorflow as tf
from tf_agents.agents.categorical_dqn.categorical_dqn_agent import project_distribution

import tfq_policies as tfq
from tests import modes
from tfq_policies.core import losses


class LossesTest(modes.TestCase):
    @modes.all_modes
    def test_huber_and_its_gradient(self, mode):
        def differentiate(predictions):
            with tf.GradientTape() as tape:
                tape.watch(predictions)
                loss = losses.huber(tf.zeros(4), predictions)
            return loss, tape.gradient(loss, predictions)

        self.assertAllClose(
            mode(differentiate)(tf.constant([-3, -0.5, 0, 2])), ([2.5, 0.125, 0, 1.5], [-1, -0.5, 0, 1])
        )

    @modes.all_modes
    def test_quantile_huber_weighs_each_side_by_its_level(self, mode):
        loss = mode(losses.quantile_huber)(
            tf.constant([[0.0, 4.0]]), tf.constant([[1.0, 2.0]]), tf.constant([0.25, 0.75])
        )
        self.assertAllClose(loss, [(0.75 * 0.5 + 0.25 * 1.5 + 0.25 * 2.5 + 0.75 * 1.5) / 2])

    @modes.all_modes
    def test_projection_equals_stocks(self, mode):
        rng = np.random.default_rng(0)
        values, atoms = tf.constant(rng.normal(size=[20, 7]) * 3, tf.float32), tf.linspace(-2.0, 4.0, 7)
        probabilities = tf.constant(rng.dirichlet(np.ones(7), 20), tf.float32)
        projected = mode(losses.project)(values, probabilities, atoms)
        self.assertAllClose(projected, project_distribution(values, probabilities, atoms), atol=1e-5)

    @modes.all_modes
    def test_a_schedule_follows_its_counter(self, mode):
        counter = tf.Variable(0, dtype=tf.int64)
        schedule = tfq.LinearSchedule(1.0, 0.2, 8, counter)
        read = mode(lambda: schedule())
        for count, value in ((0, 1.0), (2, 0.8), (8, 0.2), (2**40, 0.2)):
            counter.assign(count)
            self.assertAllClose(read(), value)
