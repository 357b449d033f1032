import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from scipy import stats

from tests import modes
from tests.distributions import oracles
from tests.distributions.oracles import SEED, run
from tfq_policies import Deterministic, DiagGaussian
from tfq_policies.errors import SpecError

INPUTS, _ = oracles.masked_case(4, 2, 6, scale=0.7)
ACTIONS, _ = oracles.masked_case(4, 2, 3, seed=1)


def reference(inputs):
    return tfp.distributions.MultivariateNormalDiag(inputs[..., :3], tf.exp(inputs[..., 3:]))


class DiagGaussianTest(modes.TestCase):
    @modes.all_modes
    def test_matches_tfp(self, mode):
        def ask(build, inputs):
            d = build(inputs)
            return (
                d.mode(),
                d.mean(),
                d.variance(),
                d.log_prob(ACTIONS),
                d.entropy(),
                d.kl_divergence(build(inputs[::-1])),
            )

        self.assertAllClose(run(mode, lambda x: ask(DiagGaussian, x), INPUTS), ask(reference, INPUTS), rtol=1e-5)

    def test_kl_with_a_tfp_gaussian(self):
        p, q = INPUTS, INPUTS[::-1]
        found = DiagGaussian(p).kl_divergence(reference(q)), reference(p).kl_divergence(DiagGaussian(q))
        self.assertAllClose(found, [DiagGaussian(p).kl_divergence(DiagGaussian(q))] * 2, rtol=1e-5)

    @modes.all_modes
    def test_samples(self, mode):
        def draw(inputs):
            return DiagGaussian(inputs).sample(10_000, SEED)

        drawn = run(mode, draw, [1.0, -2.0, 0.0, -1.0])
        self.assertAllClose(drawn, draw([1.0, -2.0, 0.0, -1.0]), atol=1e-4)
        self.assertGreater(stats.kstest(((drawn - [1, -2]) / np.exp([0, -1])).ravel(), "norm").pvalue, 1e-4)
        self.assertLess(abs(np.corrcoef(drawn.T)[0, 1]), 0.05)

    @modes.all_modes
    def test_gradients_include_the_samples(self, mode):
        def total(first, second):
            d = DiagGaussian(first)
            return d.log_prob(ACTIONS) + d.entropy() + d.kl_divergence(DiagGaussian(second))

        oracles.assert_gradients_match_differences(mode, total, INPUTS, INPUTS[::-1])
        (found,) = run(mode, oracles.gradients(lambda x: DiagGaussian(x).sample(seed=SEED)), [3.0, 0.5])
        self.assertAllClose(found, [1, DiagGaussian([3.0, 0.5]).sample(seed=SEED)[0] - 3], atol=1e-5)

    @modes.all_modes
    def test_extreme_scales_and_near_twins(self, mode):
        def ask(inputs, other):
            return DiagGaussian(inputs).entropy(), DiagGaussian(inputs).kl_divergence(DiagGaussian(other))

        inputs = np.float32([[0, log_std] for log_std in (-200, 200, *np.linspace(-1e-6, 1e-6, 50))])
        entropy, divergence = run(mode, ask, inputs, np.float32([[0, 0], [0, 200]] + [[0, 0]] * 50))
        self.assertAllClose([entropy[:2], divergence[:2]], [[-198.58106, 201.41894], [199.5, 0]])
        self.assertAllGreaterEqual(divergence, 0)

    @modes.all_modes
    def test_slices_and_crosses_a_function_boundary(self, mode):
        part = mode(lambda d: d[1:, 0])(DiagGaussian(INPUTS, action_shape=[1, 3]))
        self.assertAllEqual(part.mean(), INPUTS[1:, :1, :3])

    def test_refuses_shapes_that_do_not_fit(self):
        with self.assertRaisesRegex(SpecError, r"even width.*\(4, 2, 3\)"):
            DiagGaussian(ACTIONS)
        with self.assertRaisesRegex(SpecError, r"\(2, 2\)"):
            DiagGaussian(INPUTS, [2, 2])
        with self.assertRaisesRegex(SpecError, r"\(4, 2, 1\)"):
            DiagGaussian(INPUTS).log_prob(ACTIONS[..., :1])


class DeterministicTest(modes.TestCase):
    @modes.all_modes
    def test_is_its_input(self, mode):
        def ask(inputs):
            d = Deterministic(inputs)
            slope = oracles.gradients(lambda x: Deterministic(x).sample())(inputs)[0]
            return d.sample(), d.mode(), d.log_prob([[1, 2], [3, 5]]), d.entropy(), d.kl_divergence(d[::-1]), slope

        inputs = [[1.0, 2.0], [3.0, 4.0]]
        self.assertAllClose(
            run(mode, ask, inputs), [inputs, inputs, [0, -np.inf], [0, 0], [np.inf] * 2, np.ones((2, 2))]
        )
        self.assertAllEqual(mode(lambda d: d[1])(Deterministic(inputs)).inputs, [3, 4])
