import importlib.util

import tensorflow as tf

from tests import modes
from tfq_policies.xla import compilation


class ImportTest(modes.TestCase):
    def test_a_second_import_leaves_the_barrier_its_gradient(self):
        again = importlib.util.module_from_spec(compilation.__spec__)
        compilation.__spec__.loader.exec_module(again)
        slope = tf.function(lambda x: tf.gradients(again.barrier(x * x), x)[0], jit_compile=True, autograph=False)
        self.assertEqual(slope(tf.constant(3.0)), 6)
