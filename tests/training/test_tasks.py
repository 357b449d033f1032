"""Settings that describe the task, and what a run says that it has understood."""

import contextlib

import gymnasium
import numpy as np
from absl.testing import parameterized
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Text

from tests import modes
from tests.environments.fakes import Counter, Fixed
from tfq_policies import Config
from tfq_policies.environments.sources import open_batch
from tfq_policies.errors import TfqError
from tfq_policies.runs import task_settings
from tfq_policies.training import builders, tasks
from tfq_policies.training.overview import overview

LIMIT = {"TimeLimit": {"max_episode_steps": 3}}


def shop():
    space = Dict(stock=Box(0, 9, (2,)), day=Discrete(7), note=Text(9), action_mask=MultiBinary(2))
    return Fixed(space, {"stock": [1, 2], "day": 3, "note": "sale", "action_mask": [0, 1]})


def first_episode(source, action=0):
    """Returns the rewards of an episode, or of its first 300 steps."""
    with contextlib.closing(open_batch(source, seed=0)) as env_batch:
        step, rewards = env_batch.reset(), []
        while step[0] != 2 and len(rewards) < 300:
            step = env_batch.step([np.array([action])])
            rewards.append(step[1].item())
    return rewards


class TasksTest(modes.TestCase):
    def test_a_source_with_no_settings_is_itself(self):
        for env in ("Taxi-v4", "xla/Taxi-v4", Counter, Counter()):
            self.assertIs(tasks.training_source(env, Config()), env)
            self.assertIs(tasks.evaluation_source(env, Config()), env)

    @parameterized.parameters(
        ({}, 5, 5),
        ({"wrappers": [LIMIT]}, 3, 3),
        ({"wrappers": [LIMIT], "eval_wrappers": []}, 3, 5),
        ({"wrappers": [lambda env: gymnasium.wrappers.TimeLimit(env, 4)], "eval_env_args": {"length": 2}}, 4, 2),
        ({"eval_env": lambda length: Counter(length + 2)}, 5, 7),
    )
    def test_builds_each_task(self, settings, training, evaluation):
        config = Config(env_args={"length": 5}, **settings)
        self.assertLen(first_episode(tasks.training_source(Counter, config)), training)
        self.assertLen(first_episode(tasks.evaluation_source(Counter, config)), evaluation)

    def test_arguments_reach_an_id(self):
        source = tasks.training_source("FrozenLake-v1", Config(env_args={"map_name": "8x8"}))
        self.assertEqual(open_batch(source).observation_spec.maximum, 63)

    @parameterized.parameters(
        ({}, {"day", "stock"}), ({"observation_keys": "day"}, {"day"}), ({"drop_observation_keys": ["day"]}, {"stock"})
    )
    def test_chooses_entries_and_keeps_the_mask(self, settings, keys):
        env_batch = open_batch(tasks.training_source(shop, Config(**settings)))
        self.assertEqual(set(env_batch.observation_spec["observation"]), keys)
        self.assertAllEqual(env_batch.reset()[3], [[False, True]])

    @parameterized.parameters(
        ("Taxi-v4", {"env_args": {"colour": 1}}, "colour"),
        ("Taxi-v4", {"wrappers": ["no_such_module:Wrapper"]}, "Cannot import the wrapper"),
        ("Taxi-v4", {"wrappers": [{"TimeLimit": {"steps": 3}}]}, "'TimeLimit' failed.*steps"),
        ("Taxi-v4", {"wrappers": [{"TimeLimit": 3}]}, "must be a list such as"),
        ("Taxi-v4", {"wrappers": ["builtins:id"]}, "must return an environment"),
        ("Taxi-v4", {"observation_keys": ["a"]}, "need a Gymnasium Dict"),
        ("xla/Taxi-v4", {"wrappers": [LIMIT]}, "takes no wrappers"),
        (shop, {"observation_keys": ["stocks"]}, "no entry 'stocks'"),
        (Counter(), {"env_args": {"length": 3}}, "this one is ready"),
    )
    def test_names_what_is_wrong(self, env, settings, message):
        with self.assertRaisesRegex(TfqError, message):
            open_batch(tasks.training_source(env, Config(**settings)))

    def test_finds_the_code_that_a_stored_run_names(self):
        self.assertEmpty(task_settings.named_code(Config(wrappers=[LIMIT], eval_env="Taxi-v4").to_dict()))
        stored = Config(wrappers=[LIMIT, {"mine:Shape": {}}], eval_wrappers=[shop], eval_env="mine:Task-v0").to_dict()
        self.assertEqual(set(task_settings.named_code(stored)), {"wrappers", "eval_wrappers", "eval_env"})

    def test_atari_trains_on_clipped_rewards_and_evaluates_on_raw_ones(self):
        env = "ALE/SpaceInvaders-v5"
        config = Config(env_args={"episodic_life": True}).fitted_to(env)
        training, evaluation = tasks.training_source(env, config), tasks.evaluation_source(env, config)
        with contextlib.closing(open_batch(training)) as env_batch:
            self.assertEqual((env_batch.reset()[3].shape, config.frame_stack), ((1, 84, 84), 4))
        life, game = first_episode(training, action=1), first_episode(evaluation, action=1)
        self.assertEqual(max(life), 1)
        self.assertGreaterEqual(max(game), 5)
        self.assertGreater(len(game), len(life))


class OverviewTest(modes.TestCase):
    @parameterized.parameters(
        (
            "MiniGrid-DoorKey-5x5-v0",
            "Inputs: direction: a category of 4 values; image: an image of 7x7 with 3 channels. "
            "Left out, as text: mission.\n"
            "Actions: 1 choice of 7 values. No mask.\nNetwork: 1 convolution, then hidden layers of 8, 4.",
        ),
        (
            "Taxi-v4",
            "Inputs: a category of 500 values.\nActions: 1 choice of 6 values. Masked by info['action_mask'].\n"
            "Network: hidden layers of 8, 4.",
        ),
    )
    def test_says_what_was_understood(self, env, expected):
        env_batch, config = open_batch(env), Config(hidden=(8, 4), xla=False, num_envs=1, replay_capacity=99)
        learner = builders.learner(config, env_batch.observation_spec, env_batch.action_spec, 1)
        self.assertEqual(overview(env_batch, learner), expected)
