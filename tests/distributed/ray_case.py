"""A short run on a real, private Ray. test_apart.py starts it where loopback is the only network."""

import tfq_policies  # noqa: F401  # isort: skip  Selects Keras 2.
import ipaddress
import os
import signal
import sys
import time
from pathlib import Path

import gymnasium
import psutil
import pytest

from tests.training import runs
from tfq_policies import distributed
from tfq_policies.errors import EnvironmentFault


def main(scratch):
    killed, broken, notices, family, hosts = scratch / "killed", scratch / "broken", [], set(), set()

    def die_once():
        if not killed.exists():
            killed.touch()
            os.kill(os.getpid(), signal.SIGKILL)

    class Fragile(runs.Corridor):
        def step(self, action):
            if broken.exists():
                raise OSError("unplugged")
            return super().step(action)

    gymnasium.register("Fragile-v0", lambda: Fragile({100: die_once}), disable_env_checker=True)
    config = runs.TINY.replace(steps=10**6, num_envs=1, updates_per_round=1, checkpoint_steps=0, report_steps=100)

    def on_report(report):
        family.update(psutil.Process().children(recursive=True))
        hosts.update(each.laddr.ip for each in psutil.net_connections() if each.status == psutil.CONN_LISTEN)
        if notices:
            broken.touch()

    plan = distributed.Plan(actors=1, on_notice=notices.append)
    with pytest.raises(EnvironmentFault, match=r"Actor 0: .*OSError: unplugged") as caught:
        plan.train("Fragile-v0", config, scratch / "run", on_report=on_report)
    assert "in step" in caught.value.__notes__[0]
    assert notices == ["Actor 0 was restarted."]
    assert runs.checkpoint_steps(scratch / "run")[0] >= 100
    assert hosts and all(ipaddress.ip_address(host).is_loopback for host in hosts), hosts
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    deadline = time.monotonic() + 30
    while left := [each for each in family if each.is_running() and each.status() != psutil.STATUS_ZOMBIE]:
        assert time.monotonic() < deadline, left
        time.sleep(0.1)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
