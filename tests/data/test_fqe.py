import numpy as np
from absl.testing import parameterized

from scripts.logs.tasks import TASKS
from tests import modes
from tfq_policies.data.fqe import FittedQ
from tfq_policies.data.sources import read_log


def walk(length, sees_time, terminates):
    """Returns episodes of one length, in which action 1 pays 1, and 10 more on the last step if that can be seen."""
    rng, age = np.random.default_rng(0), np.tile(np.arange(length), 200)
    actions, is_last = rng.integers(2, size=len(age)), age == length - 1
    return read_log(
        {
            "observations": (age if sees_time else rng.integers(3, size=len(age)))[:, None],
            "actions": actions,
            "rewards": actions * (1 + 10 * sees_time * is_last),
            "terminations" if terminates else "truncations": is_last,
        }
    )


class FittedQTest(modes.TestCase):
    def test_estimates_match_dynamic_programming(self):
        task = TASKS["inventory"]()
        arrays = task.log("noisy", 30_000)
        critic = FittedQ(read_log(arrays))
        for policy in (task.optimal, task.logged_policy("narrow")):
            result = critic.estimate(policy.argmax(axis=1)[arrays["states"]])
            self.assertBetween(task.value(policy), result.low, result.high)
            self.assertNear(task.score(result.mean), task.score(task.value(policy)), 0.1)
            self.assertTrue(result.is_covered)

    def test_a_policy_that_leaves_a_narrow_log_is_flagged(self):
        task = TASKS["inventory"]()
        arrays = task.log("narrow", 5_000)
        critic = FittedQ(read_log(arrays))
        same, other = (critic.estimate(each) for each in (arrays["actions"], task.optimal.argmax(1)[arrays["states"]]))
        self.assertTrue(same.is_covered)
        self.assertAllClose(same.mean, same.logged_return, rtol=0.02)
        self.assertIn("leaves what the logs cover", other.summary())
        self.assertBetween(task.value(task.optimal), other.low, other.high)

    def test_an_estimate_that_rests_on_a_few_episodes_is_flagged(self):
        task = TASKS["crossing"]()
        arrays, rule = task.log("good"), task.logged_policy("narrow")
        result = FittedQ(read_log(arrays)).estimate(rule.argmax(1)[arrays["states"]])
        self.assertFalse(result.is_covered)
        self.assertBetween(task.value(rule), result.low, result.high)

    def test_a_policy_that_outlasts_every_logged_episode_needs_a_horizon(self):
        actions = np.random.default_rng(0).integers(2, size=2_000)
        actions[-1] = 1
        steps = {"observations": np.zeros((2_000, 1)), "actions": actions, "rewards": -np.ones(2_000)}
        log, waiting = read_log(steps | {"terminations": actions == 1}), np.zeros(2_000, int)
        self.assertFalse(FittedQ(log).estimate(waiting).is_covered)
        self.assertTrue(FittedQ(log).estimate(1 - waiting).is_covered)
        result = FittedQ(log, horizon=50).estimate(waiting)
        self.assertTrue(result.is_covered)
        self.assertNear(result.mean, -50, 0.1)

    @parameterized.product(length=(1, 8), sees_time=(False, True), terminates=(False, True))
    def test_a_time_limit_counts_once_however_it_is_logged(self, length, sees_time, terminates):
        log = walk(length, sees_time, terminates)
        result = FittedQ(log).estimate(np.ones(len(log), int))
        self.assertNear(result.mean, length + 10 * sees_time, 0.05)

    def test_the_horizon_may_be_longer_than_any_logged_episode(self):
        log = walk(8, sees_time=False, terminates=False)
        self.assertNear(FittedQ(log, horizon=50).estimate(np.ones(len(log), int)).mean, 50, 0.1)

    def test_units_change_nothing(self):
        arrays = TASKS["maintenance"]().log("noisy", 3_000)
        other = arrays | {"observations": 1000 * arrays["observations"] + 5000, "rewards": arrays["rewards"] / 100}
        first, second = (FittedQ(read_log(each)).estimate(np.zeros(3_000, int)) for each in (arrays, other))
        self.assertAllClose(first.mean, 100 * second.mean, rtol=0.02)
