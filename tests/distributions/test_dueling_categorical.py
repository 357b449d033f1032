import numpy as np
import tensorflow as tf
from scipy import special, stats

from tests import modes
from tests.distributions import oracles
from tests.distributions.oracles import SEED, run, take
from tfq_policies import DuelingCategorical
from tfq_policies.errors import ConfigError, SpecError

ADVANTAGES, MASK = oracles.masked_case(4, 2, 3, 5)
VALUE, _ = oracles.masked_case(4, 2, 3, seed=1)
BEST = np.where(MASK, ADVANTAGES, -np.inf).argmax(-1)


class DuelingCategoricalTest(modes.TestCase):
    @modes.all_modes
    def test_values_match_numpy(self, mode):
        def ask(advantages, value):
            each = [DuelingCategorical(advantages, v, MASK, 3.0, shift=-1) for v in (value, value[..., None], None)]
            return [(d.action_value(), d.action_value(BEST - 1), d.state_value()) for d in each]

        q = VALUE[..., None] + ADVANTAGES - ADVANTAGES.mean(-1, where=MASK, keepdims=True)
        plain = ADVANTAGES, take(ADVANTAGES, BEST), special.logsumexp(ADVANTAGES, -1, b=MASK)
        self.assertAllClose(run(mode, ask, ADVANTAGES, VALUE), [(q, take(q, BEST), VALUE)] * 2 + [plain], atol=1e-5)

    @modes.all_modes
    def test_the_mean_is_over_legal_actions(self, mode):
        found = run(mode, lambda a: DuelingCategorical(a, 0.0, [1, 1, 0]).action_value([0, 1]), [1.0, 2, 300])
        self.assertAllClose(found, [-0.5, 0.5])

    @modes.all_modes
    def test_measures_follow_the_temperature(self, mode):
        def ask(advantages, value, temperature):
            d = DuelingCategorical(advantages, value, MASK, temperature, shift=2)
            return d.probs, d.mode(), d.log_prob(BEST + 2), d.entropy(), d.kl_divergence(d.copy(temperature=1.0))

        temperature = np.float32([0.5, 1, 4])
        p, q = oracles.softmax(ADVANTAGES / temperature[:, None], MASK), oracles.softmax(ADVANTAGES, MASK)
        expected = p, BEST + 2, np.log(take(p, BEST)), stats.entropy(p, axis=-1), stats.entropy(p, q, axis=-1)
        self.assertAllClose(run(mode, ask, ADVANTAGES, VALUE, temperature), expected, atol=1e-5)

    @modes.all_modes
    def test_samples_and_reported_probabilities_agree(self, mode):
        def ask(advantages, temperature):
            d = DuelingCategorical(advantages, mask=[1, 1, 0], temperature=temperature)
            return d.sample(20_000, SEED), d.prob(1), d.entropy()

        drawn, probs, entropy = run(mode, ask, [0.0, 2.0, 9.0], [2, 0, 1e38])
        self.assertAllClose([probs, entropy], [[0.731, 1, 0.5], [0.582, 0, 0.693]], atol=1e-3)
        for column, second in zip(drawn.T, np.float64(probs), strict=True):
            oracles.assert_frequencies_match(column, np.array([1 - second, second, 0]))

    @modes.all_modes
    def test_gradients(self, mode):
        def total(advantages, value, temperature):
            d = DuelingCategorical(advantages, value, MASK, temperature)
            return d.log_prob(BEST) + d.entropy() + d.action_value(BEST) ** 2 + d.copy(value=None).state_value()

        oracles.assert_gradients_match_differences(mode, total, ADVANTAGES, VALUE, 0.7)

    @modes.all_modes
    def test_slices_and_crosses_a_function_boundary(self, mode):
        for value in (VALUE, VALUE[..., None]):
            whole = DuelingCategorical(ADVANTAGES, value, MASK, 2.0, shift=1)
            part = mode(lambda d: d[1:, 0])(whole)
            self.assertEqual((type(part), part.batch_shape), (DuelingCategorical, [3, 3]))
            self.assertAllClose([part.action_value(), part.probs], [whole.action_value()[1:, 0], whole.probs[1:, 0]])

    def test_refuses_bad_arguments(self):
        with self.assertRaisesRegex(SpecError, r"\(4, 2\).*\(4, 2, 3, 5\)"):
            DuelingCategorical(ADVANTAGES, VALUE[..., 0])
        with self.assertRaisesRegex(ConfigError, "temperature"):
            DuelingCategorical(ADVANTAGES, temperature=tf.constant(-1.0))
