import json
import shutil
import signal
from pathlib import Path

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

from tests.training import runs
from tests.training.runs import TINY, Corridor
from tfq_policies import Config, train
from tfq_policies.environments.sources import open_batch
from tfq_policies.runs.checkpoints import Checkpoints
from tfq_policies.training import builders
from tfq_policies.training.best_policy import BestPolicy
from tfq_policies.training.interruption import Interrupted

STORED = Path(__file__).parent / "stored"


class ResumeTest(runs.RunTest):
    @parameterized.named_parameters(
        ("prioritized_xla", "xla/CartPole-v1", {"xla": True, "prioritized": True, "n_step": 3, "num_envs": 3}),
        ("masked_recurrent", "xla/Taxi-v4", {"lstm_size": 3, "sequence_length": 2, "exploration": "boltzmann"}),
    )
    def test_a_tensor_environment_ends_bit_identical(self, env, settings):
        config = TINY.replace(steps=200, replay_capacity=90, learning_rate=(0.01, 0.001, 200), **settings)
        config = config.replace(eval_steps=60 if config.xla else 0)
        unbroken, interrupted = self.scratch / "unbroken", self.out

        def keep_what_a_kill_would_leave(report):
            # The rows at 100 and 120 are ahead of the checkpoint at 80, and one more is half written.
            if report.steps >= 120 and not interrupted.exists():
                shutil.copytree(unbroken, interrupted)
                with (interrupted / "metrics.jsonl").open("a") as file:
                    file.write('{"steps":14')

        train(env, config, unbroken, on_report=keep_what_a_kill_would_leave)
        seen = []
        train(env, out=interrupted, resume=True, on_report=seen.append)

        self.assertBetween(seen[0].steps, 100, 102)
        self.assertEqual(runs.state(interrupted), runs.state(unbroken))
        self.assertEqual(runs.rows(interrupted, timed=False), runs.rows(unbroken, timed=False))
        self.assertGreater(runs.rows(interrupted)[-1]["updates"], 80)
        (events,) = (interrupted / "tensorboard").iterdir()
        logged = [event.step for event in tf.compat.v1.train.summary_iterator(str(events)) if event.step]
        self.assertEqual(logged, [row["steps"] for row in runs.rows(unbroken)])

    def test_a_finished_run_goes_on_as_if_it_had_been_longer(self):
        config, longer = TINY.replace(learning_rate=0.01, epsilon=0.5), self.scratch / "longer"
        train("xla/CartPole-v1", config, longer)
        train("xla/CartPole-v1", config, self.out, steps=53, resume=True)
        train("xla/CartPole-v1", config, self.out, resume=True)
        self.assertEqual(runs.state(self.out), runs.state(longer))
        self.assertEqual([row["steps"] for row in runs.rows(self.out)], [20, 40, 53, 60, 80, 100, 120])

    def test_signals_checkpoint_and_a_python_environment_resumes_with_new_episodes(self):
        handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
        config, stops = TINY.replace(checkpoint_steps=0, report_steps=10), [0]
        for number in (signal.SIGINT, signal.SIGTERM):
            env = Corridor(at={25: lambda number=number: signal.raise_signal(number)})
            with self.assertRaisesRegex(Interrupted, number.name):
                train(env, config, self.out, resume=True)
            stops.append(stops[-1] + env.total)
            self.assertEqual(runs.checkpoint_steps(self.out), stops[1:])
            self.assertNotEqual(env.count, Corridor.LENGTH)
            self.assert_export_plays()
        train(Corridor, out=self.out, resume=True)
        self.assertEqual([signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)], handlers)

        rows = runs.rows(self.out)
        self.assertEqual([row["steps"] for row in rows], list(range(10, 121, 10)))
        self.assertEqual({row["return"] for row in rows} - {None}, {Corridor.LENGTH})

        env_batch = open_batch(Corridor)
        learner = builders.learner(config, env_batch.observation_spec, env_batch.action_spec, 1)
        checkpoints = Checkpoints(self.out / "checkpoints", learner=learner, best=BestPolicy(learner.policy))
        checkpoints.restore(checkpoints.newest())
        window, _ = learner.updater.replay.sample(4000, 2, tf.constant([0, 0], tf.int64))
        before, after = np.swapaxes(window.observation, 0, 1)
        self.assertAllEqual(after - before, [[0, 1]] * 4000)
        self.assertAllEqual(window.reward[:, 0], [1] * 4000)
        self.assertAllEqual(window.discount[:, 0], after[:, 1] < Corridor.LENGTH)
        # No episode is played twice, and no step is lost. The last awaits the frame that follows it.
        self.assertEqual(len(np.unique(after, axis=0)), 119)

    @parameterized.parameters(path.name for path in STORED.iterdir())
    def test_a_stored_checkpoint_opens_whole_and_resumes(self, name):
        # If this fails after a change to what a checkpoint holds, see scripts/checks/store_checkpoint.py.
        shutil.copytree(STORED / name, self.out)
        config, stored_rows = Config.load(self.out / "config.toml"), runs.rows(self.out)
        expected = json.loads((self.out / "expected.json").read_text())

        result = train("xla/CartPole-v1", out=self.out, resume=True, xla=False)
        self.assertEqual(result.best_return, expected["best_return"])
        self.assertEqual(runs.rows(self.out), stored_rows)
        (self.scratch / "policy").symlink_to(self.out / "policy")
        serve = tf.saved_model.load(str(self.scratch / "policy")).signatures["serving_default"]
        self.assertAllClose(serve(observation=tf.constant(expected["observation"]))["q_values"], expected["q_values"])

        train("xla/CartPole-v1", out=self.out, resume=True, steps=config.steps + config.report_steps)
        *earlier, last = runs.rows(self.out)
        self.assertEqual(earlier, stored_rows)
        self.assertEqual(last["updates"] - earlier[-1]["updates"], config.report_steps // config.steps_per_round)
