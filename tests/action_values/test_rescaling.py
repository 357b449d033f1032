import numpy as np
import tensorflow as tf
from absl.testing import parameterized
from tf_agents.specs import BoundedTensorSpec

import tfq_policies as tfq
from tests import modes
from tfq_policies.action_values.arguments import TabulatedArgument
from tfq_policies.action_values.rescaling import rescaled


def numbers(*shape):
    return tf.constant(np.random.default_rng(shape).normal(size=shape), tf.float32)


def discrete(*shape):
    return tfq.DiscreteActionValue(numbers(*shape), mask=tf.range(shape[-1]) > 0)


def function_call():
    table = tfq.FunctionTable({}, {"function": 2, "size": 3}, [[], ["size"]])
    size = TabulatedArgument(numbers(5, 1, 3), None, tfq.DiscreteActionValue, 1)
    function = tfq.DiscreteActionValue(numbers(5, 2))
    return tfq.FunctionCallActionValue(function, {"size": size}, table, dict.fromkeys(table.names, tf.int32))


class RescalingTest(modes.TestCase):
    @parameterized.named_parameters(
        ("discrete", lambda: discrete(5, 3)),
        ("quantile", lambda: tfq.QuantileDiscreteActionValue(numbers(5, 2, 3))),
        ("categorical", lambda: tfq.DistributionalDiscreteActionValue.from_logits(numbers(5, 3, 2), [-1.0, 2.0])),
        ("factored", lambda: tfq.FactoredActionValue((discrete(5, 3), discrete(5, 2, 4)))),
        ("joint", lambda: tfq.JointActionValue(discrete(5, 4), BoundedTensorSpec([2], tf.int32, 0, 1))),
        ("binned", lambda: tfq.BinnedActionValue(discrete(5, 3), BoundedTensorSpec([], tf.float32, -1, 1), 3)),
        ("quadratic", lambda: tfq.QuadraticActionValue(numbers(5, 1), tf.ones([5, 1, 1]), numbers(5, 1), 0.0, 0.1)),
        ("function_call", function_call),
    )
    def test_values_change_their_units_and_choices_stay(self, make):
        value = make()
        other = rescaled(value, tf.constant(3.0), tf.constant(-7.0))
        self.assertAllClose(other.greedy_actions, value.greedy_actions)
        self.assertAllClose(other.max, 3 * value.max - 7, atol=1e-5)
        self.assertAllClose(value.max, make().max)

    def test_a_type_of_ones_own_is_refused_with_the_cure(self):
        with self.assertRaisesRegex(tfq.TfqError, "normalize_rewards"):
            rescaled(tfq.SingleActionValue(abs), 1.0, 0.0)
