"""What is refused before any server starts."""

import json
import os
import socket
from types import SimpleNamespace
from unittest import mock

from absl.testing import parameterized

from tests.modes import TestCase
from tfq_policies.cli import roles
from tfq_policies.distributed import Plan, addresses, tf_config
from tfq_policies.errors import ClusterError, ConfigError

LOCAL = ["localhost:1111", "127.0.0.1:2222"]


def cluster(task="worker", index=0, **jobs):
    return json.dumps({"cluster": jobs, "task": {"type": task, "index": index}})


class PlanTest(TestCase):
    def given(self, config="", has_network=True, has_reverb=True):
        interfaces = {"lo": [(socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")], "down0": [(-1, "00:11")]}
        interfaces |= {"eth7": [(socket.AF_INET, "192.0.2.1")]} if has_network else {}
        entries = {name: [SimpleNamespace(family=f, address=a) for f, a in pairs] for name, pairs in interfaces.items()}
        self.enter_context(mock.patch("psutil.net_if_addrs", return_value=entries))
        self.enter_context(mock.patch.dict(os.environ, TF_CONFIG=config))
        finder = self.enter_context(mock.patch("tfq_policies.distributed.plan.importlib")).util.find_spec
        finder.return_value = object() if has_reverb else None

    def test_reverb_needs_consent_only_where_others_could_reach_it(self):
        self.given()
        self.enter_context(mock.patch.object(roles, "_prepare", side_effect=AssertionError("It went on.")))
        for start in (lambda: Plan(actors=2), lambda: roles.serve("Taxi-v4")):
            with self.assertRaisesRegex(ConfigError, "no authentication.* on eth7 could.*--expose"):
                start()
        Plan(actors=2, expose=True)
        Plan(server="localhost:1111")
        self.given(has_network=False)
        Plan(actors=2)

    def test_a_cluster_on_loopback_needs_consent_but_one_across_machines_is_it(self):
        self.given(cluster(worker=LOCAL))
        with self.assertRaisesRegex(ConfigError, "TensorFlow's server.*--expose"):
            Plan()
        self.assertFalse(Plan(expose=True).is_follower)
        self.given(cluster(index=1, worker=["a.invalid:1", "b.invalid:1"]))
        self.assertTrue(Plan().is_follower)

    def test_without_reverb_the_error_names_the_extra(self):
        self.given(has_reverb=False)
        starts = (lambda: Plan(actors=1), lambda: Plan(server=LOCAL[0]), lambda: roles.serve("Taxi-v4"))
        for start in (*starts, lambda: roles.act("Taxi-v4", LOCAL[0])):
            with self.assertRaisesRegex(ConfigError, r"pip install 'tfq-policies\[reverb\]'"):
                start()

    def test_a_chief_comes_before_the_workers(self):
        self.given(cluster(worker=LOCAL[:1], chief=LOCAL[1:]))
        self.assertEqual(tf_config.membership(), (LOCAL[::-1], 1))

    @parameterized.parameters("", "{}", cluster(worker=LOCAL[:1]))
    def test_one_task_is_no_cluster(self, config):
        self.given(config)
        self.assertIsNone(tf_config.membership())

    @parameterized.parameters(
        ("{", {}, "does not describe a cluster"),
        (cluster(worker=LOCAL, ps=["localhost:3"]), {}, "also lists ps"),
        (cluster(index=2, worker=LOCAL), {}, "worker 2, which its cluster does not list"),
        (cluster("chief", chief=LOCAL), {}, "more than one chief"),
        (cluster(worker=LOCAL[:1] * 2), {}, "twice"),
        (cluster(worker=["localhost", "localhost:1"]), {}, "HOST:PORT"),
        (cluster(worker=LOCAL), {"actors": 2}, "only one of"),
        ("", {"actors": 2, "server": LOCAL[0]}, "only one of"),
        ("", {"server": "localhost:99999"}, "HOST:PORT"),
        ("", {"actors": -1}, "0 or more"),
    )
    def test_bad_input_is_named(self, config, arguments, message):
        self.given(config)
        with self.assertRaisesRegex(ConfigError, message):
            Plan(**arguments, expose=True)

    def test_a_port_in_use_is_refused(self):
        with socket.create_server((addresses.LOOPBACK, 0), reuse_port=True) as other:
            self.assertRaisesRegex(ClusterError, "Cannot listen", addresses.free_port, other.getsockname()[1])
