import functools
import multiprocessing
from unittest import mock

import gymnasium
import numpy as np
from absl.testing import parameterized
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper
from tf_agents.environments import BatchedPyEnvironment, ParallelPyEnvironment, TFPyEnvironment, wrappers
from tf_agents.system import system_multiprocessing

from tests import modes
from tests.environments.fakes import Counter, Fixed, PyCounter, check_counters
from tfq_policies import from_gymnasium
from tfq_policies.environments.sources import IDLE, can_copy, open_batch
from tfq_policies.errors import ConfigError, EnvironmentFault

MASK_PLACES = (None, "info", "observation", "method")
LENGTHS = (2, 3, 5)
ZERO = [np.zeros(1, np.int64)]


def counters(mask_in):
    # In SAME_STEP mode, Gymnasium itself loses a final observation whose buffer is reused.
    return [functools.partial(Counter, length, mask_in, reuses_buffer=False) for length in LENGTHS]


class GymnasiumBatchTest(modes.TestCase):
    @parameterized.product(mask_in=MASK_PLACES, size=(1, 3))
    def test_steps_end_and_restart_episodes(self, mask_in, size):
        env_batch = open_batch(lambda: Counter(2, mask_in), size, seed=0)
        check_counters(self, env_batch, [2] * size, masked=mask_in)

    def test_results_are_the_callers_to_change(self):
        env_batch = open_batch(Fixed(observation=np.array(1), action_mask=np.ones(2, bool)))
        env_batch.reset()
        for leaf in env_batch.step(ZERO):
            leaf.fill(0)
        self.assertEqual([leaf.tolist() for leaf in env_batch.step(ZERO)], [[1], [0], [1], [[True, True]], [1]])

    def test_a_seed_repeats_and_nearby_seeds_share_no_env(self):
        first, again, other = (open_batch("CartPole-v1", 4, seed).reset()[3] for seed in (0, 0, 1))
        self.assertAllEqual(first, again)
        self.assertAllEqual(first[0], gymnasium.make("CartPole-v1").reset(seed=0)[0])
        self.assertLen(np.unique(np.concatenate([first, other]), axis=0), 8)

    def test_a_second_reset_continues_the_random_stream(self):
        env_batch = open_batch("CartPole-v1", seed=0)
        self.assertNotAllClose(env_batch.reset()[3], env_batch.reset()[3])

    def test_closes_only_what_it_made(self):
        given, made = Counter(), Counter()
        open_batch(given).close()
        open_batch(lambda: made).close()
        self.assertEqual([given.closed, made.closed], [False, True])
        self.assertEqual([can_copy(given), can_copy(Counter), can_copy("Taxi-v4")], [False, True, True])

    def test_refuses_a_function_that_repeats_one_environment(self):
        env = Counter()
        with self.assertRaisesRegex(EnvironmentFault, "new environment on each call"):
            open_batch(lambda: env, 2)
        self.assertTrue(env.closed)

    def test_names_what_the_environment_raised(self):
        env = Fixed()
        env.step = lambda action: 1 / 0
        env_batch = open_batch(env)
        env_batch.reset()
        with self.assertRaisesRegex(EnvironmentFault, "in step: ZeroDivisionError"):
            env_batch.step(ZERO)

    @parameterized.parameters(
        ("Taxi-v9", "Unknown environment 'Taxi-v9'. Did you mean Taxi-v4"),
        ("cartpole-v1", "Did you mean CartPole-v1"),
        ("xla/Pong", "The tensor environments are xla/Acrobot-v1"),
        ("no_such_module:Task-v0", "import 'no_such_module'"),
        (3, "builtins.int is not an environment"),
    )
    def test_names_a_bad_source(self, source, message):
        with self.assertRaisesRegex(EnvironmentFault, message):
            open_batch(source)

    def test_refuses_no_envs(self):
        with self.assertRaisesRegex(ConfigError, "at least 1"):
            open_batch("CartPole-v1", 0)

    def test_takes_a_module_and_an_id(self):
        self.assertEqual(open_batch("gymnasium.envs:Taxi-v4").action_spec.maximum, 5)

    def test_renders_when_asked_to(self):
        env_batch = open_batch("xla/MountainCar-v0", render=True)
        self.addCleanup(env_batch.close)
        env_batch.reset()
        self.assertEqual(env_batch.render().shape, (400, 600, 3))


