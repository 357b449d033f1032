import types

import numpy as np
import tensorflow as tf

from tests import modes
from tfq_policies.xla.python_state import PythonState


class Scaling(tf.keras.layers.Layer):
    def __init__(self):
        super().__init__()
        self._calls, self._table, self._options = [], np.ones(2), types.SimpleNamespace(scale=1.0, other=0)

    def call(self, inputs):
        self._calls.append(1)
        return self._scaled(inputs)

    def _scaled(self, inputs):
        return inputs * self._table * self._options.scale


class PythonStateTest(modes.TestCase):
    def test_sees_what_a_users_code_names_and_nothing_else(self):
        layer = Scaling()
        for change, is_seen in (
            (lambda: setattr(layer._options, "other", 1), False),
            (lambda: setattr(layer._options, "scale", 2.0), True),
            (lambda: layer._table.fill(3), True),
            (lambda: setattr(layer, "trainable", False), True),
            (lambda: layer(tf.ones(2)), True),
        ):
            state = PythonState(tf.keras.Sequential([layer]))
            change()
            self.assertEqual(state.has_changed(), is_seen)

    def test_takes_back_side_effects(self):
        layer, count = Scaling(), 0

        def call():
            nonlocal count
            count += 1
            layer.call(1.0)

        state = PythonState(call)
        call(), state.restore()
        self.assertEqual((count, list(layer._calls), state.has_changed()), (0, [], False))
