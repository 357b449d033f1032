"""Starts and watches the processes of a distributed run, where they can reach nothing but each other."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil

from tfq_policies.distributed import addresses


def isolate() -> None:
    """Runs this script again in a network namespace that has only loopback, unless it already is in one."""
    if addresses.outward_interfaces():
        os.execvp("unshare", ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *sys.orig_argv])


def require(holds: object, claim: str) -> None:
    print(f"{'ok' if holds else 'FAILED'}: {claim}", flush=True)
    if not holds:
        sys.exit(1)


def is_alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


class Command(subprocess.Popen):
    """One command, whose output goes to a file."""

    def __init__(self, log: Path, arguments: tuple[object, ...], environment: dict[str, str]) -> None:
        self.log = log
        with log.open("w") as output:
            super().__init__([*map(str, arguments)], stdout=output, stderr=output, env=os.environ | environment)

    def family(self) -> list[psutil.Process]:
        """Returns the processes that it has started, and theirs."""
        return psutil.Process(self.pid).children(recursive=True)

    def actors(self) -> list[psutil.Process]:
        return [each for each in self.family() if is_alive(each) and each.name().startswith("ray::_Process")]

    def line_with(self, text: str) -> str:
        """Returns the first line of output that holds `text`, or an empty string."""
        return next((line for line in self.log.read_text().splitlines() if text in line), "")


class Stage:
    """A scratch folder with a `run` in it, and a deadline for everything that is started."""

    def __init__(self, folder: Path, seconds: float) -> None:
        self.folder, self.run, self.commands = folder, folder / "run", []
        self._deadline = time.monotonic() + seconds
        # Ray keeps its token in the home folder. Without this file there, it asks the clouds' metadata services.
        (folder / "ray_bootstrap_config.yaml").write_text("{}")
        self._environment = {"HOME": str(folder), "RAY_TMPDIR": str(folder), "RAY_USAGE_STATS_ENABLED": "0"}

    def launch(self, *arguments: object, **environment: str) -> Command:
        log = self.folder / f"{len(self.commands)}.log"
        self.commands.append(Command(log, arguments, self._environment | environment))
        return self.commands[-1]

    def start(self, *arguments: object, **environment: str) -> Command:
        """Starts a `tfq-policies` command."""
        return self.launch(sys.executable, "-u", "-m", "tfq_policies", *arguments, **environment)

    def start_workers(self, count: int, *arguments: object) -> list[Command]:
        cluster = {"worker": [f"{addresses.LOOPBACK}:{addresses.free_port()}" for _ in range(count)]}
        configs = [json.dumps({"cluster": cluster, "task": {"type": "worker", "index": i}}) for i in range(count)]
        return [self.start("train", *arguments, "--out", self.run, TF_CONFIG=config) for config in configs]

    def until(self, condition: Callable[[], object], *needed: Command) -> None:
        """Waits for `condition`. It gives up at the deadline, or when a `needed` command has ended."""
        while not condition():
            if time.monotonic() > self._deadline:
                sys.exit("FAILED: out of time")
            if any(command.poll() is not None for command in needed) and not condition():
                sys.exit("FAILED: a process ended early")
            time.sleep(0.05)

    def finish(self, *commands: Command) -> list[int]:
        """Returns the exit status of each command."""
        self.until(lambda: all(command.poll() is not None for command in commands))
        return [command.returncode for command in commands]

    def metrics(self) -> list[dict]:
        path = self.run / "metrics.jsonl"
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []

    def steps(self) -> int:
        return max((row["steps"] for row in self.metrics()), default=0)

    def checkpoint(self) -> int:
        return max((int(path.name) for path in self.run.glob("checkpoints/[0-9]*")), default=0)

    def evaluate(self, episodes: int = 100) -> dict:
        """Plays episodes that training has not seen, with the run's export."""
        command = self.start(
            "evaluate", self.run, "--set=wrappers=[]", "--json", "--seed", 12_345, "--episodes", episodes
        )
        self.finish(command)
        return json.loads(command.line_with('"mean"'))


@contextlib.contextmanager
def stage(seconds: float) -> Iterator[Stage]:
    """Ends every process afterwards, and shows their last lines after a failure."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        made = Stage(Path(folder), seconds)
        try:
            yield made
        except BaseException:
            for command in made.commands:
                print("\n$", *command.args, "\n" + command.log.read_text()[-2000:])
            raise
        finally:
            for command in made.commands:
                command.kill()
                command.wait()
