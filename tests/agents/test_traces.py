"""A trace is long where errors are bias, and short where they are noise."""

import numpy as np
import tensorflow as tf

from tests import modes
from tfq_policies.agents import traces


def fitted(mode, errors, valid=True):
    errors = tf.constant(errors, tf.float32)
    return tuple(mode(traces.fitted)(errors, tf.broadcast_to(valid, errors.shape)))


class TracesTest(modes.TestCase):
    @modes.all_modes
    def test_noise_gets_short_traces_and_bias_long_ones(self, mode):
        noise = np.random.default_rng(0).normal(0, 0.05, [1_000, 32])
        self.assertAllClose(fitted(mode, noise), (0.7, 0), atol=0.015)
        self.assertAllClose(fitted(mode, noise + 0.1), (0.98, 0.3))
        self.assertAllClose(fitted(mode, [[1, -1, 1, -1]]), (0.7, 0))

    @modes.all_modes
    def test_the_tolerance_vanishes_with_the_errors(self, mode):
        self.assertAllClose(fitted(mode, [[1e-3] * 4]), (0.98, 25 * 3 / 4 * 1e-3))

    @modes.all_modes
    def test_only_real_and_finite_errors_count(self, mode):
        self.assertAllClose(fitted(mode, [[1, 1, 1, np.nan, np.inf]], [True, False, True, True, True]), (0.7, 0))
        self.assertAllClose(fitted(mode, [[1, 1]], False), (0.7, 0))
