import numpy as np
import tensorflow as tf
from scipy import special

from tests import modes
from tfq_policies import DiscreteActionValue, FactoredActionValue, QuantileDiscreteActionValue
from tfq_policies.agents.conservative import conservative_gap


class ConservativeGapTest(modes.TestCase):
    @modes.all_modes
    def test_an_illegal_action_has_no_part_in_the_gap_or_its_gradient(self, mode):
        def gap(q_values):
            with tf.GradientTape() as tape:
                tape.watch(q_values)
                result = conservative_gap(DiscreteActionValue(q_values, mask=[[1, 1, 0]], shift=5), [5], 0.5)
            return result, tape.gradient(result, q_values)

        result, gradient = mode(gap)(tf.constant([[1.0, 2, 300]]))
        self.assertAllClose(result, [-0.5 * special.log_softmax([2, 4])[0]])
        self.assertAllClose(gradient, [[*(special.softmax([2, 4]) - [1, 0]), 0]])

    def test_quantiles_count_by_their_mean(self):
        value = QuantileDiscreteActionValue([[[0.0, 5], [2, -1]]])
        self.assertAllClose(conservative_gap(value, [1], 1.0), [special.logsumexp([1, 2]) - 2])

    def test_several_heads_count_equally(self):
        q_values = np.random.default_rng(0).normal(size=(1, 3, 4)).astype(np.float32)
        value = FactoredActionValue((DiscreteActionValue(q_values[:, :2]), DiscreteActionValue(q_values[:, 2])))
        gap = conservative_gap(value, (tf.constant([[3, 0]]), tf.constant([1])), 1.0)
        self.assertAllClose(gap, [-special.log_softmax(q_values[0], axis=1)[[0, 1, 2], [3, 0, 1]].mean()])
