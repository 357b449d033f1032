import numpy as np
from absl.testing import parameterized
from scipy import stats

from tests import modes
from tfq_policies import Config
from tfq_policies.runs import statistics
from tfq_policies.runs.metrics import Report
from tfq_policies.runs.run_folder import Score
from tfq_policies.runs.verdict import verdict

CONFIG = Config(learning_starts=1000)


def rows(returns=(2, 1, 3), updates=5000, episodes=50, **figures):
    figures = {"learning_rate": 1e-3, "q_value": 2.0, "discounted_return": 2.0, **figures}
    return [
        Report(1000 * (1 + place), place * updates, 1.0, None, episodes, value, 9.0, None, **figures)
        for place, value in enumerate(returns)
    ]


class VerdictTest(modes.TestCase):
    @parameterized.parameters(
        ({"updates": 0}, "No update was made"),
        ({"learning_rate": 0.0}, "learning rate is 0"),
        ({"returns": (2, 2, 2)}, "same return"),
        ({"q_value": 4000.0}, r"value of 4e\+03 where episodes gave 2"),
        ({"updates": 20}, "only 40 updates"),
        ({"episodes": 2}, "Only 6 episodes"),
        ({"action_shares": {"0": 0.02, "1": 0.98}}, "action 1 on 98%"),
        ({}, "2.1, which is not clearly better than the 2 .* no fault"),
    )
    def test_names_the_likeliest_cause(self, figures, cause):
        self.assertRegex(verdict(rows(**figures), Score(3000, 2.1, 1.0, 20), CONFIG), cause)

    def test_is_silent_on_a_run_that_has_learnt_or_began_well(self):
        self.assertIsNone(verdict(rows(), Score(3000, 2.6, 1.0, 20), CONFIG))
        self.assertIsNone(verdict(rows(), None, CONFIG))
        self.assertIsNone(verdict(rows(), Score(3000, 2.0, 1.0, 20), CONFIG.replace(start_from="other")))


class StatisticsTest(modes.TestCase):
    def test_agrees_with_scipy(self):
        for count in (1, 3, 5, 8, 31):
            scores = np.random.default_rng(count).exponential(size=count)
            self.assertAllClose(statistics.estimate(scores).iqm, stats.trim_mean(scores, 0.25))
        expected = stats.bootstrap(
            (scores,), lambda x, axis: stats.trim_mean(x, 0.25, axis), method="percentile", rng=0
        )
        self.assertAllClose(statistics.estimate(scores)[1:], tuple(expected.confidence_interval), rtol=0.05)
