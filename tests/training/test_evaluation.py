import math

import gymnasium
import numpy as np
from absl.testing import parameterized
from gymnasium import spaces
from tf_agents.policies.py_policy import PyPolicy
from tf_agents.specs import BoundedArraySpec
from tf_agents.trajectories import PolicyStep, TimeStep, time_step_spec

from tests import modes
from tests.environments.fakes import Fixed
from tfq_policies import GreedyPolicy, QNetwork, QPolicy, evaluate
from tfq_policies.environments.sources import open_batch
from tfq_policies.errors import ConfigError, EnvironmentFault, SpecError


class AlwaysRight(PyPolicy):
    def __init__(self):
        super().__init__(TimeStep((), (), (), ()), BoundedArraySpec([], np.int64, 0, 1))

    def _action(self, time_step, policy_state):
        return PolicyStep(np.array(1))


class Lottery(Fixed):
    """Pays 2 a step, and lasts 1 or 9 steps with equal chance."""

    def reset(self, *, seed=None, options=None):
        gymnasium.Env.reset(self, seed=seed)
        self.left = self.np_random.choice([1, 9])
        return 0, {}

    def step(self, action):
        self.left -= 1
        return 0, 2.0, self.left == 0, False, {}


def untrained_policy(env):
    env_batch = open_batch(env)
    network = QNetwork(env_batch.observation_spec, env_batch.action_spec, fc_layer_params=())
    return GreedyPolicy(QPolicy(time_step_spec(env_batch.observation_spec), env_batch.action_spec, network))


class EvaluationTest(modes.TestCase):
    def test_parallel_episodes_do_not_favour_short_ones(self):
        result = evaluate(untrained_policy(Lottery), Lottery, episodes=403)
        self.assertEqual((result.count, set(result.lengths), result.cut_short), (403, {1, 9}, 0))
        self.assertAllEqual(result.returns, 2 * np.array(result.lengths))
        self.assertNear(result.mean, 10, 3 * 8 / math.sqrt(403))
        self.assertNear(result.std, 8, 0.2)

    def test_the_seed_decides_the_episodes(self):
        first, again, other = (evaluate(AlwaysRight(), Lottery, 30, seed).returns for seed in (1, 1, 2))
        self.assertEqual(first, again)
        self.assertNotEqual(first, other)

    def test_an_endless_episode_is_cut_short(self):
        result = evaluate(AlwaysRight(), Fixed(reward=0.5), episodes=2, max_episode_steps=6)
        self.assertEqual((result.returns, result.cut_short), ((3, 3), 2))

    @parameterized.parameters(
        (EnvironmentFault, "reward that is NaN", {"env": Fixed(reward=math.nan)}),
        (EnvironmentFault, "observation that is NaN", {"env": Fixed(spaces.Box(0, 1), [math.nan])}),
        (EnvironmentFault, "no legal action", {"env": Fixed(action_mask=[0, 0])}),
        (SpecError, "from 0 to 1, but .* from 0 to 2", {"env": Fixed(action_space=spaces.Discrete(3))}),
        (ConfigError, "episodes must be a whole number, 1 or more", {"env": Fixed(), "episodes": 0}),
        (ConfigError, "Give the environment", {}),
    )
    def test_names_the_cause(self, error, message, arguments):
        with self.assertRaisesRegex(error, message):
            evaluate(AlwaysRight(), **{"episodes": 1, "max_episode_steps": 3, **arguments})