class VectorBatchTest(modes.TestCase):
    @parameterized.product(mode=tuple(AutoresetMode), mask_in=MASK_PLACES, wrapped=(False, True))
    def test_every_autoreset_mode_tells_the_same_story(self, mode, mask_in, wrapped):
        env = SyncVectorEnv(counters(mask_in), autoreset_mode=mode)
        env_batch = open_batch(VectorWrapper(env) if wrapped else env, seed=0)
        if wrapped and mask_in == "method" and mode is AutoresetMode.SAME_STEP:
            with self.assertRaisesRegex(EnvironmentFault, "last mask of a truncated episode"):
                check_counters(self, env_batch, LENGTHS, masked=mask_in)
        else:
            check_counters(self, env_batch, LENGTHS, masked=mask_in, calls=40)

    @parameterized.parameters(*AutoresetMode)
    def test_worker_processes(self, mode):
        env = AsyncVectorEnv(counters("info"), autoreset_mode=mode, context="fork")
        self.addCleanup(env.close)
        check_counters(self, open_batch(env, seed=0), LENGTHS, masked=True, calls=40)

    def test_a_natively_vectorised_environment(self):
        env_batch = open_batch(gymnasium.make_vec("CartPole-v1", 4, vectorization_mode="vector_entry_point"), seed=0)
        steps = [env_batch.reset(), *(env_batch.step([np.ones(4, np.int64)]) for _ in range(30))]
        step_type, reward, discount, observation = map(np.array, zip(*steps, strict=True))
        self.assertNotIn(IDLE, step_type)
        self.assertGreaterEqual((step_type == 2).sum(), 8)
        self.assertAllEqual(step_type[1:] == 0, step_type[:-1] == 2)
        self.assertAllEqual(reward, step_type != 0)
        self.assertAllEqual(discount == 0, np.abs(observation[..., 2]) > np.radians(12))

    def test_envs_get_the_seeds_that_single_environments_would(self):
        env = VectorWrapper(gymnasium.make_vec("CartPole-v1", 3, vectorization_mode="sync"))
        self.assertAllEqual(open_batch(env, seed=5).reset()[3], open_batch("CartPole-v1", 3, seed=5).reset()[3])


class TfAgentsBatchTest(modes.TestCase):
    def test_unbatched_environments_need_not_restart_themselves(self):
        check_counters(self, open_batch(lambda: PyCounter(restarts=False), 2, seed=0), [2, 2], masked=True)

    @parameterized.parameters(False, True)
    def test_a_batched_environment(self, as_tensors):
        env = BatchedPyEnvironment([PyCounter(length) for length in LENGTHS], multithreading=False)
        check_counters(self, open_batch(TFPyEnvironment(env) if as_tensors else env, seed=0), LENGTHS, masked=True)

    def test_a_parallel_environment_survives_a_seed(self):
        # Forked workers need not import TensorFlow again.
        with mock.patch.object(system_multiprocessing, "get_context", lambda: multiprocessing.get_context("fork")):
            env = ParallelPyEnvironment([functools.partial(PyCounter, length) for length in LENGTHS])
        self.addCleanup(env.close)
        check_counters(self, open_batch(env, seed=0), LENGTHS, masked=True)

    def test_refuses_a_batch_that_runs_past_its_last_step(self):
        env = BatchedPyEnvironment([PyCounter(length, restarts=False) for length in LENGTHS], multithreading=False)
        with self.assertRaisesRegex(EnvironmentFault, "must start a new episode"):
            check_counters(self, open_batch(env), LENGTHS, masked=True)

    def test_seeds_each_env_of_a_wrapped_batch_apart(self):
        def first_observations():
            env = BatchedPyEnvironment([from_gymnasium("CartPole-v1") for _ in range(3)], multithreading=False)
            return open_batch(wrappers.PyEnvironmentBaseWrapper(env), seed=1).reset()[3]

        self.assertAllEqual(first_observations(), first_observations())
        self.assertLen(np.unique(first_observations(), axis=0), 3)

    def test_an_adapted_environment_keeps_its_specs_and_steps(self):
        env_batch = open_batch(from_gymnasium(Counter(2, "info")), seed=0)
        check_counters(self, env_batch, [2], masked=True)
        self.assertEqual(repr(env_batch.observation_spec), repr(open_batch(Counter(2, "info")).observation_spec))
