"""The choice of a run's policy, on a policy that is one number: its true mean return."""

import types

import numpy as np
import tensorflow as tf

from tests import modes
from tfq_policies import Config
from tfq_policies.training.best_policy import BestPolicy
from tfq_policies.training.evaluation import Evaluation
from tfq_policies.training.selection import Selection


def choose(means, noise, seed=0, length=1, **settings):
    """Evaluates each of `means` in turn. Returns the true mean of the choice, its score and all the steps played."""
    mean, played = tf.Variable(0.0), []

    def evaluate(stream, episodes, _):
        rng = np.random.default_rng([seed, stream, int(abs(mean.numpy()) * 1e6)])
        played.append(episodes * length)
        return Evaluation(tuple(mean.numpy() + noise * rng.normal(size=episodes)), (length,) * episodes, 0)

    learner = types.SimpleNamespace(config=Config(**settings))
    task = types.SimpleNamespace(learner=learner, evaluate=evaluate, scores_expire=False, after_evaluation=lambda: None)
    best = BestPolicy(types.SimpleNamespace(variables=lambda: [mean]))
    selection = Selection(task, best, lambda: None)
    for number, value in enumerate(means, start=1):
        mean.assign(value)
        if number == len(means) or selection.is_affordable(10_000 * number):
            selection.evaluate(10_000 * number)
    score = selection.conclude(10_000 * len(means))
    best.load()
    return mean.numpy(), score.mean, sum(played)


class SelectionTest(modes.TestCase):
    def test_luck_neither_chooses_the_policy_nor_raises_its_score(self):
        means = np.linspace(-0.15, -0.05, 5)
        chosen, scores, _ = np.transpose([choose(means, 1.0, seed) for seed in range(40)])
        self.assertGreaterEqual(np.isclose(chosen, -0.05).sum(), 39)
        self.assertNear(np.mean(scores - chosen), 0, 3 / np.sqrt(40 * 1000))

    def test_a_clearly_better_policy_is_kept(self):
        self.assertEqual({choose([1, 5, 4.5], 0.5, seed)[0] for seed in range(10)}, {5})
        self.assertEqual(choose([1, 5, 4.99], 0)[0], 5)

    def test_long_episodes_are_evaluated_less_often_unless_that_is_asked_for(self):
        evaluation = 20 * 500
        self.assertEqual(choose(range(10), 0, length=500)[2], (3 + 1) * evaluation)
        self.assertEqual(choose(range(10), 0, length=500, eval_steps=10_000)[2], (10 + 1) * evaluation)
