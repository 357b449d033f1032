import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from scipy import special, stats
from tf_agents.distributions import masked, shifted_categorical

from tests import modes
from tests.distributions import oracles
from tests.distributions.oracles import SEED, run, take
from tfq_policies import ShiftedCategorical
from tfq_policies.errors import SpecError

tfd = tfp.distributions
INF = np.inf
LOGITS, MASK = oracles.masked_case(4, 3, 6)
PROBS = oracles.softmax(LOGITS, MASK)
MEASURES = ("prob", "cdf", "survival_function", "log_prob", "log_cdf", "log_survival_function")


class MeasuresTest(modes.TestCase):
    @modes.all_modes
    def test_every_measure_matches_numpy(self, mode):
        actions = np.arange(-4, 6)[:, None, None]

        def ask(logits, mask, actions):
            d = ShiftedCategorical(logits, shift=-2, mask=mask)
            statistics = d.probs_parameter(), d.mode(), d.mean(), d.variance(), d.entropy()
            return [getattr(d, name)(actions) for name in MEASURES], statistics

        measures, statistics = run(mode, ask, LOGITS, MASK, np.int32(actions))
        support = np.arange(-2, 4)
        relations = (np.equal, np.less_equal, np.greater)
        plain = [np.sum(PROBS * relation(support, actions[..., None]), -1) for relation in relations]
        with np.errstate(divide="ignore"):
            self.assertAllClose(measures, plain + [np.log(p) for p in plain], atol=1e-5)
        self.assertAllClose(measures[0].sum(0), np.ones((4, 3)))
        mean = PROBS @ support
        expected = PROBS, PROBS.argmax(-1) - 2, mean, PROBS @ support**2 - mean**2, stats.entropy(PROBS, axis=-1)
        self.assertAllClose(statistics, expected, atol=1e-5)

    @modes.all_modes
    def test_derived_methods_are_shifted_too(self, mode):
        def ask(probs):
            d = ShiftedCategorical(probs=probs, shift=2)
            return d.mean(), d.log_survival_function(2), *d.experimental_sample_and_log_prob(50, seed=SEED)

        mean, log_survival, sample, log_prob = run(mode, ask, [0.2, 0.3, 0.5])
        self.assertAllClose([mean, log_survival], [3.3, np.log(0.8)])
        self.assertEqual(set(sample), {2, 3, 4})
        self.assertAllClose(log_prob, np.log([0.2, 0.3, 0.5])[sample - 2])

    @modes.all_modes
    def test_values_outside_the_support(self, mode):
        whole, fractions = np.int64([1, 2, 4, 2**32 + 2]), np.float32([2.5, 3, INF, -INF, np.nan])

        def ask(logits):
            d = ShiftedCategorical(logits, shift=2)
            return d.log_prob(whole), d.prob(fractions), d.cdf(fractions[:4])

        expected = [-INF, np.log(0.5), -INF, -INF], [0, 0.5, 0, 0, 0], [0.5, 1, 1, 0]
        self.assertAllClose(run(mode, ask, [0.0, 0.0]), expected)
        self.assertAllEqual(whole, [1, 2, 4, 2**32 + 2])

    @modes.all_modes
    def test_entropy_ignores_a_masked_logit_in_any_precision(self, mode):
        def entropy(logits):
            return ShiftedCategorical(logits, mask=[1, 1, 0]).entropy()

        def ask(*each):
            return [(entropy(logits), *oracles.gradients(entropy)(logits)) for logits in each]

        rows = np.array([[1, 2, last] for last in (0, np.nan, INF, -INF)])
        each = [rows.astype(dtype.as_numpy_dtype) for dtype in (tf.float16, tf.bfloat16, tf.float32, tf.float64)]
        for logits, (value, gradient) in zip(each, run(mode, ask, *each), strict=True):
            self.assertEqual(value.dtype, logits.dtype)
            self.assertAllClose(np.float32(value), [0.582] * 4, atol=3e-3)
            self.assertAllClose(np.float32(gradient), [[0.1966, -0.1966, 0]] * 4, atol=3e-3)

    @modes.all_modes
    def test_small_probabilities_have_no_floor(self, mode):
        def log_prob(logits):
            return ShiftedCategorical(logits).log_prob(1)

        def ask(logits):
            return (
                log_prob(logits),
                ShiftedCategorical(logits).log_survival_function(0),
                oracles.gradients(log_prob)(logits),
            )

        expected = [-20, -200, -INF], [-20, -200, -INF], [[[-1, 1], [-1, 1], [-1, 0]]]
        self.assertAllClose(run(mode, ask, [[0, -20], [0, -200], [0, -INF]]), expected)

    @modes.all_modes
    def test_gradients(self, mode):
        def total(first, second):
            p, q = (
                ShiftedCategorical(first, shift=1, mask=MASK),
                ShiftedCategorical(probs=tf.nn.softmax(second), shift=1),
            )
            action = PROBS.argmax(-1) + 1
            tails = p.log_cdf(action) + p.survival_function(action) + q.log_survival_function(2)
            return p.log_prob(action) + 2 * p.entropy() + 3 * p.kl_divergence(q) + p.mean() + q.variance() + tails

        oracles.assert_gradients_match_differences(mode, total, LOGITS, LOGITS[::-1])

    @modes.all_modes
    def test_a_zero_probability_has_a_finite_gradient(self, mode):
        (found,) = run(mode, oracles.gradients(lambda p: ShiftedCategorical(probs=p).entropy()), [0.5, 0.5, 0])
        self.assertAllClose(found, [0, 0, 0])

    @modes.all_modes
    def test_kl_compares_action_by_action(self, mode):
        def ask(logits):
            p = ShiftedCategorical(logits, shift=2)
            others = p.copy(shift=5), p.copy(mask=[1, 1, 0]), ShiftedCategorical(tf.zeros(5), shift=1)
            inside = p.copy(shift=1, mask=[0, 1, 1]).kl_divergence(ShiftedCategorical([0.0, 0.0], shift=2))
            return [p.kl_divergence(other) for other in others], inside

        self.assertAllClose(run(mode, ask, [0.0, 0.0, 0.0]), ([INF, INF, np.log(5 / 3)], 0))

    @modes.all_modes
    def test_kl_matches_scipy_and_is_never_negative(self, mode):
        logits, mask = oracles.masked_case(500, 9)
        other = logits + np.float32(np.logspace(-7, 0, 500)[:, None] * oracles.masked_case(500, 9, seed=1)[0])

        def divergence(a, b):
            return ShiftedCategorical(a, mask=mask).kl_divergence(ShiftedCategorical(b, mask=mask))

        found = run(mode, divergence, logits, other)
        self.assertAllGreaterEqual(found, 0)
        expected = special.rel_entr(oracles.softmax(logits, mask), oracles.softmax(other, mask)).sum(-1)
        self.assertAllClose(found, expected, atol=1e-5)


