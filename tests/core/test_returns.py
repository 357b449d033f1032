import numpy as np
import tensorflow as tf

from tests import modes
from tfq_policies.core import returns


class LambdaReturnTest(modes.TestCase):
    @modes.all_modes
    def test_it_is_the_weighted_mean_of_the_n_step_returns(self, mode):
        rng = np.random.default_rng(0)
        rewards, values = rng.normal(size=(2, 20, 6)).astype(np.float32)
        discounts, traces = rng.choice(np.float32([0, 0.9, -0.9]), (20, 6)), rng.choice(np.float32([0, 0.7]), (20, 6))
        expected = np.zeros_like(rewards)
        for row, start in np.ndindex(20, 6):
            total, weight, chance = 0.0, 1.0, 1.0
            for time in range(start, 6):
                total, weight = total + weight * rewards[row, time], weight * discounts[row, time]
                goes_on = traces[row, time] * (time < 5)
                expected[row, start] += chance * (1 - goes_on) * (total + weight * values[row, time])
                chance *= goes_on
        given = map(tf.constant, (rewards, discounts, values, traces))
        self.assertAllClose(mode(returns.lambda_returns)(*given), expected, atol=1e-5)

    @modes.all_modes
    def test_what_follows_a_cut_may_be_anything(self, mode):
        given = map(tf.constant, ([[1.0, np.nan]], [[0.5, 0.5]], [[4.0, 0.0]], [[0.0, 0.0]]))
        self.assertEqual(mode(returns.lambda_returns)(*given)[0, 0], 3)
