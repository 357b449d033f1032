import numpy as np
import tensorflow as tf

from tests import modes
from tfq_policies.xla.loops import in_parts


class InPartsTest(modes.TestCase):
    def test_rows_keep_their_order_and_only_xla_divides_them(self):
        rows = {"x": np.arange(12, dtype=np.float32).reshape(6, 2), "n": np.arange(6, dtype=np.int32)}

        def function(rows):
            return in_parts(lambda part, index: (2 * part["x"], part["n"] + 100 * index), rows, 2)

        for jit_compile, expected in ((True, [0, 1, 102, 103, 204, 205]), (False, range(6))):
            doubled, numbers = tf.function(function, jit_compile=jit_compile, autograph=False)(rows)
            self.assertAllEqual(doubled, 2 * rows["x"])
            self.assertAllEqual(numbers, list(expected))
