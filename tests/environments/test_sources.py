"""Every kind of source gives the same transitions, and one that cannot is refused."""

import functools
import multiprocessing
from unittest import mock

import gymnasium
import numpy as np
import tensorflow as tf
from absl.testing import parameterized
from gymnasium import wrappers
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper
from tf_agents.environments import BatchedPyEnvironment, ParallelPyEnvironment, TFPyEnvironment
from tf_agents.environments.atari_wrappers import AtariTimeLimit
from tf_agents.specs import BoundedTensorSpec
from tf_agents.system.default import multiprocessing_core
from tf_agents.trajectories import time_step

from tests import modes
from tests.environments.fakes import Counter, Fixed, PyCounter, check_counters
from tfq_policies import TensorEnvironment, from_gymnasium
from tfq_policies.environments.base import env_seeds
from tfq_policies.environments.sources import open_batch
from tfq_policies.errors import EnvironmentFault
from tfq_policies.runs.config import Config
from tfq_policies.training import builders, loops

LIMIT = 4
ZEROS = [np.zeros(2, np.int64)]


class Walk(gymnasium.Env):
    """Adds the action to its place, and terminates at 3. It cannot step down from 0."""

    observation_space = gymnasium.spaces.Box(0, 3, (1,))
    action_space = gymnasium.spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        self.place = self.count = 0
        return np.zeros(1, np.float32), {"action_mask": [0, 1, 1]}

    def step(self, action):
        self.place, self.count = self.place + action, self.count + 1
        info = {"action_mask": [int(self.place > 0), 1, 1]}
        return np.float32([self.place]), float(action), self.place == 3, self.count == LIMIT, info


class TensorWalk(TensorEnvironment):
    action_spec = BoundedTensorSpec([], tf.int64, -1, 1)
    max_episode_steps = LIMIT

    def __init__(self):
        self.observation_spec = {"observation": tf.TensorSpec([1]), "action_mask": tf.TensorSpec([3], tf.bool)}

    def reset(self, batch_size, seed):
        return tf.zeros([batch_size], tf.int64)

    def step(self, place, action, seed):
        return place + action, action, tf.equal(place + action, 3)

    def observe(self, place):
        return {"observation": place[:, None], "action_mask": place[:, None] + [-1, 0, 1] >= 0}


class Lives(PyCounter):
    """Ends an episode with each fifth step, but goes on with the game until its twentieth."""

    gym = property(lambda self: self)
    game_over = property(lambda self: self.count == 20)

    def _step(self, action):
        self.count += 1
        return (time_step.transition if self.count % 5 else time_step.termination)(self._observe(), 0.0)


def vector(mode, kind=SyncVectorEnv, **options):
    return VectorWrapper(kind([Walk] * 2, autoreset_mode=mode, **options))


SOURCES = {
    "function": lambda: Walk,
    **{mode.name: functools.partial(vector, mode) for mode in AutoresetMode},
    "workers": lambda: vector(AutoresetMode.NEXT_STEP, AsyncVectorEnv, context="fork", shared_memory=False),
    "info_list": lambda: wrappers.vector.DictInfoToList(vector(AutoresetMode.SAME_STEP)),
    "tf_agents": lambda: lambda: from_gymnasium(Walk()),
    "tf_agents_batch": lambda: TFPyEnvironment(BatchedPyEnvironment([from_gymnasium(Walk()) for _ in range(2)], False)),
    "tensor": TensorWalk,
}


class SameTransitionsTest(modes.TestCase):
    @parameterized.parameters(*SOURCES)
    def test_the_replay_holds_what_the_task_would_give(self, name):
        source = SOURCES[name]()
        if isinstance(source, VectorWrapper):
            self.addCleanup(source.close)
        env_batch = open_batch(source, 2, seed=0)
        config = Config(hidden=(), xla=False, num_envs=2, learning_starts=999, replay_capacity=999)
        learner = builders.learner(config, env_batch.observation_spec, env_batch.action_spec, 2)
        loops.loop_for(learner, env_batch, learns=False).run(240)
        frames = tf.nest.map_structure(np.asarray, learner.updater.replay.gather_all())
        endings = set()
        for row in range(2):
            twin, (place, info), ended = (walk := Walk()), walk.reset(), False
            for index in range(100):
                frame = tf.nest.map_structure(lambda leaf, at=(row, index): leaf[at].tolist(), frames)
                self.assertEqual(frame.observation, {"observation": place.tolist(), "action_mask": info["action_mask"]})
                if ended:
                    self.assertEqual((frame.step_type, frame.next_step_type), (2, 0))
                    (place, info), ended = twin.reset(), False
                    continue
                self.assertTrue(info["action_mask"][frame.action + 1])
                place, reward, terminated, truncated, info = twin.step(frame.action)
                ended = terminated or truncated
                self.assertEqual(
                    (frame.next_step_type, frame.reward, frame.discount), (1 + ended, reward, not terminated)
                )
                endings.add((ended, terminated))
        self.assertContainsSubset({(True, False), (False, False)}, endings)


