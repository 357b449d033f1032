import re

import gymnasium
import numpy as np
import tensorflow as tf
from absl.testing import parameterized
from tf_agents.specs import BoundedTensorSpec

import tfq_policies as tfq
from tests import modes
from tests.training.toy_tasks import LateReward
from tfq_policies.environments.sources import open_batch
from tfq_policies.errors import ConfigError, SpecError, TfqError
from tfq_policies.training import builders
from tfq_policies.training.host_step import HostStep
from tfq_policies.training.loops import CompiledLoop, HostLoop, loop_for
from tfq_policies.xla.loops import repeat

TINY = tfq.Config(
    num_envs=1,
    steps_per_round=2,
    updates_per_round=1,
    n_step=3,
    hidden=[8],
    batch_size=8,
    learning_starts=20,
    replay_capacity=500,
    eval_steps=0,
    xla=False,
)


def build(env, loop=loop_for, **settings):
    config = TINY.replace(**settings)
    env_batch = open_batch(env, config.num_envs, config.seed)
    learner = builders.learner(config, env_batch.observation_spec, env_batch.action_spec, env_batch.size)
    return learner, loop(learner, env_batch)


def host_loop(learner, env_batch):
    return HostLoop(HostStep(learner.collector, learner.updater, learner.config.xla), env_batch)


def weights(network):
    return np.concatenate([weight.numpy().ravel() for weight in network.variables])


def large_copies(env, **settings):
    """Returns the shapes that XLA copies in a loop of steps, of those that grow with the replay."""
    config = TINY.replace(replay_capacity=160_000, n_step=1, xla=True).replace(**settings)
    env_batch = open_batch(env, config.num_envs, config.seed)
    learner = builders.learner(config, env_batch.observation_spec, env_batch.action_spec, env_batch.size)

    def step():
        return learner.step(env_batch.tensor_environment.step(learner.collector.pending_action())).fault < 1

    loop = tf.function(lambda times: repeat(times, step), jit_compile=True, autograph=False)
    program = loop.experimental_get_compiler_ir(tf.constant(5))(stage="optimized_hlo")
    return re.findall(r"\w+\[\d{5,}[\d,]*\]\S* copy\(", program)


def narrow_network(observation_spec, action_spec):
    return tfq.QNetwork(observation_spec, BoundedTensorSpec([], action_spec.dtype, 0, 0))


def halved(features, by):
    return features / by


class Counter(gymnasium.Env):
    """Shows the steps of its episode so far, pays as much, and is cut off after three."""

    observation_space, action_space = gymnasium.spaces.Box(0, 3, [1]), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.count += 1
        return np.full(1, self.count, np.float32), self.count, False, self.count == 3, {}


