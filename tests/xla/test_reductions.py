import numpy as np
import tensorflow as tf
from absl.testing import parameterized

from tests import modes
from tests.xla.test_matmul import op_types, rewritten


class ReductionsTest(modes.TestCase):
    @parameterized.parameters(
        (3, -1, False, True), (8, 2, True, True), (9, -1, False, False), (3, 1, True, False), (3, (1, 2), False, False)
    )
    def test_sums_means_and_their_gradients_equal_numpys(self, width, axis, keepdims, is_rewritten):
        values = np.random.default_rng(0).normal(size=[4, 5, width]).astype(np.float32)

        def reduced(values):
            with tf.GradientTape() as tape:
                tape.watch(values)
                results = [reduce(values, axis, keepdims) for reduce in (tf.reduce_sum, tf.reduce_mean)]
            return [*results, tape.gradient(results[1], values)]

        concrete = rewritten(reduced, tf.constant(values))
        total, mean = values.sum(axis, keepdims=keepdims), values.mean(axis, keepdims=keepdims)
        self.assertAllClose(concrete(values), [total, mean, np.full_like(values, mean.size / values.size)])
        self.assertEqual("Unpack" in op_types(concrete), is_rewritten)
