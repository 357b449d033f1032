import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from absl.testing import parameterized
from PIL import Image

from tests.cli.commands import run
from tests.training import runs
from tests.training.runs import PLAIN
from tfq_policies import Config, evaluate
from tfq_policies.export.loading import load_policy

OWN_MODULE = """
import gymnasium
from tests.training.runs import Corridor

def explode():
    raise KeyError("engine")

def halve(features):
    return features / 2

print("A chatty import")
gymnasium.register("Corridor-v0", lambda: Corridor(at={50: explode}))
"""


class CommandsTest(runs.RunTest):
    """Each test begins in an empty directory, but for a run on Taxi in `out`."""

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        scratch = tempfile.TemporaryDirectory()
        cls.addClassCleanup(scratch.cleanup)
        cls.config, cls.trained = Path(scratch.name, "tiny.toml"), Path(scratch.name, "run")
        PLAIN.save(cls.config)
        flags = ["--set", "eval_steps=40", "--set", "gamma=0.5", "--steps", "8e1", "--seed", 3]
        cls.training = run("train", "Taxi-v4", "--config", cls.config, *flags, "--out", cls.trained)

    def setUp(self):
        super().setUp()
        shutil.copytree(self.trained, self.out)
        self.addCleanup(os.chdir, Path.cwd())
        os.chdir(self.scratch)

    def assert_fails(self, message, *arguments):
        outcome = run(*arguments)
        self.assertEqual(outcome.status, 1)
        self.assertRegex(outcome.err, f"^Error: .*{message}")
        return outcome

    def test_train_applies_its_flags_and_shows_progress(self):
        self.assertEqual((self.training.status, self.training.err), (0, ""))
        self.assertEqual(
            Config.load(self.out / "config.toml"), PLAIN.replace(eval_steps=40, gamma=0.5, steps=80, seed=3)
        )
        self.assertRegex(self.training.out, r"80/80  return \S+  [\d,]+ steps/s  0:00:00 left")
        self.assertRegex(self.training.out, r"Evaluation at 40 steps: return -\d+")
        self.assertEndsWith(self.training.out, f"The policy is in {self.trained / 'policy'}\n")

    def test_evaluate_prints_mean_spread_and_count(self):
        flags = ["--episodes", 3, "--seed", 5, "--max-episode-steps", 9]
        expected = evaluate(self.out, episodes=3, seed=5, max_episode_steps=9)
        words = run("evaluate", self.out, *flags).out
        self.assertRegex(
            words, rf"mean return {expected.mean:.2f}, std {expected.std:.2f} .*, 3 episodes\n3 .* cut short"
        )
        summary = json.loads(run("evaluate", self.out / "policy", *flags, "--json").out)
        # Each legal move costs 1, and an illegal one 10.
        self.assertEqual((summary["mean"], summary["std"], summary["episodes"]), (-9, 0, 3))
        self.assertEqual((summary["returns"], summary["lengths"]), ([-9] * 3, [9] * 3))

    def test_evaluate_records_a_gif_no_longer_than_its_episodes(self):
        outcome = run("evaluate", self.out, "--episodes", 1, "--max-episode-steps", 4, "--gif", "films/taxi.gif")
        self.assertEqual(outcome.status, 0)
        with Image.open("films/taxi.gif") as film:
            self.assertBetween(film.n_frames, 2, 5)
            self.assertGreater(len(np.unique(film)), 10)

    def test_export_copies_and_converts(self):
        litert = pytest.importorskip("ai_edge_litert.interpreter")
        self.assertEqual(run("export", self.out, "--out", "models/taxi/1").status, 0)
        self.assertEqual(runs.files(Path("models/taxi/1")), runs.files(self.out / "policy"))
        self.assertEqual(run("export", self.out, "--format", "tflite").status, 0)
        serve = litert.Interpreter(str(self.out / "policy.tflite")).get_signature_runner()
        outputs = serve(observation=np.array([314]), action_mask=np.array([[0, 0, 0, 0, 1, 0]], np.int8))
        self.assertEqual(outputs["action"].tolist(), [4])

    def test_export_takes_the_latest_checkpoint(self):
        (weights,) = (self.out / "checkpoints").glob("*80/policy.npz")
        with np.load(weights) as arrays:
            changed = [array * 2 for array in arrays.values()]
        np.savez(weights, *changed)
        for flags in (["--out", "latest"], ["--out", "latest.tflite", "--format", "tflite"]):
            self.assertEqual(run("export", self.out, "--latest", *flags).status, 0)
        self.assertAllClose(list(load_policy("latest").model.policy_variables), changed)
        folder, file = (load_policy(path).act(314, [1] * 6).q_values for path in ("latest", "latest.tflite"))
        self.assertAllClose(folder, file, atol=1e-4)
        self.assertEqual(evaluate("latest.tflite", "Taxi-v4", episodes=2, max_episode_steps=5).returns, (-5, -5))

    def test_export_replaces_no_run_and_no_runs_policy(self):
        run("export", self.out, "--out", "deploy")
        shutil.copytree(self.out, "deploy/job")
        before = runs.files(self.scratch)
        self.assert_fails("holds the run", "export", "deploy/job", "--out", "deploy")
        self.assert_fails("is the policy of the run", "export", self.out, "--out", "deploy/job/policy")
        self.assert_fails("is not a GIF", "evaluate", self.out, "--gif", "deploy/job/metrics.jsonl")
        self.assertEqual(runs.files(self.scratch), before)

    def test_seeds_train_apart_and_are_summed_up(self):
        flags = ["--config", self.config, "--set", "eval_steps=40", "--steps", 30, "--out", "all"]
        trained = run("train", "CartPole-v1", "--seeds", "1-2", *flags)
        self.assertRegex(trained.out, r"(?s)\[seed 2\] Trained for 30 steps.*Interquartile mean of 2 runs")
        self.assertEqual([Config.load(f"all/seed-{seed}/config.toml").seed for seed in (1, 2)], [1, 2])
        summary = json.loads(run("evaluate", "all", "--episodes", 2, "--json").out)
        means = [each["mean"] for each in summary["runs"]]
        self.assertEqual((summary["iqm"], summary["interval"]), (np.mean(means), sorted(means)))
        self.assertEqual(run("plot", "all").status, 0)
        self.assert_fails("already holds a run", "train", "CartPole-v1", "--seeds", "0-2", *flags)

    def test_export_replaces_no_folder_but_an_export(self):
        before = runs.files(self.out)
        for kind in ("saved_model", "tflite"):
            self.assert_fails("checkpoints", "export", self.out, "--format", kind, "--out", self.out / "checkpoints")
        self.assertEqual(runs.files(self.out), before)

    def test_code_that_a_run_names_is_imported_only_on_request(self):
        Path("own_task.py").write_text(OWN_MODULE)
        self.addCleanup(sys.modules.pop, "own_task", None)
        self.addCleanup(gymnasium.registry.pop, "Corridor-v0", None)
        env, flags = "own_task:Corridor-v0", ["--config", self.config, "--set", "preprocessor=own_task:halve"]
        failed = self.assert_fails("KeyError: 'engine'\n  at .*own_task.py:6, in explode", "train", env, *flags)
        (folder,) = Path("runs").iterdir()
        self.assertIn(f"checkpoint is at 49 steps. Go on with --resume --out {folder.absolute()}", failed.out)

        del sys.modules["own_task"], gymnasium.registry["Corridor-v0"]
        sys.path.insert(0, str(self.scratch))
        self.addCleanup(sys.path.remove, str(self.scratch))
        self.assert_fails(f"If you trust it, ask for it with --env {env}", "evaluate", folder)
        for command in (["export", folder, "--out", "copy"], ["plot", folder]):
            self.assertEqual(run(*command).status, 0)
        load_policy("copy")
        self.assertNotIn("own_task", sys.modules)

        self.assertEqual(json.loads(run("evaluate", folder, "--env", env, "--episodes", 2, "--json").out)["mean"], 7)

    @parameterized.parameters(
        ("already holds a run", "train", "Taxi-v4", "--out", "RUN"),
        ("trained on the environment Taxi-v4, not CartPole-v1", "train", "CartPole-v1", "--out", "RUN", "--resume"),
        ("seed was 3 and is now 4", "train", "Taxi-v4", "--out", "RUN", "--resume", "--seed", "4"),
        ("--seeds must name", "train", "Taxi-v4", "--seeds", "4-0"),
        ("absent does not exist", "train", "Taxi-v4", "--start-from", "absent"),
        ("--latest needs --out", "export", "RUN", "--latest"),
        ("give its folder with --out", "train", "Taxi-v4", "--resume"),
        ("Did you mean Taxi-v4", "train", "taxi-v4"),
        ("Did you mean 'batch_size'", "train", "Taxi-v4", "--set", "batchsize=3"),
        ("steps must be a whole number", "train", "Taxi-v4", "--steps", "many"),
        ("Cannot read absent.toml", "train", "Taxi-v4", "--config", "absent.toml"),
        ("absent does not exist", "evaluate", "absent"),
        ("holds no run and no exported policy", "export", "."),
        ("The policy is for observations of", "evaluate", "RUN", "--env", "CartPole-v1"),
        ("Cannot tell the format", "plot", "RUN", "--out", "curves.txt"),
        ("holds no run", "plot", "."),
    )
    def test_a_mistake_gets_one_line_and_changes_nothing(self, message, *arguments):
        before = runs.files(self.scratch)
        outcome = self.assert_fails(message, *(self.out if word == "RUN" else word for word in arguments))
        self.assertLen(outcome.err.splitlines(), 1)
        self.assertEqual(runs.files(self.scratch), before)

    def test_a_damaged_export_is_named_and_resuming_mends_it(self):
        (self.out / "policy/saved_model.pb").write_bytes(b"")
        self.assert_fails("damaged", "evaluate", self.out)
        self.assertEqual(run("train", "Taxi-v4", "--out", self.out, "--resume").status, 0)
        self.assertEqual(runs.state(self.out), runs.state(self.trained))
        load_policy(self.out / "policy")
