"""The commands on a turn-based game."""

import io
import json
import tempfile
from pathlib import Path
from unittest import mock

import tfq_policies
from tests import modes
from tests.cli import commands


class GameCommandsTest(modes.TestCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory())) / "run"
        settings = [f"--set={each}" for each in ("xla=false", "hidden=8", "eval_episodes=8")]
        cls.trained = commands.run("train", "pettingzoo/tictactoe_v3", "--steps", 300, "--out", cls.folder, *settings)

    def test_train_reports_its_matches(self):
        self.assertEqual(self.trained.status, 0, self.trained.err)
        self.assertRegex(self.trained.out, "random_wins.*snapshots_losses")
        self.assertIsNone(json.loads((self.folder / "metrics.jsonl").read_text().splitlines()[-1])["return"])

    def test_the_litert_file_plays_the_same_games(self):
        self.assertEqual(commands.run("export", self.folder, "--format", "tflite").status, 0)
        policies = (self.folder, self.folder / "policy.tflite")
        first, second = (tfq_policies.evaluate(each, "pettingzoo/tictactoe_v3", episodes=10) for each in policies)
        self.assertEqual(first, second)

    def test_evaluate_takes_an_opponent(self):
        outcome = commands.run("evaluate", self.folder, "--opponent", "mcts:500", "--episodes", 6, "--json")
        summary = json.loads(outcome.out)
        self.assertEqual((summary["wins"], summary["draws"] + summary["losses"]), (0, 6))
        outcome = commands.run("evaluate", self.folder, "--opponent", self.folder, "--episodes", 6)
        self.assertRegex(outcome.out, r"\d wins, \d draws, \d losses in 6 games(.|\n)*from seat 1")

    def test_play_asks_again_until_a_move_is_legal(self):
        with mock.patch("sys.stdin", io.StringIO("\n".join(["left", "9", *"012345678"]))):
            outcome = commands.run("play", self.folder, "--seat", 1)
        self.assertEqual(outcome.status, 0, outcome.err)
        self.assertIn("9 is not a legal move", outcome.out)
        self.assertRegex(outcome.out, r"[xo.]{3}\n[xo.]{3}\n[xo.]{3}\n(You win|You lose|It is a draw)\. Your return")

    def test_play_refuses_a_seat_that_is_not_there_and_a_task_that_is_no_game(self):
        self.assertIn("seats 0 to 1", commands.run("play", self.folder, "--seat", 2).err)
        self.assertIn("needs a turn-based game", commands.run("play", self.folder, "--env", "CartPole-v1").err)
