from absl.testing import parameterized
from gymnasium import register, spaces

from tests import modes
from tests.environments.fakes import Fixed
from tfq_policies import Config
from tfq_policies.cli.threads import suits_one_thread

register("ThreadsBoard-v0", lambda: Fixed(spaces.Box(0, 1, (6, 7, 2))))


class ThreadsTest(modes.TestCase):
    @parameterized.parameters(
        ("CartPole-v1", {}, True),
        ("xla/Taxi-v4", {"hidden": [256, 256]}, True),
        ("CartPole-v1", {"hidden": [1024, 1024]}, False),
        ("CartPole-v1", {"network": "mine:Network"}, False),
        ("ThreadsBoard-v0", {}, False),
        ("ThreadsBoard-v0", {"conv": []}, True),
    )
    def test_only_a_small_dense_network_gets_one_thread(self, env, settings, expected):
        self.assertEqual(suits_one_thread(env, Config(**settings)), expected)
