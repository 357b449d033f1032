"""What a user sees on installing and importing the package."""

import os
import runpy
import subprocess
import sys
from pathlib import Path
from unittest import mock

import gymnasium
import optuna
import pydantic

from tests import modes
from tfq_policies.errors import TfqError
from tfq_policies.system import stderr

ROOT = Path(__file__).parents[2]
FIRST_USE = """
import tfq_policies as tfq
import tensorflow as tf
from pysc2.lib import features
from tf_agents.environments import suite_gym

tfq.DqnAgent
tf.function(lambda x: x + 1, jit_compile=True)(tf.constant(1))
"""
WITHOUT_TF_AGENTS = """
from importlib.machinery import PathFinder

find = PathFinder.find_spec
PathFinder.find_spec = lambda name, *rest: None if name == "tf_agents" else find(name, *rest)

from tfq_policies.cli.main import main

main()
"""


def run_python(*arguments):
    quieteners = ("TF_CPP_MIN_LOG_LEVEL", "PYGAME_HIDE_SUPPORT_PROMPT", "PYTHONWARNINGS", "TF_USE_LEGACY_KERAS")
    environment = {name: value for name, value in os.environ.items() if name not in quieteners}
    return subprocess.run([sys.executable, *arguments], cwd=ROOT, env=environment, capture_output=True, text=True)


class LibrariesTest(modes.TestCase):
    def test_first_use_prints_nothing(self):
        done = run_python("-c", FIRST_USE)
        self.assertEqual((done.returncode, done.stdout, done.stderr), (0, "", ""))

    def test_first_use_without_tf_agents_says_what_to_run(self):
        done = run_python("-c", WITHOUT_TF_AGENTS, "train", "Taxi-v4", "--out", f"{self.get_temp_dir()}/run")
        self.assertEqual(done.returncode, 1)
        self.assertRegex(done.stderr, r"^Error: TF-Agents is not .*\n +pip install --no-deps tf-agents==0.19.0\n")

    def test_a_newer_python_is_told_why_it_is_refused(self):
        with mock.patch.object(sys, "version_info", (3, 15, 0)), self.assertRaisesRegex(SystemExit, "TensorFlow"):
            runpy.run_path(str(ROOT / "setup.py"))


class HeldBackTest(modes.TestCase):
    def written(self, error=None):
        with mock.patch.dict(os.environ, TF_CPP_MIN_LOG_LEVEL="3"), self.captureWritesToStream(sys.__stderr__) as seen:
            try:
                with stderr.held_back(b"noise"):
                    os.write(2, b"noise 1\nnews\n")
                    if error:
                        raise error
            except TfqError, OSError:
                pass
        return seen.contents()

    def test_drops_only_the_noise(self):
        self.assertEqual(self.written(), "news\n")
        self.assertEqual(self.written(TfqError()), "news\n")

    def test_keeps_everything_after_an_unexplained_failure(self):
        self.assertEqual(self.written(OSError()), "noise 1\nnews\n")


class NeighboursTest(modes.TestCase):
    def test_libraries_that_tf_agents_pins_would_rule_out_work(self):
        self.assertEqual(pydantic.TypeAdapter(int).validate_python("3"), 3)
        study = optuna.create_study(sampler=optuna.samplers.GridSampler({"x": [1, 2]}))
        study.optimize(lambda trial: trial.suggest_int("x", 1, 2), n_trials=2)
        self.assertEqual(study.best_value, 1)
        self.assertEqual(gymnasium.make("minigrid:MiniGrid-Empty-5x5-v0").reset()[0]["image"].shape, (7, 7, 3))
