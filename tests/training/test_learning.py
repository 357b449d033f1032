import itertools

from absl.testing import parameterized

import tfq_policies as tfq
from tests import modes
from tests.training.toy_tasks import LateReward, Recall

QUICK = tfq.Config(
    steps=3_000,
    hidden=[32],
    learning_rate=(5e-3, 5e-4, 3_000),
    batch_size=32,
    learning_starts=200,
    target_update_steps=50,
    epsilon=0.5,
    temperature=0.5,
    atoms=11,
    v_min=-1,
    v_max=2,
    quantiles=4,
    sequence_length=3,
    replay_capacity=2_000,
    eval_steps=0,
)
HEADS = ("scalar", "c51", "qr", "iqn", "naf")
OPTIONS = {
    "double": (False, True),
    "dueling": (False, True),
    "n_step": (1, 3),
    "prioritized": (False, True),
    "loss": ("huber", "squared"),
    "target_update_tau": (1.0, 0.5),
    "max_gradient_norm": (0.0, 1.0),
    "layer_norm": (False, True),
    "lstm_size": (0, 16),
    "frame_stack": (1, 2),
    "exploration": ("epsilon", "boltzmann"),
    "num_envs": (1, 4),
}
# Each head has a row and its opposite, and each option follows the bits of its own number.
COVER = [
    {"head": head} | {key: pair[(number >> row & 1) ^ flip] for number, (key, pair) in enumerate(OPTIONS.items())}
    for row, head in enumerate(HEADS)
    for flip in (0, 1)
]


class LearningTest(modes.TestCase):
    def test_the_cover_holds_every_pair_of_values(self):
        choices = {"head": HEADS, **OPTIONS}
        for first, second in itertools.combinations(choices, 2):
            pairs = {(row[first], row[second]) for row in COVER}
            self.assertEqual(pairs, set(itertools.product(choices[first], choices[second])))

    @parameterized.named_parameters((f"{row['head']}_{number}", row) for number, row in enumerate(COVER))
    def test_every_head_and_option_learns(self, settings):
        task = LateReward(continuous=settings["head"] == "naf")
        returns = tfq.evaluate(tfq.train(task, QUICK, **settings).policy, task, episodes=30).returns
        self.assertAllInRange(returns, 0.95, 1.0)

    @parameterized.parameters((16, 1.0, 1.0), (0, 0.35, 0.65))
    def test_only_a_recurrent_network_learns_to_recall(self, lstm_size, least, most):
        policy = tfq.train(Recall(), QUICK, lstm_size=lstm_size, n_step=2).policy
        self.assertBetween(tfq.evaluate(policy, Recall(), episodes=200).mean, least, most)
