"""Runs that are lengthened, changed, stopped or started from another."""

import os
import signal
from unittest import mock

import gymnasium
import numpy as np
from gymnasium import spaces

from tests.training import runs
from tests.training.runs import PLAIN, Corridor
from tfq_policies import Config, Rescale, export_tflite, load_policy, train
from tfq_policies.errors import ConfigError, DivergenceError
from tfq_policies.runs import checkpoints, resuming
from tfq_policies.runs.run_folder import RunFolder
from tfq_policies.training.interruption import Interrupted

QUICK = PLAIN.replace(learning_rate=0.05, epsilon=1.0, checkpoint_steps=0, report_steps=100, eval_steps=5000)


class Arm(gymnasium.Env):
    """One step, on which one action pays 5."""

    action_space = spaces.Discrete(3)

    def __init__(self, paying=2, width=1):
        self.paying, self.observation_space = paying, spaces.Box(0, 1, (width,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(self.observation_space.shape, np.float32), {}

    def step(self, action):
        return self.reset()[0], 5.0 * (action == self.paying), True, False, {"action": action, "note": "text"}


class ContinuingTest(runs.RunTest):
    def q_values(self, name="policy"):
        return load_policy(self.out / name).act([1.0]).q_values

    def test_lengthening_keeps_a_good_policy_until_the_task_or_the_settings_say_otherwise(self):
        first = train(Arm, QUICK, self.out, steps=330)
        good = self.q_values()
        self.assertEqual((first.best_return, first.verdict), (5, None))
        self.assertNear(runs.rows(self.out)[0]["info"]["action"], 1, 0.3)
        export_tflite(self.out / "policy", self.out / "policy.tflite")
        (self.out / "policy/MODEL_CARD.md").write_text("mine")

        # Only training sees the other reward, so it ruins the policy.
        result = train(lambda: Arm(0), out=self.out, resume=True, steps=900, eval_env=Arm)
        self.assertEqual((result.best_steps, result.best_return), (330, 5))
        self.assertAllEqual(self.q_values(), good)
        self.assertIn((330, 5), [(row["steps"], row.get("eval_return")) for row in runs.rows(self.out)])

        result = train(lambda: Arm(0), out=self.out, resume=True, steps=910, eval_env="")
        self.assertEqual((result.best_steps, result.best_return), (910, 5))
        self.assertEqual(RunFolder(self.out).score().mean, 5)
        self.assertEqual(np.argmax(self.q_values("policy.tflite")), 0)

        result = train(lambda: Arm(1), out=self.out, resume=True, steps=1600, eval_steps=0)
        self.assertEqual((result.best_steps, np.argmax(self.q_values())), (None, 1))
        self.assertEqual((self.out / "policy/MODEL_CARD.md").read_text(), "mine")

    def test_a_run_that_diverges_before_its_first_checkpoint_resumes(self):
        with self.assertRaises(DivergenceError):
            train(Arm, QUICK, self.out, steps=400, learning_rate=1e30, eval_steps=10)
        (steps,) = runs.checkpoint_steps(self.out)
        self.assertGreater(steps, QUICK.learning_starts)
        self.assertEqual(train(Arm, out=self.out, resume=True, learning_rate=0.05, eval_steps=500).best_return, 5)

    def test_a_callback_gets_the_policy_and_can_stop_the_run(self):
        weights = []

        def callback(policy, row):
            weights.append(np.concatenate([np.ravel(variable) for variable in policy.variables()]))
            return row.steps >= 60

        result = train(Corridor, PLAIN, self.out, callback=callback, on_report=lambda row: True, eval_steps=1000)
        self.assertEqual((result.steps, result.best_return, runs.checkpoint_steps(self.out)[-1]), (60, 7, 60))
        self.assertNotAllClose(weights[1], weights[2])
        self.assertRegex(result.verdict, "return of 7, which is not clearly better than the 7 .* same return")

    def test_a_short_run_says_that_it_made_no_update_and_stores_only_its_own_steps(self):
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(self.scratch)
        (self.scratch / "elsewhere").mkdir()

        def make():
            os.chdir(self.scratch / "elsewhere")
            return Arm(width=600)

        with self.assertLogs("tfq_policies", "WARNING") as logs:
            train(make, PLAIN, "job", steps=15, replay_capacity=20_000)
        self.assertRegex(logs.output[0], "No update was made.*lower learning_starts from 20")
        self.assertLess(sum(map(len, runs.files(self.scratch / "job/checkpoints").values())), 500_000)
        self.assertEqual(runs.checkpoint_steps(self.scratch / "job"), [15])

    def test_a_signal_during_the_closing_checkpoint_is_answered(self):
        def write(*arguments, write=checkpoints.write):
            signal.raise_signal(signal.SIGTERM)
            write(*arguments)

        with mock.patch.object(checkpoints, "write", write), self.assertRaises(Interrupted):
            train(Corridor, PLAIN, self.out, steps=10)
        self.assertEqual(runs.checkpoint_steps(self.out), [10])

    def test_a_resume_needs_the_same_map_and_preprocessor(self):
        train("FrozenLake-v1", PLAIN, self.out, steps=10)
        other = gymnasium.make("FrozenLake-v1", desc=["SFFF", "HHHF", "FFFF", "GHHH"])
        with self.assertRaisesRegex(ConfigError, "the environment was FrozenLake-v1 .* is now .*GHHH"):
            train(other, out=self.out, resume=True)
        train(gymnasium.make("FrozenLake-v1"), out=self.out, resume=True)
        self.assertEqual(RunFolder(self.out).environment(), "FrozenLake-v1")

        for name, make in {"object": lambda high: Rescale(0, high), "lambda": lambda high: lambda x: x / high}.items():
            again = {"env": Corridor, "out": self.scratch / name, "resume": True, "steps": 10}
            train(config=PLAIN, preprocessor=make(7), **again)
            self.assertRaisesRegex(ConfigError, "another preprocessor", train, preprocessor=make(9), **again)
            self.assertRaisesRegex(ConfigError, "pass the same preprocessor= again", train, **again)
        train(preprocessor=make(7), **again)

    def test_a_resume_keeps_the_settings_that_are_left_out(self):
        folder, file = RunFolder(self.out), self.scratch / "changes.toml"
        folder.begin(None, PLAIN)
        folder.close()
        file.write_text("gamma = 0.5")
        for config in (file, Config(gamma=0.5)):
            chosen = resuming.choose_config(Arm, config, {"steps": 100_000}, folder, resume=True)
            self.assertEqual(chosen, PLAIN.replace(gamma=0.5, steps=100_000))

    def test_a_preset_is_only_for_its_own_task_and_preprocessor(self):
        preset = Config(preprocessor="tfq_policies:Rescale", preprocessor_args={"low": 0, "high": 2}, gamma=0.5)
        self.enterContext(mock.patch.object(Config, "for_task", lambda _: preset))
        chosen = resuming.choose_config("MountainCar-v0", None, {"preprocessor": abs})
        self.assertEqual((chosen.gamma, chosen.preprocessor_args), (0.5, {}))
        self.assertEqual(resuming.choose_config("mine:MountainCar-v0", None, {}), Config())
        own = gymnasium.envs.registration.EnvSpec("MountainCar-v0", Arm)
        self.enterContext(mock.patch.dict(gymnasium.registry, {"MountainCar-v0": own}))
        self.assertEqual(resuming.choose_config("MountainCar-v0", None, {}), Config())

    def test_a_run_starts_from_the_weights_of_another(self):
        train(Arm, QUICK, self.out, steps=300, frame_stack=2, normalize_observations=False)
        settings = {"start_from": self.out, "xla": False, "num_envs": 1, "steps": 100, "learning_starts": 200}
        result = train(Arm, out=self.scratch / "next", **settings)
        self.assertAllClose(load_policy(result.folder / "policy").act([1.0]).q_values, self.q_values(), atol=1e-4)
        self.assertGreater(runs.rows(result.folder)[0]["return"], 4)

        for env, changes, cause in (
            (Corridor, {}, r"the observation was shape \[1\] and is now shape \[2\]"),
            (Arm, {"hidden": [9]}, "weights are not shaped like"),
            (Arm, {"preprocessor": lambda x: x - 5}, "other Q-values"),
        ):
            self.assertRaisesRegex(ConfigError, cause, train, env, out=self.scratch / "none", **settings, **changes)
        self.assertFalse((self.scratch / "none").exists())
