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
from tfq_policies.cli.threads import suits_one_thread
from tfq_policies.errors import ConfigError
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
        self.assertEqual(suits_one_thread(env, Config(**settings)), expected)

    def test_one_thread_is_set_and_leaves_no_flag_behind(self):
        program = (
            "import os, tfq_policies, tensorflow as tf; tfq_policies.use_one_thread(); "
            "print(tf.config.threading.get_intra_op_parallelism_threads(), os.environ.get('XLA_FLAGS'))"
        )
        variables = {name: value for name, value in os.environ.items() if name != "XLA_FLAGS"}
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