class SamplingTest(modes.TestCase):
    @modes.all_modes
    def test_frequencies_match_and_a_seed_means_the_same_everywhere(self, mode):
        for width in (5, 37, 1100):
            logits, mask = oracles.masked_case(2, width, scale=1.0)

            def draw(logits, mask, seed):
                return ShiftedCategorical(logits, dtype=tf.int16, shift=-3, mask=mask).sample(20_000, seed=seed)

            drawn = run(mode, draw, logits, mask, SEED)
            self.assertEqual(drawn.dtype, np.int16)
            for column, probs in zip(drawn.T, oracles.softmax(logits, mask), strict=True):
                oracles.assert_frequencies_match(column + 3, probs)
            self.assertAllEqual(drawn[:500], draw(logits, mask, SEED)[:500])

    @modes.all_modes
    def test_large_and_half_precision_logits_do_not_bias_the_draw(self, mode):
        def draw(*each):
            return [ShiftedCategorical(logits).sample(20_000, seed) for logits in each for seed in (SEED, 3)]

        for drawn in run(mode, draw, np.float16([1024, 1025]), np.float32([1e7, 1e7 + 1])):
            oracles.assert_frequencies_match(drawn, oracles.softmax([0, 1]))

    @modes.all_modes
    def test_a_masked_action_is_never_drawn_whatever_the_logits(self, mode):
        wild = np.float32([np.nan, INF, -INF, tf.float32.min, tf.float32.max, 0, -1e30, -87.3])
        for width in (3, 70):
            _, mask = oracles.masked_case(400, width)
            logits = wild[np.random.default_rng(0).integers(np.arange(400)[:, None] % 8 + 1, size=mask.shape)]

            def draw(logits, mask):
                d = ShiftedCategorical(logits, mask=mask)
                actions = tf.concat([d.sample(20, SEED), d.sample(20), [d.mode()]], axis=0)
                return actions, d.log_prob(actions), tf.reduce_sum(d.probs_parameter(), axis=-1)

            actions, log_probs, totals = run(mode, draw, logits, mask)
            self.assertTrue(take(mask[None], actions).all())
            self.assertAllGreater(log_probs, -10)
            self.assertAllClose(totals, np.ones(400), atol=1e-5)

    @modes.all_modes
    def test_a_row_with_no_legal_action_is_all_legal(self, mode):
        drawn = run(mode, lambda x, m: ShiftedCategorical(x, mask=m).sample(5000, SEED), [0.0, 1.0], [0, 0])
        oracles.assert_frequencies_match(drawn, oracles.softmax([0, 1]))

    def test_a_batch_taken_in_blocks_gives_the_same_results(self):
        logits, mask = oracles.masked_case(2, 150, 7100)

        def ask(logits):
            d = ShiftedCategorical(logits, mask=mask)
            return d.sample(seed=SEED), d.entropy() + d.log_prob(tf.argmax(mask, -1))

        def with_gradient(function):
            given = tf.constant(logits)
            with tf.GradientTape() as tape:
                tape.watch(given)
                drawn, total = function(given)
            return drawn, total, tape.gradient(total, given)

        mask = tf.Variable(mask)
        compiled = tf.function(ask, jit_compile=True, autograph=False)
        operations = compiled.get_concrete_function(tf.constant(logits)).graph.get_operations()
        self.assertIn("While", str({operation.type for operation in operations}))
        for found, expected in zip(with_gradient(compiled), with_gradient(ask), strict=True):
            np.testing.assert_allclose(found, expected, atol=1e-4)

    def test_shapes_unknown_while_tracing(self):
        def ask(logits, mask):
            d = ShiftedCategorical(logits, mask=mask, shift=1)
            return d.sample(seed=SEED), d.log_prob(d.mode()), d.entropy(), d.kl_divergence(d)

        signature = [tf.TensorSpec([None, None]), tf.TensorSpec([None, None], tf.bool)]
        for jit_compile in (False, True):
            function = tf.function(ask, signature, autograph=False, jit_compile=jit_compile)
            self.assertAllClose(function(LOGITS[0], MASK[0]), ask(LOGITS[0], MASK[0]))


