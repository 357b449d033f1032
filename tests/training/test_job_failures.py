import math
import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from absl.testing import parameterized
from gymnasium import spaces

from tests.environments.fakes import Fixed
from tests.training import runs
from tests.training.runs import PLAIN, Corridor
from tfq_policies import train
from tfq_policies.environments.tensor.classic_control import CartPole
from tfq_policies.errors import ConfigError, DivergenceError, EnvironmentFault, RunFolderError

NEWEST = "checkpoints/000000000080"


def explode():
    raise KeyError("engine")


def flip_a_byte(path):
    data = bytearray(path.read_bytes())
    data[100] ^= 0xFF
    path.write_bytes(data)


def halve(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


class NanCartPole(CartPole):
    def step(self, state, action, seed):
        state, reward, terminated = super().step(state, action, seed)
        return state, reward * math.nan, terminated


class FailureTest(runs.RunTest):
    """Each test begins with a sound run of 80 steps in `out`."""

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        scratch = tempfile.TemporaryDirectory()
        cls.addClassCleanup(scratch.cleanup)
        cls.sound = train(Corridor, PLAIN, scratch.name, steps=80, replay_capacity=4000).folder

    def setUp(self):
        super().setUp()
        shutil.copytree(self.sound, self.out)

    def resume(self, env=Corridor, **options):
        return train(env, out=self.out, resume=True, **{"steps": 140, **options})

    def assert_nothing_lost(self):
        for part in ("checkpoints", "policy"):
            self.assertEqual(runs.files(self.out / part), runs.files(self.sound / part))

    def assert_resumes(self):
        self.assert_export_plays()
        self.resume()
        rows = runs.rows(self.out)
        self.assertEqual([row["steps"] for row in rows], list(range(20, 141, 20)))
        self.assertTrue(all(math.isfinite(row["loss"]) for row in rows))

    @parameterized.named_parameters(
        ("throws", explode, "failed in step: KeyError: 'engine'"),
        ("nan_observation", lambda: {"observation": [math.nan, 0]}, "After 109 steps.*observation that is NaN"),
        ("nan_reward", lambda: {"reward": math.nan}, "After 109 steps.*reward that is NaN"),
    )
    def test_a_faulty_environment_loses_no_step(self, fault, message):
        with self.assertRaisesRegex(EnvironmentFault, message):
            self.resume(Corridor(at={30: fault}))
        self.assertEqual(runs.checkpoint_steps(self.out), [80, 109])
        self.assert_resumes()

    def test_a_faulty_tensor_environment_is_named(self):
        with self.assertRaisesRegex(EnvironmentFault, "reward that is NaN"):
            train(NanCartPole(), PLAIN, self.scratch / "tensor")
        self.assertEqual(train(CartPole(), out=self.scratch / "tensor", resume=True, steps=30).steps, 30)

    def test_diverged_weights_are_not_kept(self):
        with self.assertRaisesRegex(DivergenceError, "Lower learning_rate"):
            self.resume(learning_rate=1e30)
        self.assertEqual(runs.files(self.out / "policy"), runs.files(self.sound / "policy"))
        self.assertEqual(self.resume(learning_rate=1e-3).steps, 140)

    def test_a_disk_that_takes_no_more(self):
        # The system refuses a write past this limit as it does one on a full disk, in TensorFlow's C++ too.
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        with self.assertRaisesRegex(RunFolderError, "^Cannot write .*000000000120: File too large.$"):
            try:
                self.resume(on_report=lambda _: resource.setrlimit(resource.RLIMIT_FSIZE, (4000, limits[1])))
            finally:
                resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        self.assert_nothing_lost()
        self.assertEmpty(list(self.out.rglob("*.partial")))
        self.assert_resumes()

    @parameterized.parameters(
        ("variables.data-00000-of-00001", flip_a_byte),
        ("variables.data-00000-of-00001", halve),
        ("variables.index", halve),
        ("variables.index", Path.unlink),
        ("frames.0.zst", flip_a_byte),
        ("frames.0.zst", halve),
        ("frames.0.zst", Path.unlink),
        ("checkpoint.json", halve),
        ("checkpoint.json", Path.unlink),
    )
    def test_a_damaged_newest_checkpoint_is_named_with_the_cure(self, name, damage):
        damage(self.out / NEWEST / name)
        before = runs.files(self.out)
        with self.assertRaisesRegex(RunFolderError, "0080 is damaged: .* Delete that folder to resume from step 40"):
            self.resume()
        self.assertEqual(runs.files(self.out), before)

    def test_the_older_checkpoint_resumes(self):
        shutil.rmtree(self.out / NEWEST)
        self.assert_resumes()

    def test_a_run_without_checkpoints_keeps_its_export(self):
        shutil.rmtree(self.out / "checkpoints")
        with self.assertRaisesRegex(RunFolderError, "no checkpoint to resume from"):
            self.resume()

    def test_a_later_format_is_refused(self):
        note = self.out / NEWEST / "checkpoint.json"
        note.write_text(note.read_text().replace('"format_version": 2', '"format_version": 3'))
        with self.assertRaisesRegex(RunFolderError, "format version 3, but .* reads up to 2"):
            self.resume()

    def test_a_second_process_is_refused_and_the_first_goes_on(self):
        command = [sys.executable, "-m", "tfq_policies", "train", "CartPole-v1", "--out", self.out, "--resume"]
        others = []

        def intrude(_):
            others.append(subprocess.run(command, capture_output=True, text=True, timeout=100))

        self.assertEqual(self.resume(steps=100, on_report=intrude).steps, 100)
        self.assertEqual(others[0].returncode, 1)
        self.assertEqual(others[0].stderr, f"Error: {self.out} is in use: another process is training there.\n")

    @parameterized.named_parameters(
        ("width", Corridor, {"hidden": [5]}, r"hidden was \[4\] and is now \[5\]"),
        ("replay", Corridor, {"prioritized": True}, "prioritized was false and is now true"),
        ("fewer_steps", Corridor, {"steps": 50}, "steps is 50, but .* has already run 80"),
        ("observation", lambda: Fixed(action_space=Corridor.action_space), {}, r"observation was shape \[2\]"),
        (
            "actions",
            lambda: Fixed(Corridor.observation_space, [0, 0], spaces.Discrete(2)),
            {},
            "action was .* from 1 to 2 and is now .* from 0 to 1",
        ),
    )
    def test_settings_that_do_not_fit_change_nothing(self, env, settings, message):
        with self.assertRaisesRegex(ConfigError, message):
            self.resume(env, **settings)
        self.assertEqual(runs.files(self.out), runs.files(self.sound))
