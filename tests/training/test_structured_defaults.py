"""By default, XLA is left out where large convolutions at full resolution would make it the slower path."""

from unittest import mock

import tensorflow as tf
from absl.testing import parameterized

from tests import modes
from tfq_policies.xla import compilation


class DefaultPathTest(modes.TestCase):
    @parameterized.parameters(
        (1, 64, "SAME", True), (1, 512, "SAME", False), (64, 64, "SAME", False), (64, 64, "VALID", True)
    )
    def test_weighs_convolutions_even_inside_loops(self, batch, side, padding, suits):
        def convolve(done, total):
            maps = tf.nn.conv2d(tf.fill([batch, side, side, 1], total), tf.ones([3, 3, 1, 16]), 1, padding)
            return done + 1, tf.reduce_sum(maps)

        def loop(start):
            return tf.while_loop(lambda done, _: done < 2, convolve, (0, start))

        def nested(start):
            return tf.while_loop(lambda done, _: done < 2, lambda _, total: loop(total), (0, start))

        for function in (lambda start: convolve(0, start), nested):
            traced = tf.function(function, jit_compile=True, autograph=False).get_concrete_function(tf.TensorSpec([]))
            with mock.patch.object(compilation, "_uses_onednn", lambda: True):
                self.assertEqual(compilation.suits_xla(traced), suits or bool(tf.config.get_visible_devices("GPU")))
            with mock.patch.object(compilation, "_uses_onednn", lambda: False):
                self.assertTrue(compilation.suits_xla(traced))
