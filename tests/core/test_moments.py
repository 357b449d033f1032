import numpy as np
import tensorflow as tf

from tests import modes
from tfq_policies.core import moments


class MomentsTest(modes.TestCase):
    @modes.all_modes
    def test_outliers_are_left_out_unless_they_are_all_that_varies(self, mode):
        clean = np.random.default_rng(0).uniform(size=200)
        spoilt, flag = np.concatenate([[1e20, -1e9], clean[2:]]), np.arange(200) == 7
        mean, variance = mode(moments.trimmed_moments)(tf.constant(np.stack([clean, spoilt, flag], 1)), [0])
        self.assertAllClose(mean[0], [clean.mean(), clean[2:].mean(), flag.mean()])
        self.assertAllClose(variance[0], [clean.var(), clean[2:].var(), flag.var()])

    @modes.all_modes
    def test_scores_keep_their_order_and_stay_within_ten(self, mode):
        scores = mode(moments.standardized)(tf.constant([-1e30, 3, 7, 13, 15, 1e30]), 3.0, 0.5)
        self.assertAllClose(scores, [-10, 0, 2, 5, 5 + np.log(2), 10])

    def test_the_moments_of_a_return_are_those_of_a_simulation(self):
        rng = np.random.default_rng(0)
        g = rng.choice([0, 0.9], (50_000, 60), p=[0.2, 0.8])
        r = rng.normal(size=g.shape) + 3 * (g == 0)
        simulated = (r * np.cumprod(np.pad(g, [[0, 0], [1, 0]], constant_values=1), axis=1)[:, :-1]).sum(axis=1)
        steps = moments.StepMoments(*(tf.constant(each.mean()) for each in (r, g, r * r, r * g, g * g)))
        self.assertAllClose(steps.return_moments(), [simulated.mean(), simulated.var()], rtol=0.03)

    def test_the_eventful_share_is_that_of_the_rare_errors(self):
        counts, unit = tf.range(1_100) < 1_000, tf.constant(1.0, tf.float64)
        errors = np.where(np.arange(1_100) % 200 == 0, 50.0, -1.0)
        self.assertNear(moments.eventful_share(tf.constant(errors), counts, unit), 0.005, 1e-4)
        self.assertNear(moments.eventful_share(tf.fill([1_100], unit / 3), counts, unit), 0, 1e-9)
