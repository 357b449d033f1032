import numpy as np
import tensorflow as tf
from scipy import optimize

from tests import modes
from tests.distributions import oracles
from tests.distributions.oracles import run
from tfq_policies import QuadraticActionValue
from tfq_policies.errors import SpecError


def problems(rows, width, rank, seed=0):
    """Returns `mu`, a factor F of `mat = F'F`, `mat` and `v`."""
    rng = np.random.default_rng(seed)
    factor = rng.normal(size=(rows, rank, width)) * np.exp(rng.normal(size=(rows, rank, 1)))
    return (
        rng.normal(scale=2, size=(rows, width)),
        factor,
        factor.transpose(0, 2, 1) @ factor,
        rng.normal(size=(rows, 1)),
    )


def best(low, high):
    def solve(mu, mat, v):
        value = QuadraticActionValue(mu, mat, v, low, high)
        return value.greedy_actions, value.max

    return solve


class QuadraticActionValueTest(modes.TestCase):
    @modes.all_modes
    def test_values_without_bounds(self, mode):
        mu, _, mat, v = problems(5, 3, 3)
        actions = mu[::-1]

        def ask(mu, mat, v, actions):
            value = QuadraticActionValue(mu, mat, v)
            advantages = value.compute_advantage(actions), value.compute_double_advantage(mu, actions)
            return value.greedy_actions, value.max, value.evaluate_actions(actions), *advantages

        loss = np.einsum("bi,bij,bj->b", actions - mu, mat, actions - mu) / 2
        self.assertAllClose(run(mode, ask, mu, mat, v, actions), [mu, v[:, 0], v[:, 0] - loss, -loss, loss])

    @modes.all_modes
    def test_the_best_action_in_a_box_is_not_the_clipped_one(self, mode):
        found = run(mode, best(-1, 1), [[2.0, 0.0]], [[[1, 0.9], [0.9, 1]]], [[0.0]])
        self.assertAllClose(found, [[[1, 0.9]], [-0.095]])

    @modes.all_modes
    def test_the_best_action_matches_scipy(self, mode):
        wide = np.array([-1, -0.5, -np.inf, 0, -2, -1]), np.array([1, 2, 0.5, np.inf, -1, 1])
        for width, rank, (low, high) in ((1, 1, (-1, 1)), (6, 6, wide), (12, 12, (-1, None)), (8, 3, (-1, 1))):
            mu, factor, mat, v = problems(60, width, rank)
            actions, maxima = run(mode, best(low, high), mu, mat, v)
            bounds = low, np.inf if high is None else high
            fits = [
                optimize.lsq_linear(f, f @ m, bounds, "bvls", 1e-14, max_iter=999)
                for f, m in zip(factor, mu, strict=True)
            ]
            self.assertAllEqual(actions, np.clip(actions, *bounds))
            self.assertAllClose(maxima, v[:, 0] - [fit.cost for fit in fits], atol=1e-8)
            if rank == width:
                self.assertAllClose(actions, [fit.x for fit in fits], atol=1e-5)

    @modes.all_modes
    def test_gradients_pass_through_the_bounded_search(self, mode):
        mu, _, mat, v = problems(8, 3, 4)

        def total(mu, mat, v):
            actions, maxima = best(-1, 1)(mu, mat, v)
            return maxima + tf.reduce_sum(actions * [1, 2, 3], axis=-1)

        oracles.assert_gradients_match_differences(mode, total, mu, mat, v)

    def test_a_nan_row_ends_and_leaves_the_others_alone(self):
        mat = [[[1, 0.9], [0.9, 1]], [[np.nan] * 2] * 2]
        actions, maxima = best(-1, 1)([[2.0, 0.0], [np.nan, 3.0]], mat, [[0.0], [0.0]])
        self.assertAllClose(actions[0], [1, 0.9])
        self.assertAllClose(maxima, [-0.095, np.nan])

    def test_indexing_params_and_repr(self):
        mu, _, mat, v = problems(4, 2, 2)
        value = QuadraticActionValue(mu, mat, v, -1, [1, 2])
        self.assertAllClose(value[1:3].params, (mu[1:3], mat[1:3], v[1:3]))
        self.assertAllClose(value[2].greedy_actions, value.greedy_actions[2])
        text = repr(QuadraticActionValue([[2.0]], [[[1.0]]], [[3.0]], max_action=1))
        self.assertEqual(text, "QuadraticActionValue(greedy_actions=[[1.]], v=[3.])")

    def test_refuses_what_does_not_fit(self):
        mu, _, mat, v = problems(4, 2, 2)
        for message, arguments in {
            r"mat has shape \(4, 2\)": (mu, mat[:, 0], v),
            r"v has shape \(4, 2\)": (mu, mat, mu),
            r"min_action has shape \(3,\)": (mu, mat, v, [0, 0, 0]),
            "is above max_action": (mu, mat, v, 1, [2, 0]),
        }.items():
            with self.assertRaisesRegex(SpecError, message):
                QuadraticActionValue(*arguments)
        with self.assertRaisesRegex(SpecError, r"Actions of shape \(4, 1\)"):
            QuadraticActionValue(mu, mat, v).evaluate_actions(v)