class ProtocolTest(modes.TestCase):
    def test_workers_start_under_forkserver(self):
        multiprocessing.set_forkserver_preload(["tests.environments.fakes"])  # Imports TensorFlow once for all.
        self.enterContext(mock.patch.object(multiprocessing_core, "initialized", lambda: True))
        self.assertEqual(multiprocessing.get_start_method(), "forkserver")
        for env in AsyncVectorEnv([lambda: Counter(2, "info")] * 2), ParallelPyEnvironment([PyCounter] * 2):
            self.addCleanup(env.close)
            check_counters(self, open_batch(env, seed=0), [2, 2], masked=True)

    @parameterized.parameters(False, True)
    def test_a_game_goes_on_after_a_lost_life(self, is_batched):
        env = AtariTimeLimit(Lives(restarts=False), 100)
        env_batch = open_batch(TFPyEnvironment(env) if is_batched else env)
        steps = [env_batch.reset(), *(env_batch.step([np.zeros(1, np.int32)]) for _ in range(24))]
        self.assertEqual(
            [step[4][0].tolist() for step in steps if step[0] == 0], [[0, 0], [0, 5], [0, 10], [0, 15], [1, 0]]
        )

    def test_a_reset_after_a_last_step_costs_workers_no_step(self):
        env = AsyncVectorEnv([Counter] * 2, context="fork", shared_memory=False)
        self.addCleanup(env.close)
        env_batch = open_batch(env)
        for _ in range(2):
            env_batch.reset()
            self.assertEqual([env_batch.step(ZEROS)[3][0, 1] for _ in range(2)], [1, 2])

    def test_workers_are_not_asked_for_the_mask_of_a_terminal_state(self):
        env = AsyncVectorEnv([functools.partial(Counter, length, "method") for length in (2, 3)], context="fork")
        self.addCleanup(env.close)
        check_counters(self, open_batch(env, seed=0), (2, 3), masked="method")

    def test_refuses_a_last_observation_that_the_reset_overwrites(self):
        env = AsyncVectorEnv([Counter] * 2, autoreset_mode=AutoresetMode.SAME_STEP, context="fork")
        self.addCleanup(env.close)
        env_batch = open_batch(env, seed=0)
        env_batch.reset()
        with self.assertRaisesRegex(EnvironmentFault, "reuses the array"):
            for _ in range(6):
                env_batch.step(ZEROS)

    def test_refuses_a_function_that_wraps_one_environment(self):
        base = Fixed()
        training = open_batch(lambda: wrappers.TimeLimit(base, 50))
        self.assertRaisesRegex(EnvironmentFault, "wraps the same one", open_batch, lambda: wrappers.TimeLimit(base, 50))
        training.close()
        self.assertRaisesRegex(
            EnvironmentFault, "wraps the same one", open_batch, lambda: wrappers.TimeLimit(base, 9), 2
        )
        self.assertEqual(open_batch(lambda: base).size, 1)

    @parameterized.parameters(wrappers.NormalizeObservation, wrappers.NormalizeReward)
    def test_refuses_running_statistics_unless_they_are_frozen(self, normalize):
        env = normalize(Counter())
        workers = AsyncVectorEnv([lambda: normalize(Counter())], context="fork")
        self.addCleanup(workers.close)
        batch = getattr(wrappers.vector, normalize.__name__)(SyncVectorEnv([Counter]))
        for source in (env, lambda: wrappers.TimeLimit(env, 9), from_gymnasium(env), workers, batch):
            self.assertRaisesRegex(EnvironmentFault, normalize.__name__, open_batch, source)
        env.update_running_mean = False
        self.assertEqual(open_batch(env).size, 1)

    def test_seeds_fit_an_int32(self):
        self.assertLess(max(env_seeds(2**32 - 1, 100)), 2**31)

    def test_the_adapter_renders_and_gives_the_info(self):
        with from_gymnasium("MountainCar-v0") as env:
            env.reset()
            self.assertEqual((env.render().shape, env.gymnasium_env.render_mode), ((400, 600, 3), None))
        single, batch = (
            from_gymnasium(Fixed(stock=3)),
            from_gymnasium(VectorWrapper(SyncVectorEnv([lambda: Fixed(stock=3)]))),
        )
        single.reset(), batch.reset()
        self.assertEqual((single.get_info(), batch.get_info()), ({"stock": 3}, [{"stock": 3}]))