class InterfaceTest(modes.TestCase):
    @modes.all_modes
    def test_slices_copies_and_crosses_a_function_boundary(self, mode):
        whole = ShiftedCategorical(LOGITS, shift=[0, 10, 20], mask=MASK, dtype=tf.int64)
        part = mode(lambda d: d[1:3, 2].copy(name="Part"))(whole)
        self.assertEqual((type(part), part.batch_shape, part.dtype), (ShiftedCategorical, [2], tf.int64))
        self.assertAllClose(part.mean(), PROBS[1:3, 2] @ np.arange(20, 26))

    def test_the_mask_and_the_shift_broadcast_the_batch(self):
        d = ShiftedCategorical([0.0, 0.0], mask=[[1, 0], [0, 1]], shift=[[0], [10], [20]])
        expected = [[0, 1], [10, 11], [20, 21]]
        self.assertAllEqual([d.sample(), d.sample(seed=SEED), d.mode()], [expected] * 3)
        self.assertAllEqual([d.entropy(), d.log_prob(expected)], np.zeros((2, 3, 2)))

    def test_follows_a_variable(self):
        logits = tf.Variable([1.0, 0.0])
        d = ShiftedCategorical(logits, shift=3)
        logits.assign([0.0, 1.0])
        self.assertEqual((int(d.mode()), len(d.trainable_variables)), (4, 1))

    def test_gives_the_numbers_of_the_stock_classes(self):
        ours, stock = (
            c(probs=[0.3, 0.3, 0.4], shift=2) for c in (ShiftedCategorical, shifted_categorical.ShiftedCategorical)
        )
        for name in ("prob", "log_prob", "cdf", "log_cdf"):
            self.assertAllEqual(*([getattr(d, name)(action) for action in (2, 3, 4)] for d in (ours, stock)))
        tf.random.set_seed(1)
        drawn = ours.sample(100, seed=1)
        tf.random.set_seed(1)
        self.assertAllEqual(drawn, stock.sample(100, seed=1))
        self.assertAllClose([ours.kl_divergence(stock), stock.kl_divergence(ours)], [0, 0])
        self.assertEqual(tfd.Categorical(probs=[0.3, 0.3, 0.4]).kl_divergence(ours), INF)
        found = ShiftedCategorical(LOGITS, mask=MASK).kl_divergence(masked.MaskedCategorical(LOGITS, MASK))
        self.assertAllClose(found, np.zeros((4, 3)))

    def test_refuses_bad_arguments(self):
        with self.assertRaisesRegex(SpecError, r"mask has shape \(2,\)"):
            ShiftedCategorical(LOGITS, mask=[1, 0])
        for shift in (None, 0.5):
            with self.assertRaisesRegex(SpecError, "shift"):
                ShiftedCategorical(LOGITS, shift=shift)
        checked = ShiftedCategorical([0.0, 0.0], shift=-2, validate_args=True)
        self.assertAllClose(checked.prob(-2), 0.5)
        with self.assertRaisesRegex(tf.errors.InvalidArgumentError, "outside"):
            checked.prob(0)
