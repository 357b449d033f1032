from unittest import mock

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

from tests import modes
from tfq_policies.xla import one_thread, rewriting


def rewritten(function, *inputs, jit_compile=True):
    def traced(*tensors):
        with rewriting.for_the_cpu():
            return function(*tensors)

    return tf.function(traced, jit_compile=jit_compile, autograph=False).get_concrete_function(*inputs)


def op_types(concrete):
    return {op.type for op in concrete.graph.get_operations()}


def with_gradients(product, upstream):
    def function(left, right):
        with tf.GradientTape() as tape:
            tape.watch([left, right])
            result = product(left, right)
        return [result, *tape.gradient(result, [left, right], tf.constant(upstream, tf.float32))]

    return function


class MatmulTest(modes.TestCase):
    def setUp(self):
        super().setUp()
        self.enter_context(mock.patch.object(one_thread, "is_in_force", return_value=False))

    @parameterized.parameters(
        (7, 1, 40, "Split"),
        (7, 4, 40, "Split"),
        (7, 40, 3, "Split"),
        (7, 40, 50, "XlaOptimizationBarrier"),
        (64, 256, 250, "BatchMatMulV2"),
        (64, 255, 256, "MatMul"),
    )
    def test_a_product_and_its_gradients_equal_numpys(self, rows, terms, columns, expected_op):
        rng = np.random.default_rng(0)
        left, right, upstream = (rng.normal(size=shape) for shape in ([rows, terms], [terms, columns], [rows, columns]))
        inputs = [tf.constant(left, tf.float32), tf.constant(right, tf.float32)]
        concrete = rewritten(with_gradients(tf.matmul, upstream), *inputs)
        self.assertAllClose(concrete(*inputs), [left @ right, upstream @ right.T, left.T @ upstream], atol=2e-4)
        self.assertIn(expected_op, op_types(concrete))

    @parameterized.product(flips_left=[False, True], flips_right=[False, True])
    def test_a_nested_function_is_differentiated_through_the_new_form(self, flips_left, flips_right):
        rng = np.random.default_rng(1)
        left, right, upstream = (rng.normal(size=shape) for shape in ([5, 3], [3, 2], [5, 2]))
        inputs = [
            tf.constant(x.T if flips else x, tf.float32) for x, flips in [(left, flips_left), (right, flips_right)]
        ]
        nested = tf.function(lambda a, b: tf.matmul(a, b, flips_left, flips_right), autograph=False)
        result, for_left, for_right = rewritten(with_gradients(nested, upstream), *inputs)(*inputs)
        self.assertAllClose(result, left @ right, atol=1e-5)
        self.assertAllClose(tf.transpose(for_left) if flips_left else for_left, upstream @ right.T, atol=1e-5)
        self.assertAllClose(tf.transpose(for_right) if flips_right else for_right, left.T @ upstream, atol=1e-5)

    def test_a_constant_side_leaves_tensorflow_able_to_fold_constants(self):
        def function(left):
            # XLA needs this order before it runs, and cannot work it out itself.
            order = tf.tensor_scatter_nd_update(tf.range(2), [[0], [1]], [1, 0])
            return tf.transpose(tf.matmul(left, [[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]], transpose_b=True), order)

        left = tf.constant([[1.0, 0.0], [1.0, 1.0]])
        self.assertAllEqual(rewritten(function, left)(left), [[1, 3], [3, 7], [5, 11]])

    def test_one_thread_gets_no_halves(self):
        one_thread.is_in_force.return_value = True
        self.assertNotIn("BatchMatMulV2", op_types(rewritten(tf.matmul, tf.ones([64, 256]), tf.ones([256, 256]))))

    def test_what_is_not_traced_for_xla_is_left_alone(self):
        inputs = tf.ones([3, 2]), tf.ones([2, 3])
        self.assertNotIn("Split", op_types(rewritten(tf.matmul, *inputs, jit_compile=False)))

        def lifted():
            with tf.init_scope():
                return tf.matmul(*inputs)

        self.assertAllEqual(rewritten(lifted)(), np.full([3, 3], 2))

    def test_a_one_hot_side_is_read_by_index(self):
        rng, index = np.random.default_rng(0), np.array([3, 99, 3, -1, 100, 0])
        kernel, upstream = rng.normal(size=[100, 8]).astype(np.float32), rng.normal(size=[6, 8]).astype(np.float32)

        def function(index, kernel):
            return with_gradients(tf.matmul, upstream)(tf.reshape(tf.one_hot(index[:, None], 100), [6, 100]), kernel)

        concrete = rewritten(function, index, kernel)
        result, _, gradient = concrete(index, kernel)
        hot = index[:, None] == np.arange(100)
        self.assertAllClose(result, hot @ kernel)
        self.assertAllClose(gradient, hot.T @ upstream)
        self.assertContainsSubset({"GatherV2", "UnsortedSegmentSum"}, op_types(concrete))
