import numpy as np
import tensorflow as tf
from absl.testing import parameterized

from tests import modes
from tests.xla.test_matmul import rewritten


class ConvolutionsTest(modes.TestCase):
    @parameterized.parameters(
        ((3, 3), (1, 1), "VALID", 1, True),
        ((2, 4), (1, 1), "VALID", 1, True),
        ((7, 6), (1, 1), "VALID", 1, True),
        ((3, 2), (1, 1), "SAME", 1, True),
        ((4, 4), (2, 2), "VALID", 1, True),
        ((5, 3), (3, 2), "SAME", 1, True),
        ((7, 2), (2, 4), "SAME", 1, True),
        ((1, 3), (3, 5), "VALID", 1, True),
        ((3, 3), (1, 1), "VALID", 2, False),
    )
    def test_gradients_equal_tensorflows(self, reach, strides, padding, dilation, is_rewritten):
        rng = np.random.default_rng(0)
        inputs = [tf.constant(rng.normal(size=shape), tf.float32) for shape in ([2, 11, 9, 3], [*reach, 3, 4])]

        def gradients(images, kernel):
            with tf.GradientTape() as tape:
                tape.watch([images, kernel])
                loss = tf.reduce_sum(tf.sin(tf.nn.conv2d(images, kernel, strides, padding, dilations=dilation)))
            return tape.gradient(loss, [images, kernel])

        concrete = rewritten(gradients, *inputs)
        for ours, stock in zip(concrete(*inputs), tf.function(gradients, jit_compile=True)(*inputs), strict=True):
            self.assertAllClose(ours, stock, atol=1e-4)
        makers = {output.op.inputs[0].op.type for output in concrete.outputs}
        self.assertEqual(makers.isdisjoint({"Conv2DBackpropInput", "Conv2DBackpropFilter"}), is_rewritten)
