import contextlib
import functools
import json
import tempfile
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import tensorflow as tf
from tf_agents.policies import random_tf_policy
from tf_agents.specs import tensor_spec
from typer.testing import CliRunner

import tfq_policies as tfq
from tests import modes
from tfq_policies.cli.main import app
from tfq_policies.data.sources import read_log
from tfq_policies.data.specs import own_specs
from tfq_policies.errors import ConfigError, DataError, SpecError
from tfq_policies.runs.config import Config
from tfq_policies.training.env_task import EnvTask

QUICK = {"steps": 576, "hidden": (32,), "xla": False, "batch_size": 64, "n_step": 2}


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def shop():
    """Returns one-step episodes. The rule mostly waits, though ice pays in the sun, and tea in rain if it is there."""
    rng, rows = np.random.default_rng(0), 2000
    table = pd.DataFrame({"weather": rng.choice(["sun", "rain"], rows), "stock": rng.integers(2, size=rows)})
    action = rng.choice(["wait", "ice", "tea"], rows, p=[0.6, 0.2, 0.2])
    action[(action == "tea") & (table.stock == 0)] = "wait"
    pays = np.where(table.weather == "sun", "ice", "tea")
    profit = np.where(action == "wait", 0, np.where(action == pays, 1, -1))
    return table.assign(action=action, profit=profit, done=True, mask_wait=1, mask_ice=1, mask_tea=table.stock)


@functools.cache
def shop_run():
    folder = tempfile.TemporaryDirectory()
    learning_rate = (0.01, 1e-4, 96)
    return folder, tfq.fit(shop(), out=Path(folder.name, "run"), reward="profit", learning_rate=learning_rate, **QUICK)


class LabelledRunTest(modes.TestCase):
    def test_the_export_takes_and_gives_labels_and_beats_the_rule(self):
        result = shop_run()[1]
        serve = tf.saved_model.load(str(result.folder / "policy")).signatures["serving_default"]
        outputs = serve(
            observation_weather=tf.constant(["sun", "rain", "rain", "snow"]),
            observation_stock=tf.constant([1.0, 1, 0, 1]),
            action_mask=tf.constant([[1, 1, 1], [1, 1, 1], [1, 0, 1], [1, 1, 1]], tf.int8),
        )
        self.assertAllEqual(outputs["action"][:3], [b"ice", b"tea", b"wait"])
        self.assertAllEqual(np.isnan(outputs["q_values"]).all(axis=1), [False, False, False, True])
        self.assertNear(result.best_return, 0.75, 0.05)

    def test_a_loaded_policy_speaks_in_text(self):
        source = shop_run()[1].folder / "policy"
        tfq.export_tflite(source, small := Path(self.get_temp_dir(), "policy.tflite"))
        for policy in map(tfq.load_policy, (source, small)):
            self.assertEqual(policy.labels["actions"], ("ice", "tea", "wait"))
            self.assertEqual(policy.act({"weather": "rain", "stock": 1}, [1, 1, 1]).action, "tea")
            with self.assertRaisesRegex(SpecError, "'snow'"):
                policy.act({"weather": "snow", "stock": 1}, [1, 1, 1])

    def test_the_estimate_command_reads_another_table_by_the_runs_columns_and_labels(self):
        table = shop().query("weather == 'rain'")
        table[table.columns[::-1]].to_csv(path := Path(self.get_temp_dir(), "rain.csv"), index=False)
        printed = invoke("estimate", shop_run()[1].folder, path, "--json")
        self.assertNear(json.loads(printed)["mean"], table.stock.mean(), 0.01)

    def test_a_function_can_be_estimated(self):
        result = tfq.estimate(
            lambda seen, _: np.where(seen["weather"] == "sun", "ice", "wait"), shop(), reward="profit"
        )
        self.assertNear(result.mean, (shop().weather == "sun").mean(), 0.01)

    def test_a_run_resumes_on_its_own_log_only_and_another_starts_from_it(self):
        folder = shop_run()[1].folder
        with self.assertRaisesRegex(ConfigError, "the log was 2,000 steps"):
            tfq.fit(shop()[:1500], out=folder, resume=True)
        self.assertEqual(tfq.fit(shop(), out=folder, resume=True, steps=672).steps, 672)
        warm = tfq.fit(shop(), start_from=folder, reward="profit", **QUICK | {"steps": 0})
        self.assertNear(warm.estimate.mean, 0.75, 0.05)


