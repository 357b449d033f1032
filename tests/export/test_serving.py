"""What `load_policy` promises, for a folder and for a LiteRT file alike."""

import math
import os
import subprocess
import sys
import tempfile
from concurrent import futures
from pathlib import Path
from unittest import mock

import numpy as np
import tensorflow as tf
from absl.testing import parameterized
from ai_edge_litert import interpreter
from tf_agents.trajectories import restart

from tests import modes
from tests.export import kinds
from tfq_policies import GreedyPolicy, export_policy, export_tflite, load_policy
from tfq_policies.errors import RunFolderError, SpecError

WITHOUT_TENSORFLOW = """
import sys
from tfq_policies import load_policy

print(load_policy(sys.argv[1]).act({"cell": 3, "speed": [1, 2, 3, 4]}, [0, 0, 1]).action)
assert "tensorflow" not in sys.modules
"""
SOUND = {"cell": 3, "speed": [1, 2, 3, 4]}
both = parameterized.parameters("policy", "policy.tflite")


class ServingTest(modes.TestCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        cls.policy = GreedyPolicy(kinds.q(kinds.masked({"cell": kinds.CELL, "speed": kinds.VECTOR}), kinds.SHIFTED))
        export_policy(cls.policy, cls.folder / "policy")
        export_tflite(cls.folder / "policy", cls.folder / "policy.tflite")
        cls.loaded = {name: load_policy(cls.folder / name) for name in ("policy", "policy.tflite")}

    def test_a_file_plays_without_tensorflow(self):
        command = [sys.executable, "-c", WITHOUT_TENSORFLOW, self.folder / "policy.tflite"]
        done = subprocess.run(command, capture_output=True, text=True)
        self.assertEqual((done.returncode, done.stdout), (0, "1\n"), done.stderr)

    @both
    def test_any_non_zero_entry_is_legal(self, name):
        for mask in (np.array([0, 0.25, 0]), np.array([0, 512, 0]), [False, True, False]):
            self.assertEqual(self.loaded[name].act(SOUND, mask).action, 0)
            self.assertEqual(self.loaded[name].act({**SOUND, "action_mask": mask}).action, 0)
            step = restart({"observation": SOUND, "action_mask": np.array(mask)})
            self.assertEqual(self.loaded[name].action(step).action, 0)

    @both
    def test_a_bad_input_is_named(self, name):
        for change, mask, cause in (
            ({"speed": [1, 2, math.nan, 0]}, [1, 1, 1], "observation_speed holds a NaN"),
            ({"speed": [1, 2, 1e300, 0]}, [1, 1, 1], "observation_speed holds a NaN or an infinite"),
            ({"speed": [1, 2]}, [1, 1, 1], r"shape \(2,\), but the policy needs \(4,\)"),
            ({"speed": list("abcd")}, [1, 1, 1], "must hold numbers"),
            ({"cell": 731}, [1, 1, 1], "731, outside 0 to 9"),
            ({"cell": 2.5}, [1, 1, 1], "holds 2.5"),
            ({}, [0, -math.inf, 0], "add to logits"),
            ({}, None, "needs one"),
        ):
            self.assertRaisesRegex(SpecError, cause, self.loaded[name].act, SOUND | change, mask)
        step = restart({"observation": SOUND | {"cell": -1}, "action_mask": np.ones(3)})
        self.assertRaisesRegex(SpecError, "outside", self.loaded[name].action, step)

    @both
    def test_threads_get_their_own_answers(self, name):
        def wrong_answers(legal):
            rows = 1 + legal
            observation, mask = {"cell": [3] * rows, "speed": np.ones([rows, 4])}, np.eye(3)[[legal] * rows]
            return sum((self.loaded[name].act(observation, mask).action != legal - 1).sum() for _ in range(500))

        with futures.ThreadPoolExecutor(3) as pool:
            self.assertEqual(list(pool.map(wrong_answers, range(3))), [0, 0, 0])

    def test_the_bare_signature_marks_a_bad_row_with_nan(self):
        inputs = {
            "observation_cell": np.array([3, 731, 3, 3]),
            "observation_speed": np.array([[1, 2, 3, 4]] * 2 + [[1, math.nan, 3, 4], [1, 2, 3, 4]], np.float32),
            "action_mask": np.array([[1, 1, 1]] * 3 + [[0, 0, 0]], np.int8),
        }
        model = tf.saved_model.load(str(self.folder / "policy"))
        runner = interpreter.Interpreter(str(self.folder / "policy.tflite")).get_signature_runner()
        for serve in (model.signatures["serving_default"], runner):
            self.assertAllEqual(np.isnan(serve(**inputs)["q_values"]).sum(axis=1), [0, 3, 3, 3])

    def test_a_structured_mask_may_come_as_the_environment_gives_it(self):
        export_policy(kinds.KINDS["nested"](), folder := Path(self.get_temp_dir(), "nested"))
        policy, observation = load_policy(folder), {"cell": 1, "Speed": ([0] * 4, [0] * 4)}
        for move in (([0, 1, 0], [0, 0, 1, 0]), np.array([0, 1, 0, 0, 0, 1, 0]), [[0, 1, 0, 0], [0, 0, 1, 0]]):
            action = policy.act(observation, {"move": move, "fire": [1, 0]}).action
            self.assertEqual((action["move"].tolist(), action["fire"]), ([1, 3], 0))
        self.assertRaisesRegex(SpecError, "move", policy.act, observation, {"move": [1, 1], "fire": [1, 0]})

    def test_a_state_may_start_as_lists_of_zeros(self):
        export_policy(kinds.frame_stacked(), folder := Path(self.get_temp_dir(), "stacked"))
        model = tf.saved_model.load(str(folder))
        serve = model.signatures["serving_default"]
        specs = {name: spec for name, spec in serve.structured_input_signature[1].items() if name.startswith("state")}
        state = {name: np.zeros([1, *spec.shape[1:]], int).tolist() for name, spec in specs.items()}
        outputs = serve(observation=[[1, 2, 3, 4]], action_mask=[[1, 1, 1]], **state)
        self.assertAllClose(outputs["q_values"][0], load_policy(folder).act([1, 2, 3, 4], [1, 1, 1]).q_values)

    def test_a_damaged_or_foreign_file_is_named(self):
        whole, file = (self.folder / "policy.tflite").read_bytes(), Path(self.get_temp_dir(), "other.tflite")
        self.assertRaisesRegex(RunFolderError, "No such file", load_policy, file)
        for contents, cause in ((b"a,b\n", "nor a LiteRT file"), (whole[: len(whole) // 2], "damaged")):
            file.write_bytes(contents)
            self.assertRaisesRegex(RunFolderError, cause, load_policy, file)

    def test_a_users_files_stay(self):
        scratch = Path(self.get_temp_dir())
        self.enterContext(mock.patch.dict(os.environ, HOME=str(scratch)))
        export_policy(self.policy, "~/models/a")
        own = [scratch / "models/a" / name for name in ("MODEL_CARD.md", "assets.extra/warmup", "variables/notes")]
        for file in own:
            file.write_text("mine")
        export_policy(self.policy, "~/models/a")
        self.assertEqual([file.read_text() for file in own], ["mine"] * 3)

        for file in (own[0], scratch / "models/a/saved_model.pb"):
            self.assertRaisesRegex(RunFolderError, "not a LiteRT file", export_tflite, "~/models/a", file)
        self.addCleanup(os.chdir, Path.cwd())
        os.chdir(scratch / "models/a")
        self.assertRaisesRegex(RunFolderError, "working directory", export_policy, self.policy, ".")
        self.assertEqual(load_policy(".").act(SOUND, [1, 0, 0]).action, -1)
