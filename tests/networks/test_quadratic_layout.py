import math

import tensorflow as tf
from tf_agents.specs import BoundedTensorSpec

import tfq_policies as tfq
from tests import modes
from tfq_policies.networks.quadratic_layout import QuadraticLayout

LAYOUT = QuadraticLayout(BoundedTensorSpec([2], tf.float32, [-1, 0], [1, 4]), tfq.QuadraticHead())


class QuadraticLayoutTest(modes.TestCase):
    @modes.all_modes
    def test_worked_numbers(self, mode):
        def read(outputs):
            value = LAYOUT.action_value(outputs, None, 1)
            return value.greedy_actions, value.max, value.evaluate_actions(tf.constant([[-0.5, 2.0]]))

        one, two = math.log(math.e - 1), math.log(math.e**2 - 1)
        # The factor is [[1, 0], [3, 2]], on an action that is (-1, 1) radii from the best.
        greedy, best, other = mode(read)(tf.constant([[7, math.pi / 6, -math.pi / 2, one, two, 3]]))
        self.assertAllClose(greedy, [[0.5, 0]], atol=1e-5)
        self.assertAllClose([best, other], [[7], [7 - (2**2 + 2**2) / 2]], atol=1e-4)

    def test_a_large_output_keeps_its_gradient(self):
        outputs = tf.constant([[0.0, 20.0, -20.0, 0.0, 0.0, 0.0]])
        with tf.GradientTape() as tape:
            tape.watch(outputs)
            greedy = LAYOUT.action_value(outputs, None, 1).greedy_actions
        self.assertAllGreater(tf.abs(tape.gradient(greedy, outputs)[0, 1:3]), 0.1)
