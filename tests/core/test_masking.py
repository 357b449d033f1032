import numpy as np
import tensorflow as tf
from absl.testing import parameterized
from scipy import special

from tests import modes
from tests.distributions import oracles
from tests.distributions.oracles import run
from tfq_policies.core import masking
from tfq_policies.errors import ConfigError, SpecError

INF, NAN = np.inf, np.nan
FLOATS = (tf.float16, tf.bfloat16, tf.float32, tf.float64)


def tempered_probs(values, mask, temperature):
    return tf.nn.softmax(masking.tempered_logits(values, mask, temperature))


class MaskingTest(modes.TestCase):
    @modes.all_modes
    def test_reductions_match_numpy(self, mode):
        values, mask = oracles.masked_case(5, 3, 7)
        names = ("argmax", "max", "mean", "logsumexp", "log_softmax")
        found = run(mode, lambda v, m: [getattr(masking, f"masked_{name}")(v, m) for name in names], values, mask)
        legal = np.where(mask, values, -INF)
        expected = [legal.argmax(-1), legal.max(-1), values.mean(-1, where=mask), special.logsumexp(legal, -1)]
        self.assertAllClose(found, [*expected, special.log_softmax(legal, -1)], atol=1e-5)

    @modes.all_modes
    def test_the_only_legal_action_wins_whatever_its_value(self, mode):
        def choose(mask, *each):
            return [(masking.masked_argmax(v, mask), tempered_probs(v, mask, 1.0)) for v in each]

        each = [np.array([[9, bad, INF] for bad in (-INF, d.min, NAN)]).astype(d.as_numpy_dtype) for d in FLOATS]
        for index, probs in run(mode, choose, [False, True, False], *each):
            self.assertAllEqual(index, [1, 1, 1])
            self.assertAllEqual(probs, [[0, 1, 0]] * 3)

    @modes.all_modes
    def test_ties_go_to_the_first_and_nan_ranks_lowest(self, mode):
        rows = [[1, 3, 3], [NAN, -5, NAN], [NAN, NAN, NAN], [0, INF, INF], [-INF, tf.float32.min, NAN]]
        self.assertAllEqual(run(mode, masking.masked_argmax, np.float32(rows)), [1, 1, 0, 1, 1])
        self.assertAllEqual(run(mode, masking.masked_argmax, np.float32([np.arange(700) >= 41] * 3)), [41] * 3)

    @modes.all_modes
    def test_a_row_with_no_legal_action_acts_freely_and_is_worth_nothing(self, mode):
        def reduce(v, m):
            return masking.masked_argmax(v, m), masking.masked_max(v, m), masking.masked_logsumexp(v, m)

        self.assertAllEqual(run(mode, reduce, [[1.0, 3.0], [NAN, -INF]], [False, False]), [[1, 0], [0, 0], [0, 0]])
        self.assertAllClose(run(mode, tempered_probs, [1.0, 3.0], [False, False], 1.0), oracles.softmax([1, 3]))

    @modes.all_modes
    def test_illegal_entries_reach_no_gradient(self, mode):
        mask = tf.constant([True, True, False])

        def total(v):
            reductions = masking.masked_max(v, mask) + masking.masked_mean(v, mask) + masking.masked_logsumexp(v, mask)
            return reductions + tempered_probs(v, mask, 2.0)[..., 0]

        (found,) = run(mode, oracles.gradients(total), [[1, 2, bad] for bad in (0.0, NAN, INF, -INF)])
        self.assertAllClose(found, [[0.5 + 0.26894 + 0.1175, 1.5 + 0.73106 - 0.1175, 0]] * 4, atol=1e-4)

    @modes.all_modes
    def test_cold_temperatures_are_greedy(self, mode):
        self.assertAllEqual(run(mode, tempered_probs, [1.0, 3, 3, 9], [True] * 3 + [False], 0.0), [0, 1, 0, 0])
        found = run(mode, lambda v, t: tempered_probs(v, None, t), np.float16([100, 300, 200]), np.float16([1e-3, 0]))
        self.assertAllEqual(found, [[0, 1, 0]] * 2)

    @modes.all_modes
    def test_hot_temperatures_are_uniform_over_the_legal(self, mode):
        found = run(mode, tempered_probs, [1.0, 50, 9], [True, True, False], [1e38, INF])
        self.assertAllClose(found, [[0.5, 0.5, 0]] * 2)

    @parameterized.parameters(-1.0, NAN, ([1.0, -2.0],))
    def test_refuses_a_negative_temperature(self, temperature):
        with self.assertRaisesRegex(ConfigError, "temperature"):
            masking.tempered_logits(tf.zeros([2, 3]), None, temperature)

    @modes.all_modes
    def test_dueling_mean_is_over_legal_actions(self, mode):
        found = run(mode, masking.dueling_q_values, [1.0, 2, 300], [0.0], [True, True, False])
        self.assertAllClose(found[:2], [-0.5, 0.5])

    @modes.all_modes
    def test_pick_on_short_and_long_axes(self, mode):
        for width in (4, 300):
            values, _ = oracles.masked_case(4, width)
            values[:, 1] = NAN
            index = tf.constant([0, width - 1, -1, width])
            self.assertAllEqual(run(mode, masking.pick, values, index), [values[0, 0], values[1, -1], NAN, NAN])
            (gradient,) = run(mode, oracles.gradients(lambda v, index=index: masking.pick(v, index)), values)
            self.assertAllEqual(gradient, tf.one_hot(index, width))

    @modes.all_modes
    def test_running_count_on_short_and_long_axes(self, mode):
        for shape in [(2, 5), (1025,), (2, 3, 4096)]:
            mask = np.random.default_rng(0).random(shape) < 0.5
            self.assertAllEqual(mode(masking.running_count)(tf.constant(mask)), mask.cumsum(-1))

    def test_any_non_zero_mask_entry_is_legal(self):
        for mask in ([True, False, True], [2, 0, -1], [0.5, 0.0, 1.0], np.uint8([255, 0, 1])):
            self.assertAllEqual(masking.as_mask(mask, tf.zeros([2, 3])), [True, False, True])

    @parameterized.parameters([(2, 4)], [(2, 1)], [(5, 3)], [()])
    def test_refuses_a_mask_of_the_wrong_shape(self, shape):
        with self.assertRaisesRegex(SpecError, r"mask has shape .* \(2, 3\)"):
            masking.as_mask(tf.ones(shape), tf.zeros([2, 3]))
