"""Runs the cases that need processes of their own: for logical devices, or for a network with only loopback."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.modes import TestCase
from tfq_policies.distributed import addresses

HERE = Path(__file__).parent


def pytest_on(name):
    return [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", str(HERE / name)]


class ApartTest(TestCase):
    def assert_passes(self, command):
        done = subprocess.run(command, cwd=HERE.parents[1], capture_output=True, text=True, timeout=600)
        self.assertEqual(done.returncode, 0, done.stdout[-5000:] + done.stderr[-2000:])

    def isolated(self, command):
        """The servers listen on every interface, so they start only where loopback is the only one."""
        if not addresses.outward_interfaces():
            return command
        prefix = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
        if subprocess.run(["env", *prefix, "true"], capture_output=True).returncode:
            self.skipTest("This machine gives no network namespace.")
        return [*prefix, *command]

    def test_mirrored_strategy(self):
        self.assert_passes(pytest_on("mirrored_cases.py"))

    def test_multi_worker_strategy(self):
        cluster = {"worker": [f"{addresses.LOOPBACK}:{addresses.free_port()}" for _ in range(2)]}
        configs = [json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}}) for index in (0, 1)]
        worker = 'TF_CONFIG="${}" timeout -s KILL 300 "$0" -m tests.distributed.multi_worker_case'
        both = f"{worker.format(1)} & {worker.format(2)}; second=$?; wait $! && exit $second"
        self.assert_passes(self.isolated(["sh", "-c", both, sys.executable, *configs]))

    def test_actors_on_ray(self):
        # Ray keeps its token in the home folder, and its logs beside sockets, whose paths must be short.
        scratch = self.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))
        command = [sys.executable, "-m", "tests.distributed.ray_case", scratch]
        self.assert_passes(self.isolated(["env", f"HOME={scratch}", f"RAY_TMPDIR={scratch}", *command]))

    def test_one_process_imports_none_of_this(self):
        program = (
            "import sys; from tfq_policies.cli.main import app\n"
            "app(sys.argv[1:], standalone_mode=False)\n"
            "assert not [name for name in sys.modules if name.startswith('tfq_policies.distributed')]"
        )
        settings = ("--steps=0", "--set=xla=false", "--set=eval_steps=0", "--set=hidden=[]", "--set=n_step=1")
        out = os.path.join(self.enter_context(tempfile.TemporaryDirectory()), "run")
        self.assert_passes([sys.executable, "-c", program, "train", "CartPole-v1", *settings, "--out", out])
