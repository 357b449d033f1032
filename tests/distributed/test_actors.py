"""Actors and their learner, with the actors in this process. ray_case.py runs them on Ray."""

import contextlib
import itertools
import json
import shutil
from pathlib import Path
from unittest import mock

import gymnasium
import numpy as np
import tensorflow as tf
from absl.testing import parameterized
from tf_agents.trajectories import StepType

from tests.environments.fakes import Counter
from tests.training import runs
from tfq_policies import distributed
from tfq_policies.distributed import actor_pool, central_learner, parts
from tfq_policies.distributed.actor import Actor
from tfq_policies.environments.sources import open_batch
from tfq_policies.errors import ConfigError

STORED = Path(__file__).parent / "stored/v1_actors"
CONFIG = runs.PLAIN.replace(steps=300, num_envs=2, updates_per_round=1, replay_capacity=2000, checkpoint_steps=0)
CONFIG = CONFIG.replace(report_steps=100)


class LocalPool:
    """Asks its actors in turn. The answers whose numbers are in `lost` never arrive."""

    lost = ()

    def __init__(self, count, env, config, task, on_notice):
        self.actors = [Actor(env, config.replace(seed=index), task) for index in range(count)]
        self._turns = enumerate(itertools.cycle(range(count)))

    def take(self, steps, weights):
        number, index = next(self._turns)
        rollout = self.actors[index].collect(steps, weights)
        return None if number in self.lost else (index, rollout)

    def close(self):
        pass


class ActorsTest(runs.RunTest):
    def setUp(self):
        super().setUp()
        self.enter_context(mock.patch.object(actor_pool, "connected", lambda *_: contextlib.nullcontext()))
        self.enter_context(mock.patch.object(actor_pool, "ActorPool", LocalPool))

    def start(self, env, config, actors=2):
        task = central_learner.ActorTask(env, config, self.enter_context(contextlib.ExitStack()), actors, None, print)
        return task.learner, task.start(is_resumed=False)

    @parameterized.parameters(
        (lambda: Counter(5, "info"), (2,)),
        (lambda: gymnasium.vector.SyncVectorEnv([lambda: Counter(1, "info")] * 3), ()),
    )
    def test_the_replay_holds_only_true_transitions(self, env, lost):
        self.enter_context(mock.patch.object(LocalPool, "lost", lost))
        learner, loop = self.start(env, CONFIG.replace(learning_starts=1000))
        while (steps := loop.run(300)) < 300:
            pass
        frames, stored = learner.updater.replay.frames, 0
        for ring, count in enumerate(frames.cursors.frames.numpy()):
            times = tf.range(count, dtype=tf.int64)
            window = frames.window(tf.fill([count], tf.constant(ring, tf.int64)), times, 2)[0]
            seen, mask = (window.observation[key].numpy() for key in ("observation", "action_mask"))
            is_step = frames.read(tf.constant(ring, tf.int64), times).step_type.numpy() != StepType.LAST
            is_joined = is_step & (seen[:, 1] != seen[:, 0]).any(axis=1)
            self.assertAllEqual(np.unique((seen[:, 1] - seen[:, 0])[is_joined], axis=0), [[0, 1]])
            self.assertAllEqual(window.reward[:, 0][is_joined], window.action[:, 0][is_joined])
            self.assertTrue(mask[np.arange(count), 0, window.action[:, 0] + 1][is_step].all())
            stored += is_step.sum()
        self.assertEqual(stored, steps)

    def test_actors_take_the_learners_weights_and_normaliser(self):
        pools = []
        self.enter_context(mock.patch.object(LocalPool, "close", lambda pool: pools.append(pool)))
        learner, loop = self.start(Counter, CONFIG, actors=1)
        loop.run(64)
        sent = [variable.numpy() for variable in learner.policy.variables()]
        loop.run(65)
        self.doCleanups()
        self.assertContainsSubset(map(id, learner.updater.normalizer.variables), map(id, learner.policy.variables()))
        self.assertAllClose([variable.numpy() for variable in pools[0].actors[0]._weights], sent, rtol=0, atol=0)

    def test_keeps_the_ratio_of_updates_and_resumes_with_its_replay(self):
        distributed.train(runs.Corridor, CONFIG, self.out, actors=2, num_envs=1, steps=150)
        with self.assertRaisesRegex(ConfigError, "number of actors was 2 and is now 3"):
            distributed.train(runs.Corridor, None, self.out, actors=3, resume=True)
        result = distributed.train(runs.Corridor, None, self.out, actors=2, resume=True, steps=300)
        self.assertEqual(result.steps, 300)
        rows = runs.rows(self.out)
        self.assertEqual([row["updates"] for row in rows], [(row["steps"] - 20) // 2 + 1 for row in rows])
        self.assertEqual({row["return"] for row in rows if row["episodes"]}, {runs.Corridor.LENGTH})

    def test_resumes_a_checkpoint_of_format_1(self):
        """The released learner wrote it, with its rows handed over in place of Reverb's. Its replay is a stub."""
        shutil.copytree(STORED, self.out)
        expected = json.loads((STORED / "expected.json").read_text())
        result = distributed.train("CartPole-v1", None, self.out, actors=2, resume=True, steps=200, learning_rate=0)
        model = tf.saved_model.load(str(shutil.copytree(self.out / "policy", self.scratch / "policy")))
        q_values = model.signatures["serving_default"](observation=tf.constant(expected["observation"]))["q_values"]
        self.assertAllClose(q_values, expected["q_values"])
        self.assertEqual(runs.rows(self.out)[-1]["updates"], 6 + (result.steps - 128) // 2)

    def test_a_game_whose_seats_move_in_turn_loses_no_step(self):
        learner, loop = self.start("open_spiel/kuhn_poker(players=3)", CONFIG.replace(learning_starts=1000), actors=1)
        steps, frames = loop.run(150), learner.updater.replay.frames
        rings = enumerate(frames.cursors.frames.numpy())
        stored = [frames.read(tf.constant(ring, tf.int64), tf.range(count, dtype=tf.int64)) for ring, count in rings]
        self.assertEqual(sum(np.sum(ring.step_type != StepType.LAST) for ring in stored), steps)

    def test_an_actor_refuses_another_environment(self):
        task = parts.describe_task(open_batch(Counter, 2))
        with self.assertRaisesRegex(ConfigError, "but the learner's is"):
            Actor(runs.Corridor, CONFIG, task)