class LearnerTest(modes.TestCase):
    @parameterized.parameters((False,), (True,))
    def test_updates_and_target_syncs_keep_their_own_periods(self, xla):
        learner, loop = build("CartPole-v1", steps_per_round=7, updates_per_round=3, target_update_steps=100, xla=xla)
        online, target = learner.updater.agent._q_network, learner.updater.agent._target_q_network
        for sync in (100, 200, 300):
            loop.run(sync - 1)
            at_sync = weights(online)
            self.assertNotAllClose(weights(target), at_sync)
            loop.run(sync + 7)
            self.assertAllEqual(weights(target), at_sync)
            self.assertEqual(learner.updater.agent.update_count, 3 * ((sync + 7) // 7 - 2))

    def test_both_loops_and_any_division_of_a_run_give_the_same_weights(self):
        compiled, loop = build(LateReward(), prioritized=True, xla=True)
        self.assertIsInstance(loop, CompiledLoop)
        for until in (1, 33, 34, 100):
            loop.run(until)
        hosted, loop = build(LateReward(), host_loop, prioritized=True)
        loop.run(100)
        self.assertEqual(compiled.updater.agent.update_count, 41)
        self.assertAllClose(
            weights(compiled.updater.agent._q_network), weights(hosted.updater.agent._q_network), atol=1e-5
        )

    @parameterized.parameters({}, {"prioritized": True, "num_envs": 16})
    def test_xla_updates_the_replay_in_place(self, **settings):
        self.assertEmpty(large_copies("xla/CartPole-v1", **settings))

    def test_a_long_return_compiles(self):
        # Written as a chain of steps, it took LLVM a time that doubled with each one.
        learner, loop = build("xla/CartPole-v1", n_step=40, prioritized=True, loss="squared", xla=True)
        loop.run(30)
        self.assertEqual(learner.updater.agent.update_count, 6)

    def test_it_runs_eagerly_for_debugging(self):
        tf.config.run_functions_eagerly(True)
        self.addCleanup(tf.config.run_functions_eagerly, False)
        learner, loop = build("CartPole-v1")
        loop.run(22)
        self.assertEqual(learner.updater.agent.update_count, 2)

    def test_actions_are_uniform_and_legal_until_learning_starts(self):
        learner, loop = build(LateReward(), num_envs=50, learning_starts=5_000, replay_capacity=10_000, epsilon=0.0)
        loop.run(3_000)
        actions = learner.updater.replay.gather_all().action.numpy().ravel()
        self.assertAllClose(np.bincount(actions + 1, minlength=4) / actions.size, [1 / 3] * 3 + [0], atol=0.03)
        self.assertEqual(learner.updater.agent.update_count, 0)

    def test_a_learning_rate_schedule_follows_the_environment_steps(self):
        learner, loop = build("CartPole-v1", learning_rate=(0.1, 0.0, 40))
        moved = []
        for until in (30, 40, 60):
            before = weights(learner.updater.agent._q_network)
            loop.run(until)
            moved.append(bool(np.any(before != weights(learner.updater.agent._q_network))))
        self.assertEqual(moved, [True, True, False])

    @parameterized.parameters(*gymnasium.vector.AutoresetMode)
    def test_a_vector_environment_stores_only_real_transitions(self, mode):
        learner, loop = build(gymnasium.vector.SyncVectorEnv([Counter] * 3, autoreset_mode=mode), updates_per_round=0)
        self.assertEqual(loop.run(45), 45)
        windows = learner.updater.replay.get_next(200, 2)[0]
        before, after = np.moveaxis(windows.observation[..., 0], 1, 0)
        self.assertEqual(
            set(zip(before, after, windows.reward[:, 0].numpy(), strict=True)), {(0, 1, 1), (1, 2, 2), (2, 3, 3)}
        )
        self.assertAllEqual(windows.discount[:, 0], np.ones(200))
        expected = {"episodes": 15, "episode_return": 6, "episode_length": 3, "loss": None}
        self.assertDictContainsSubset(expected, statistics := learner.take_statistics())
        self.assertAllClose(statistics["discounted_return"], 1 + 0.99 * 2 + 0.99**2 * 3)
        self.assertAllClose(sum(statistics["action_shares"].values()), 1, atol=1e-3)

    @parameterized.parameters("int8", "uint8", "int16", "uint16", "uint32", "int64", "bool", "float16", "float64")
    def test_a_board_of_any_dtype_is_learnt_from(self, dtype):
        space = gymnasium.spaces.Box(0, 1, (4, 5, 2), dtype)
        learner, loop = build(gymnasium.wrappers.TransformObservation(Counter(), lambda _: space.sample(), space))
        before = weights(learner.updater.agent._q_network)
        loop.run(22)
        self.assertNotAllClose(weights(learner.updater.agent._q_network), before)

    def test_a_config_names_a_network_and_a_preprocessor_with_arguments(self):
        learner, loop = build(
            Counter(),
            network="tf_agents.networks.q_network:QNetwork",
            network_args={"fc_layer_params": [5]},
            preprocessor=f"{__name__}:halved",
            preprocessor_args={"by": 2},
        )
        loop.run(30)
        self.assertEqual(learner.updater.agent._q_network.variables[0].shape, [1, 5])
        self.assertEqual(set(learner.updater.replay.gather_all().observation.numpy().ravel()), {0, 0.5, 1, 1.5})
        self.assertEqual(learner.updater.agent.update_count, 6)

    @parameterized.parameters(
        ({"network": "no.such:thing"}, ConfigError, "Cannot import the network 'no.such:thing'"),
        ({"network": narrow_network}, SpecError, r"\(1,\).*\(2,\)"),
        ({"preprocessor": halved}, ConfigError, "preprocessor.*failed.*'by'"),
        ({"head": "naf"}, SpecError, "NAF needs one continuous action"),
        ({"replay_capacity": 3}, ConfigError, "replay_capacity must be at least"),
        ({"hidden": [10**6, 10**6]}, TfqError, r"network.*\d [GT]i?B"),
    )
    def test_what_cannot_train_is_refused_by_name(self, settings, kind, message):
        with self.assertRaisesRegex(kind, message):
            build(Counter(), **settings)
