import numpy as np
import tensorflow as tf
from scipy import stats
from tf_agents.specs import BoundedArraySpec, BoundedTensorSpec

from tests import modes
from tests.distributions import oracles
from tests.distributions.oracles import SEED, run, take
from tfq_policies import MultiActionDistribution
from tfq_policies.errors import SpecError

DIALS = BoundedTensorSpec([2], tf.int64, [0, 5], [1, 7])
SPEC = {
    "move": (BoundedTensorSpec([2], tf.float32, -1, 1), tf.TensorSpec([], tf.float32)),
    "dials": DIALS,
    "gear": BoundedTensorSpec([], tf.int32, -1, 1),
}
INPUTS, _ = oracles.masked_case(4, 14, scale=0.7)  # Dials 2 + 3, gear 3, move 4 + 2.
_, GEAR_MASK = oracles.masked_case(4, 3)
MASK = {"gear": GEAR_MASK, "dials": np.array([[1, 1, 1], [1, 0, 1]])}


def reference(inputs):
    """Returns the probabilities of the three choices, and the three Gaussians."""
    choices = [oracles.softmax(inputs[:, :2]), oracles.softmax(inputs[:, 2:5], [1, 0, 1])]
    return [*choices, oracles.softmax(inputs[:, 5:8], GEAR_MASK)], stats.norm(
        inputs[:, [8, 9, 12]], np.exp(inputs[:, [10, 11, 13]])
    )


def columns(action):
    indices = [action["dials"][..., 0], action["dials"][..., 1] - 5, action["gear"] + 1]
    return indices, np.concatenate([action["move"][0], action["move"][1][..., None]], axis=-1)


class MultiActionDistributionTest(modes.TestCase):
    def test_input_width(self):
        self.assertEqual(MultiActionDistribution.input_width(SPEC), 14)
        self.assertEqual(MultiActionDistribution.input_width(BoundedArraySpec([2, 3], np.uint8, 1, 4)), 24)

    @modes.all_modes
    def test_measures_are_sums_over_leaves(self, mode):
        def ask(inputs):
            d = MultiActionDistribution(inputs, SPEC, MASK)
            action = d.sample(seed=SEED)
            return action, d.mode(), d.log_prob(action), d.entropy(), d.kl_divergence(d.copy(inputs=-inputs))

        action, best, *found = run(mode, ask, INPUTS)
        (choices, normal), (other_choices, other) = reference(INPUTS), reference(-INPUTS)
        indices, reals = columns(action)
        log_prob = sum(np.log(take(p, i)) for p, i in zip(choices, indices, strict=True)) + normal.logpdf(reals).sum(-1)
        entropy = sum(stats.entropy(p, axis=-1) for p in choices) + normal.entropy().sum(-1)
        spread = (normal.var() + (normal.mean() - other.mean()) ** 2) / other.var()
        divergence = np.sum(np.log(other.std() / normal.std()) + (spread - 1) / 2, -1)
        divergence += sum(stats.entropy(p, q, axis=-1) for p, q in zip(choices, other_choices, strict=True))
        self.assertAllClose(found, [log_prob, entropy, divergence], rtol=1e-5)
        self.assertAllClose(columns(best), ([p.argmax(-1) for p in choices], normal.mean()))

    @modes.all_modes
    def test_samples_fit_the_spec_and_are_independent(self, mode):
        drawn = run(mode, lambda x: MultiActionDistribution(x, SPEC, MASK).sample(10_000, SEED), INPUTS)
        for leaf, spec in zip(tf.nest.flatten(drawn), tf.nest.flatten(SPEC), strict=True):
            self.assertEqual((leaf.shape, leaf.dtype), ((10_000, 4, *spec.shape), spec.dtype.as_numpy_dtype))
        (indices, reals), (choices, normal) = columns(drawn), reference(INPUTS)
        combined = np.ravel_multi_index(indices, (2, 3, 3))
        for row, probs in enumerate(np.einsum("bi,bj,bk->bijk", *choices)):
            oracles.assert_frequencies_match(combined[:, row], probs.ravel())
        self.assertGreater(stats.kstest(normal.cdf(reals).ravel(), "uniform").pvalue, 1e-4)
        self.assertAllClose(np.corrcoef(reals[:, 0].T), np.eye(3), atol=0.05)

    @modes.all_modes
    def test_gradients(self, mode):
        spec = [DIALS, tf.TensorSpec([2], tf.float64)]

        def total(inputs):
            d = MultiActionDistribution(inputs, spec, [MASK["dials"], None])
            return d.log_prob([[1, 7], [0.5, -1]]) + d.entropy() + d.kl_divergence(d.copy(inputs=-inputs))

        oracles.assert_gradients_match_differences(mode, total, INPUTS[:, :9])

    @modes.all_modes
    def test_slices_and_crosses_a_function_boundary(self, mode):
        whole = MultiActionDistribution(INPUTS, SPEC, MASK)
        part = mode(lambda d: d[1:3])(whole)
        self.assertEqual((part.batch_shape, part.event_shape["dials"]), ([2], [2]))
        self.assertAllClose(part.entropy(), whole.entropy()[1:3])

    def test_a_batch_size_unknown_while_tracing(self):
        def ask(inputs, gear_mask):
            d = MultiActionDistribution(inputs, SPEC, {**MASK, "gear": gear_mask})
            return d.log_prob(d.sample(seed=SEED))

        traced = tf.function(ask, [tf.TensorSpec([None, 14]), tf.TensorSpec([None, 3], tf.bool)])
        self.assertAllClose(traced(INPUTS, GEAR_MASK), ask(INPUTS, GEAR_MASK))

    def test_masks_padded_or_flat_and_padding_is_never_an_action(self):
        for mask, probs in (
            (None, [[1 / 2, 1 / 2, 0], [1 / 3] * 3]),
            ([[0, 1, 1, 0, 1]], [[0, 1, 0], [1 / 2, 0, 1 / 2]]),
            ([[[0, 1, 1], [1, 0, 1]]], [[0, 1, 0], [1 / 2, 0, 1 / 2]]),
            ([[[0, 0, 1], [0, 0, 0]]], [[1 / 2, 1 / 2, 0], [1 / 3] * 3]),
        ):
            leaf = MultiActionDistribution(tf.zeros([1, 5]), DIALS, mask).leaves
            self.assertAllClose(leaf.distribution.probs_parameter(), [probs])

    def test_an_action_of_shape_one(self):
        spec = BoundedTensorSpec([1], tf.int32, 1, 3)
        for mask in ([[0, 1, 0], [0, 0, 1]], [[[0, 1, 0]], [[0, 0, 1]]]):
            self.assertAllEqual(MultiActionDistribution(tf.zeros([2, 3]), spec, mask).sample(), [[2], [3]])

    def test_refuses_what_does_not_fit(self):
        for message, arguments in {
            r"\(4, 13\).*width of 14": (INPUTS[:, 1:], SPEC),
            "integer dtype and bounds": (INPUTS, tf.TensorSpec([], tf.int32)),
            "no leaves": (INPUTS, {}),
            "structure": (INPUTS, SPEC, {"gears": GEAR_MASK}),
            r"has shape \(4, 2\)": (INPUTS, SPEC, {"gear": GEAR_MASK[:, :2]}),
            "takes no mask": (INPUTS, SPEC, {"move": (GEAR_MASK, None)}),
        }.items():
            with self.assertRaisesRegex(SpecError, message):
                MultiActionDistribution(*arguments)
