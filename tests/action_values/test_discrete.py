import numpy as np
import tensorflow as tf

from tests import modes
from tests.distributions import oracles
from tests.distributions.oracles import run, take
from tfq_policies import DiscreteActionValue, DistributionalDiscreteActionValue, QuantileDiscreteActionValue
from tfq_policies.errors import SpecError

Q_VALUES, MASK = oracles.masked_case(6, 4)
ATOMS = np.linspace(-2.0, 2.0, 5)
ATOM_LOGITS, _ = oracles.masked_case(6, 4, 5, seed=1)
Q_DIST = oracles.softmax(ATOM_LOGITS).astype(np.float32)
QUANTILES, _ = oracles.masked_case(6, 3, 4, seed=2)
INDEX = np.array([0, 3, 1, 2, 2, 0])
ROWS = np.arange(6)

# How to build each kind, from what, and the Q-values that it must then have.
KINDS = [
    (DiscreteActionValue, Q_VALUES, Q_VALUES),
    (lambda p, **o: DistributionalDiscreteActionValue(p, ATOMS, **o), Q_DIST, Q_DIST @ ATOMS),
    (lambda p, **o: DistributionalDiscreteActionValue.from_logits(p, ATOMS, **o), ATOM_LOGITS, Q_DIST @ ATOMS),
    (QuantileDiscreteActionValue, QUANTILES, QUANTILES.mean(1)),
]


class DiscreteKindsTest(modes.TestCase):
    @modes.all_modes
    def test_each_kind_matches_numpy(self, mode):
        for build, given, q in KINDS:

            def ask(given, mask, actions, build=build):
                value = build(given, mask=mask, shift=-2, dtype=tf.int8)
                advantages = value.compute_advantage(actions), value.compute_double_advantage(actions, actions[::-1])
                expectations = [value.compute_expectation(beta) for beta in (0.7, 0, -1.5)]
                return value.greedy_actions, value.max, value.evaluate_actions(actions), *advantages, *expectations

            found = run(mode, ask, given, MASK, np.int8(INDEX - 2))
            legal, taken = np.where(MASK, q, -np.inf), take(q, INDEX)
            expected = [legal.argmax(-1) - 2, legal.max(-1), taken, taken - legal.max(-1), taken - take(q, INDEX[::-1])]
            expected += [np.sum(oracles.softmax(beta * q, MASK) * q, -1) for beta in (0.7, 0, -1.5)]
            self.assertAllClose(found, expected, atol=1e-5)
            self.assertEqual(found[0].dtype, np.int8)

    @modes.all_modes
    def test_gradients(self, mode):
        for build, given, _ in KINDS:

            def total(given, build=build):
                value = build(given, mask=MASK, shift=1)
                return value.compute_advantage(INDEX + 1) + 2 * value.compute_expectation(0.5)

            oracles.assert_gradients_match_differences(mode, total, given)

    def test_indexing_keeps_the_kind_and_its_options(self):
        for build, given, q in KINDS:
            value = build(given, mask=MASK, shift=3, q_values_formatter=np.round)
            self.assertAllEqual(value.params[0], given)
            for index in (2, -1, slice(1, 4), [4, -6], ROWS % 2 == 0):
                part = value[index]
                self.assertEqual((type(part), part.n_actions, part.q_values_formatter), (type(value), 4, np.round))
                self.assertAllClose(part.q_values, q[index], atol=1e-5)
                self.assertAllEqual(part.greedy_actions, value.greedy_actions.numpy()[index])

    @modes.all_modes
    def test_indexing_a_shared_mask_and_a_shift_for_each_row(self, mode):
        found = run(mode, lambda q: DiscreteActionValue(q, mask=[0, 1, 0, 0], shift=ROWS)[2:4].greedy_actions, Q_VALUES)
        self.assertAllEqual(found, [3, 4])

    @modes.all_modes
    def test_empty_rows_and_wild_illegal_values(self, mode):
        def ask(q, mask):
            value = DiscreteActionValue(q, mask=mask)
            return value.greedy_actions, value.max, value.compute_expectation(1.0), value.compute_expectation(np.inf)

        found = run(mode, ask, [[1, 5, -np.inf], [np.nan, 2, np.inf]], [[0, 0, 0], [0, 1, 0]])
        self.assertAllEqual(found, [[1, 1], [0, 2], [0, 2], [0, 2]])

    @modes.all_modes
    def test_an_action_out_of_range_has_no_value(self, mode):
        found = run(mode, lambda q, a: DiscreteActionValue(q, shift=1).evaluate_actions(a), [[5.0, 6]] * 3, [0, 2, 3])
        self.assertAllEqual(found, [np.nan, 6, np.nan])

    @modes.all_modes
    def test_return_distributions(self, mode):
        def ask(q_dist, quantiles, actions):
            atoms = DistributionalDiscreteActionValue(q_dist, ATOMS, mask=MASK, shift=1)
            spread = QuantileDiscreteActionValue(quantiles, shift=1)
            taken = atoms.evaluate_actions_as_distribution(actions), spread.evaluate_actions_as_quantiles(actions)
            return atoms.max_as_distribution, *taken, *(v.estimate(actions).parts[:, 0] for v in (atoms, spread))

        greedy = np.where(MASK, Q_DIST @ ATOMS, -np.inf).argmax(-1)
        probs, quantiles = Q_DIST[ROWS, INDEX], QUANTILES[ROWS, :, INDEX]
        expected = Q_DIST[ROWS, greedy], probs, quantiles, np.log(probs), quantiles
        self.assertAllClose(run(mode, ask, Q_DIST, QUANTILES, INDEX + 1), expected, atol=1e-5)

    def test_logits_keep_an_estimate_whose_probability_underflows(self):
        value = DistributionalDiscreteActionValue.from_logits([[[0.0, -200.0]]], [0, 1])
        self.assertAllClose(value.estimate([0]).parts, [[[0, -200]]])

    def test_repr(self):
        value = DiscreteActionValue([[1.25, 2.75]], np.round, shift=4)
        self.assertEqual(repr(value), "DiscreteActionValue(greedy_actions=[5], q_values=[[1. 3.]])")
        traced = tf.function(lambda q: repr(QuantileDiscreteActionValue(q)), autograph=False)(QUANTILES)
        self.assertIn(b"q_values=<float32 (6, 4)>", traced.numpy())

    def test_refuses_shapes_that_do_not_fit(self):
        with self.assertRaisesRegex(SpecError, r"\(6, 3\).*\(6, 4\)"):
            DiscreteActionValue(Q_VALUES, mask=MASK[:, :3])
        with self.assertRaisesRegex(SpecError, r"\(6, 1\).*\(6, 4\)"):
            DiscreteActionValue(Q_VALUES).evaluate_actions(INDEX[:, None])
        with self.assertRaisesRegex(SpecError, r"z_values of shape \(2,\)"):
            DistributionalDiscreteActionValue(Q_DIST, [0, 1])
        with self.assertRaisesRegex(SpecError, "taus, A"):
            QuantileDiscreteActionValue([1.0, 2.0])