class FitTest(modes.TestCase):
    def test_two_quantile_heads_learn_a_delayed_reward_and_cloning_does_not(self):
        rng, is_second = np.random.default_rng(0), np.arange(2000) % 2 == 1
        actions = (rng.random((2000, 2)) < 0.3).astype(int)
        score = np.roll(actions.sum(axis=1), 1) * is_second
        log = {"observations": np.stack([is_second, score], 1), "actions": actions, "rewards": score}
        for settings, expected in (({"head": "qr", "learning_rate": (0.01, 1e-4, 96)}, 2), ({"penalty": "clone"}, 0)):
            result = tfq.fit(log | {"terminations": is_second}, **QUICK | settings)
            self.assertNear(result.best_return, expected, 0.05)

    def test_the_command_says_what_it_read_and_writes_a_run_that_plots(self):
        shop().to_csv(path := Path(self.get_temp_dir(), "shop.csv"), sep=";")
        out, quick = path.with_name("shop"), ["--set", "xla=false", "--set", "hidden=[8]", "--steps", "160"]
        printed = invoke("fit", path, "--reward", "profit", "--out", out, *quick)
        self.assertIn("one of 'ice', 'tea', 'wait'", printed)
        self.assertIn("The logged return is", printed)
        self.assertIn("curves.png", invoke("plot", out))

    def test_continuous_actions_are_refused(self):
        with self.assertRaisesRegex(DataError, "discrete actions"):
            tfq.fit({"observations": np.ones((9, 2)), "actions": np.linspace(0, 1, 9), "rewards": np.ones(9)})


class RecordingTest(modes.TestCase):
    def record(self, env_id, name):
        env = tfq.from_gymnasium(gymnasium.make(env_id))
        policy = random_tf_policy.RandomTFPolicy(
            *tf.nest.map_structure(tensor_spec.from_spec, (env.time_step_spec(), env.action_spec()))
        )
        path = Path(self.get_temp_dir(), name)
        return path, tfq.evaluate(policy, env_id, episodes=13, max_episode_steps=20, record=path)

    def test_a_recording_holds_the_episodes_that_were_scored(self):
        for name in ("pole.npz", "pole.csv", "pole.parquet"):
            path, result = self.record("CartPole-v1", name)
            log = read_log(path)
            self.assertAllEqual(log.returns, result.returns)
            self.assertEqual(log.terminations.sum(), 13 - result.cut_short)
            self.assertTrue(log.is_transition[log.is_step].all())

    def test_a_file_of_the_users_own_is_not_replaced(self):
        np.savez(Path(self.get_temp_dir(), "mine.npz"), rewards=[1])
        with self.assertRaisesRegex(DataError, "exists"):
            self.record("CartPole-v1", "mine.npz")

    def test_training_starts_with_the_log_in_its_replay(self):
        path, _ = self.record("FrozenLake-v1", "lake.npz")
        log, config = read_log(path), Config(data=path, num_envs=1, xla=False, eval_steps=0, hidden=(8,))
        self.assertEqual(own_specs(log)[0].maximum, 15)
        with contextlib.ExitStack() as stack:
            task = EnvTask("FrozenLake-v1", config, stack, make_loop=lambda *_: None)
            task.start(is_resumed=False)
        stored = task.learner.updater.replay.gather_all()
        self.assertAllEqual(stored.observation[0], log.observations)
        self.assertAllEqual(stored.discount[0] == 0, log.terminations)
        self.assertAllEqual(stored.is_first()[0], log.is_first)
