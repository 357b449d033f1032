import os
import subprocess
import sys
from unittest import mock

import tensorflow as tf
from absl.testing import parameterized
from gymnasium import register, spaces

from tests import modes
from tests.environments.fakes import Fixed
from tfq_policies import Config, use_one_thread
from tfq_policies.environments.sources import open_batch
from tfq_policies.errors import ConfigError
from tfq_policies.training import tasks, threads
from tfq_policies.xla import one_thread

register("ThreadsBoard-v0", lambda: Fixed(spaces.Box(0, 1, (6, 7, 2))))


class ThreadsTest(modes.TestCase):
    @parameterized.parameters(
        ("CartPole-v1", {}, True),
        ("xla/Taxi-v4", {}, True),
        ("xla/Taxi-v4", {"hidden": [256, 256]}, False),
        ("xla/CartPole-v1", {"hidden": [256, 256]}, False),
        ("CartPole-v1", {"hidden": [256, 256], "batch_size": 64}, True),
        ("CartPole-v1", {"hidden": [1024, 1024]}, False),
        ("CartPole-v1", {"network": "mine:Network"}, False),
        ("ThreadsBoard-v0", {}, False),
        ("ThreadsBoard-v0", {"wrappers": ["FlattenObservation"]}, True),
        ("ThreadsBoard-v0", {"conv": []}, True),
    )
    def test_only_a_small_dense_network_gets_one_thread(self, env, settings, expected):
        config = Config(**settings)
        spec = open_batch(tasks.training_source(env, config)).observation_spec
        self.assertEqual(threads.suits_one_thread(spec, config, env.startswith("xla/")), expected)

    @parameterized.parameters(({}, False, True), ({"TF_NUM_INTRAOP_THREADS": "2"}, False, False), ({}, True, False))
    def test_the_choice_is_left_to_a_user_who_asked_or_is_at_a_prompt(self, variables, has_prompt, expected):
        self.enter_context(mock.patch.dict(os.environ, variables, clear=True, TFQ_POLICIES_CACHE=""))
        self.enter_context(mock.patch.object(tf.config.threading, "get_intra_op_parallelism_threads", lambda: 0))
        self.enter_context(mock.patch.object(one_thread, "can_be_set", lambda: True))
        self.enter_context(mock.patch.object(threads, "_has_chosen_one", False))
        self.enter_context(mock.patch.dict(vars(sys), {"ps1": ">>> "} if has_prompt else {}))
        with mock.patch.object(one_thread, "use_one_thread") as use:
            threads.start_before_opening("xla/CartPole-v1", Config())
        self.assertEqual(use.called, expected)
        with self.assertLogs(threads.__name__) if expected else self.assertNoLogs(threads.__name__):
            threads.choose(tf.TensorSpec([4]), Config(hidden=[1024, 1024]))

    def test_train_sets_one_thread_and_leaves_no_flag_behind(self):
        program = (
            "import os, tfq_policies, tensorflow as tf; "
            "tfq_policies.train('CartPole-v1', steps=0, eval_steps=0, xla=False); "
            "print(tf.config.threading.get_intra_op_parallelism_threads(), os.environ.get('XLA_FLAGS'))"
        )
        variables = {name: value for name, value in os.environ.items() if not name.startswith(("XLA_", "TF_NUM"))}
        self.assertEqual(
            subprocess.check_output([sys.executable, "-c", program], env=variables).split(), [b"1", b"None"]
        )

    @parameterized.parameters((1, "4", True), (2, "1", False), (0, "1", True), (0, "", False))
    def test_tensorflows_setting_outranks_the_variable(self, setting, variable, expected):
        self.enter_context(mock.patch.dict(os.environ, TF_NUM_INTRAOP_THREADS=variable))
        self.enter_context(mock.patch.object(tf.config.threading, "get_intra_op_parallelism_threads", lambda: setting))
        self.assertEqual(one_thread.is_in_force(), expected)

    def test_it_is_refused_once_tensorflow_has_started(self):
        tf.constant(0).numpy()
        with self.assertRaisesRegex(ConfigError, "before TensorFlow's first operation"):
            use_one_thread()
