from unittest import mock

import numpy as np
import tensorflow as tf
from absl.testing import parameterized
from scipy import stats

from tests import modes
from tests.distributions import oracles
from tests.distributions.oracles import SEED, run
from tfq_policies.core import randomness
from tfq_policies.errors import SpecError


def draws(seed):
    shape = [101, 3]
    exact = (
        randomness.bits(shape, seed),
        randomness.uniform(shape, seed),
        randomness.integers(shape, seed, [1, 5, 2**31 - 1]),
    )
    return exact, randomness.normal(shape, randomness.fold(seed, 3))


class RandomnessTest(modes.TestCase):
    @modes.all_modes
    def test_a_seed_gives_the_same_numbers_in_every_mode(self, mode):
        seed = np.int32([-7, 2])
        (exact, normal), (eager_exact, eager_normal) = run(mode, draws, seed), draws(tf.constant(seed))
        for found, expected in zip(exact, eager_exact, strict=True):
            self.assertAllEqual(found, expected)
        self.assertAllClose(normal, eager_normal, atol=1e-4)

    def test_draws_follow_their_laws(self):
        seed, shape = tf.constant(SEED), [50_000]
        self.assertGreater(stats.kstest(randomness.uniform(shape, seed), "uniform").pvalue, 1e-4)
        self.assertGreater(stats.kstest(randomness.normal(shape, seed), "norm").pvalue, 1e-4)
        oracles.assert_frequencies_match(randomness.integers(shape, seed, 7).numpy(), np.full(7, 1 / 7))

    def test_extreme_bits_stay_inside_the_range(self):
        self.enter_context(mock.patch.object(randomness, "bits")).return_value = np.uint32([0, 2**32 - 1])
        self.assertAllInRange(randomness.uniform([2], None), 0, 1, open_lower_bound=True, open_upper_bound=True)
        self.assertAllInRange(randomness.normal([2], None), -6, 6)
        self.assertAllEqual(randomness.integers([2], None, 7), [0, 6])

    def test_streams_and_neighbouring_seeds_share_no_numbers(self):
        seeds = [tf.constant(pair, tf.int64) for pair in ([0, 0], [0, 1], [1, 5], [2, 5])]
        folded = [randomness.fold(seed, stream) for seed in seeds for stream in range(3)]
        twice = [randomness.fold(seed, stream) for seed in folded for stream in range(3)]
        numbers = np.concatenate([randomness.bits([8], seed) for seed in folded + twice[18:]])
        self.assertLen(set(numbers.tolist()), len(numbers))

    @modes.all_modes
    def test_no_seed_gives_a_fresh_one_on_each_call(self, mode):
        fresh = mode(lambda: randomness.as_seed(None))
        self.assertNotAllEqual(fresh(), fresh())

    @parameterized.parameters([[1, 2, 3]], [[0.5, 1.5]], ["seed"])
    def test_refuses_a_malformed_seed(self, seed):
        with self.assertRaisesRegex(SpecError, "A seed is"):
            randomness.as_seed(seed)
