"""What is refused before any server starts."""

import json
import os
import socket
from types import SimpleNamespace
from unittest import mock

from absl.testing import parameterized

from tests.modes import TestCase
from tfq_policies.distributed import Plan, addresses, tf_config
from tfq_policies.errors import ClusterError, ConfigError

LOCAL = ["localhost:1111", "127.0.0.1:2222"]


def cluster(task="worker", index=0, **jobs):
    return json.dumps({"cluster": jobs, "task": {"type": task, "index": index}})


class PlanTest(TestCase):
    def given(self, config="", has_network=True):
        interfaces = {"lo": [(socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")], "down0": [(-1, "00:11")]}
        interfaces |= {"eth7": [(socket.AF_INET, "192.0.2.1")]} if has_network else {}
        entries = {name: [SimpleNamespace(family=f, address=a) for f, a in pairs] for name, pairs in interfaces.items()}
        self.enter_context(mock.patch("psutil.net_if_addrs", return_value=entries))
        self.enter_context(mock.patch.dict(os.environ, TF_CONFIG=config))

    def test_a_cluster_on_loopback_needs_consent_but_one_across_machines_is_it(self):
        self.given(cluster(worker=LOCAL))
        with self.assertRaisesRegex(ConfigError, "TensorFlow's server.*--expose"):
            Plan()
        self.assertFalse(Plan(expose=True).is_follower)
        self.given(cluster(index=1, worker=["a.invalid:1", "b.invalid:1"]))
        self.assertTrue(Plan().is_follower)

    def test_a_chief_comes_before_the_workers(self):
        self.given(cluster(worker=LOCAL[:1], chief=LOCAL[1:]))
        self.assertEqual(tf_config.membership(), (LOCAL[::-1], 1))

    @parameterized.parameters("", "{}", cluster(worker=LOCAL[:1]))
    def test_one_task_is_no_cluster(self, config):
        self.given(config)
        self.assertIsNone(tf_config.membership())

    @parameterized.parameters(
        ("{", "does not describe a cluster"),
        (cluster(worker=LOCAL, ps=["localhost:3"]), "also lists ps"),
        (cluster(index=2, worker=LOCAL), "worker 2, which its cluster does not list"),
        (cluster("chief", chief=LOCAL), "more than one chief"),
        (cluster(worker=LOCAL[:1] * 2), "twice"),
        (cluster(worker=["localhost", "localhost:1"]), "HOST:PORT"),
    )
    def test_bad_input_is_named(self, config, message):
        self.given(config)
        with self.assertRaisesRegex(ConfigError, message):
            Plan(expose=True)

    @parameterized.parameters(
        ("", {"actors": -1}, "0 or more"),
        ("", {"actors": 1.5}, "whole number"),
        ("", {"address": "127.0.0.1:1111"}, "with --actors"),
        ("", {"actors": 1, "address": "127.0.0.1"}, "HOST:PORT"),
        (cluster(worker=LOCAL), {"actors": 1}, "not both"),
    )
    def test_bad_actors_are_named(self, config, arguments, message):
        self.given(config)
        self.assertRaisesRegex(ConfigError, message, Plan, **arguments)

    def test_a_port_in_use_is_refused(self):
        with socket.create_server((addresses.LOOPBACK, 0), reuse_port=True) as other:
            self.assertRaisesRegex(ClusterError, "Cannot listen", addresses.free_port, other.getsockname()[1])
