import json
import os

import numpy as np
import tensorflow as tf
from absl.testing import parameterized
from gymnasium import spaces
from tf_agents.networks.q_network import QNetwork
from tf_agents.specs import BoundedTensorSpec

from tests.environments.fakes import Fixed, PyCounter
from tests.training import runs
from tests.training.runs import PLAIN, Corridor
from tfq_policies import Config, evaluate, train
from tfq_policies.errors import ConfigError, RunFolderError, TfqError
from tfq_policies.export.loading import load_policy


def too_wide(observation_spec, action_spec):
    return QNetwork(observation_spec, BoundedTensorSpec([], tf.int64, 0, 4), fc_layer_params=())


class JobTest(runs.RunTest):
    def test_leaves_metrics_events_checkpoints_and_settings(self):
        seen = []
        result = train(Corridor, PLAIN, self.out, steps=130, eval_steps=60, on_report=seen.append)

        rows = runs.rows(self.out)
        steps = [20, 40, 60, 80, 100, 120, 130]
        self.assertEqual([row["steps"] for row in rows], steps)
        self.assertEqual([report.steps for report in seen], steps)
        self.assertEqual([row["updates"] for row in rows], [(step - 18) // 2 for step in steps])
        self.assertEqual(np.cumsum([row["episodes"] for row in rows]).tolist(), [step // 7 for step in steps])
        self.assertEqual({(row["return"], row["episode_length"]) for row in rows}, {(7, 7)})
        self.assertEqual([row["steps"] for row in rows if row.get("eval_return") == 7], [60, 120, 130])
        self.assertEqual((result.steps, result.best_return, result.best_steps), (130, 7, 130))
        self.assertEqual(sum(map(np.size, result.policy.trainable_variables)), (2 + 1) * 4 + (4 + 1) * 2)

        (events,) = (self.out / "tensorboard").iterdir()
        logged = tf.compat.v1.train.summary_iterator(str(events))
        losses = {
            event.step: item.simple_value for event in logged for item in event.summary.value if item.tag == "loss"
        }
        self.assertAllClose(losses, {row["steps"]: row["loss"] for row in rows})

        self.assertEqual(runs.checkpoint_steps(self.out), [120, 130])
        for record in ("run.json", "checkpoints/000000000130/checkpoint.json"):
            self.assertEqual(json.loads((self.out / record).read_text())["format_version"], 2)
        self.assertEqual(Config.load(self.out / "config.toml"), PLAIN.replace(steps=130, eval_steps=60))
        self.assert_export_plays()

        before = runs.files(self.out)
        with self.assertRaisesRegex(RunFolderError, "already holds a run.*--resume"):
            train(Corridor, PLAIN, self.out)
        self.assertEqual(runs.files(self.out), before)

    def test_stops_when_solved_and_evaluates_as_far_as_it_is_told(self):
        result = train(Corridor, PLAIN, eval_steps=40, stop_return=7)
        self.assertEqual((result.steps, result.best_steps, result.best_return), (40, 40, 7))
        self.assertEqual(train(Corridor, PLAIN, steps=2, eval_steps=2, eval_max_episode_steps=5).best_return, 5)

    def test_borrows_a_tf_agents_instance_to_evaluate_and_writes_nothing_without_a_folder(self):
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(self.scratch)
        result = train(PyCounter(length=3), PLAIN, eval_steps=50, steps=400, learning_rate=0.02, gamma=0)
        # It pays the action, and allows 1 on the first step alone and 0 on the second.
        self.assertEqual((result.steps, result.best_return), (400, 1 + 0 - 1))
        self.assertEqual(evaluate(result.policy, PyCounter(length=3), episodes=3).returns, (0, 0, 0))
        self.assertEmpty(list(self.scratch.iterdir()))

    def test_python_scalars_train_and_export(self):
        def make():
            space = spaces.Dict(level=spaces.Box(0, 1, (), np.float64), room=spaces.Discrete(3))
            return Fixed(space, {"level": 0.5, "room": 2}, reward=np.float64(2), action_mask=[False, True])

        train(make, PLAIN, self.out, steps=30)
        env = make()
        result = evaluate(load_policy(self.out / "policy"), env, episodes=1, max_episode_steps=5)
        self.assertEqual((result.returns, result.cut_short, env.action), ((10,), 1, 1))

    @parameterized.named_parameters(
        ("unknown_environment", "Taxy-v4", {}, "Unknown environment 'Taxy-v4'. Did you mean Taxi-v4"),
        ("misspelt_key", Corridor, {"gama": 1}, "Unknown setting 'gama'. Did you mean 'gamma'"),
        ("unsupported_space", lambda: Fixed(spaces.Text(4), "a"), {}, "Text"),
        ("wrong_width", Corridor, {"network": too_wide}, r"(?s)5.*2|2.*5"),
        ("missing_network", Corridor, {"network": "nowhere:Net"}, "Cannot import the network 'nowhere:Net'"),
        ("huge_replay", Corridor, {"replay_capacity": 10**12}, r"replay.* needs [\d,]{6,}\.\d GB"),
        ("huge_network", Corridor, {"hidden": [100, 10**10]}, r"network needs 24,000\.0 GB"),
    )
    def test_names_the_cause_before_training(self, env, settings, message):
        with self.assertRaisesRegex(TfqError, message) as raised:
            train(env, PLAIN, self.out, **settings)
        self.assertLess(len(str(raised.exception)), 300)
        self.assertFalse(self.out.exists())

    def test_leaves_files_that_are_not_its_own(self):
        self.out.mkdir()
        (self.out / "config.toml").write_text("steps = 5")
        for resume in (False, True):
            with self.assertRaisesRegex(RunFolderError, "config.toml exists and is not part of a run"):
                train(Corridor, PLAIN, self.out, resume=resume)
        with self.assertRaisesRegex(RunFolderError, "config.toml is a file"):
            train(Corridor, PLAIN, self.out / "config.toml" / "run")
        self.assertEqual(list(runs.files(self.out).values()), [b"steps = 5"])

    def test_resuming_needs_a_folder(self):
        with self.assertRaisesRegex(ConfigError, "give its folder"):
            train(Corridor, PLAIN, resume=True)
