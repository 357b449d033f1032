import tensorflow as tf

from tests import modes
from tests.distributions import oracles
from tfq_policies import SingleActionValue


class SingleActionValueTest(modes.TestCase):
    @modes.all_modes
    def test_values_and_gradients(self, mode):
        def critic(peak):
            return SingleActionValue(lambda action: 7 - tf.square(action - peak), lambda: peak)

        def ask(peak):
            value = critic(peak)
            return (
                value.greedy_actions,
                value.max,
                value.compute_advantage(0.0),
                value.compute_double_advantage(0.0, 1.0),
            )

        self.assertAllEqual(oracles.run(mode, ask, [1.0, 3.0]), [[1, 3], [7, 7], [-1, -9], [-1, -5]])
        oracles.assert_gradients_match_differences(mode, lambda peak: critic(peak).compute_advantage(0.0), [1, 3])

    def test_says_what_it_cannot_do(self):
        value = SingleActionValue(abs)
        self.assertEqual((value.evaluate_actions(-2), value.compute_double_advantage(-2, 5), value.params), (2, -3, ()))
        self.assertEqual(repr(value), "SingleActionValue(evaluator=abs, maximizer=None)")
        for ask in (lambda: value.greedy_actions, lambda: value.max, lambda: value.compute_advantage(1)):
            with self.assertRaisesRegex(NotImplementedError, "needs a maximizer"):
                ask()
        with self.assertRaisesRegex(NotImplementedError, "cannot be indexed"):
            value[0]
        with self.assertRaisesRegex(TypeError, "must be functions"):
            SingleActionValue(abs, tf.zeros([2]))
