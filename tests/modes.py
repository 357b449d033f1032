"""Runs a test case eagerly, as a graph and under XLA."""

import tensorflow as tf
from absl.testing import parameterized


class TestCase(tf.test.TestCase, parameterized.TestCase):
    test_session = None  # A deprecated helper that pytest would collect as a test.


all_modes = parameterized.named_parameters(
    ("eager", lambda function: function),
    ("graph", lambda function: tf.function(function, autograph=False)),
    ("xla", lambda function: tf.function(function, autograph=False, jit_compile=True)),
)
"""Decorates `test(self, mode)`, in which `mode(function)` is `function` in the mode under test."""
