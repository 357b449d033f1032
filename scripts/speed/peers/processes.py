"""Starts the processes that are measured: workers, and whole commands."""

import json
import os
import subprocess
import sys
from pathlib import Path

from scripts.speed.peers.rows import LIBRARIES

ROOT = Path(__file__).resolve().parents[3]
PEER_REQUIREMENTS = Path(__file__).with_name("peers.txt")
_ONE_THREAD = dict.fromkeys(
    ["OMP_NUM_THREADS", "MKL_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"], "1"
)


class Processes:
    """Workers stay alive, and idle, between rows: libraries then take turns without being imported again."""

    def __init__(self, peer_environment: Path, log_path: Path) -> None:
        self._peer_environment = peer_environment
        self._log_path = log_path
        self._log = log_path.open("w")
        self._workers: dict[tuple[str, str], subprocess.Popen] = {}

    def measure(self, library: str, threads: str, request: dict) -> dict:
        """Returns a worker's answer to one request."""
        if (library, threads) not in self._workers:
            self._workers[library, threads] = self.start(
                library, threads, ["-m", "scripts.speed.peers.worker", library]
            )
        worker = self._workers[library, threads]
        print(json.dumps(request), file=worker.stdin, flush=True)
        if not (answer := worker.stdout.readline()):
            del self._workers[library, threads]
            raise self.failure(library)
        return json.loads(answer)

    def close(self) -> None:
        for worker in self._workers.values():
            worker.kill()
            worker.wait()
        self._log.close()

    def start(self, library: str, threads: str, arguments: list) -> subprocess.Popen:
        python = self._peer_python() if LIBRARIES[library].is_in_peer_environment else sys.executable
        path = filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])
        variables = {**os.environ, "PYTHONPATH": os.pathsep.join(path)}
        variables.pop("PYTHONDONTWRITEBYTECODE", None)  # Or a library might be compiled from source at each start.
        if threads != "default":
            variables.update(_ONE_THREAD)
        pin = ["taskset", "--cpu-list", str(max(os.sched_getaffinity(0)))] if threads == "pinned" else []
        command = [*pin, python, *map(str, arguments)]
        return subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log, env=variables, text=True
        )

    def _peer_python(self) -> Path:
        """Installs the peers, unless they are there already."""
        python, installed = self._peer_environment / "bin" / "python", self._peer_environment / "peers.txt"
        if not installed.exists() or installed.read_text() != PEER_REQUIREMENTS.read_text():
            print(f"Installing the peers into {self._peer_environment} ...", file=sys.stderr)
            subprocess.run([sys.executable, "-m", "venv", self._peer_environment], check=True)
            subprocess.run([python, "-m", "pip", "install", "--quiet", "-r", PEER_REQUIREMENTS], check=True)
            installed.write_text(PEER_REQUIREMENTS.read_text())
        return python

    def failure(self, library: str) -> ChildProcessError:
        return ChildProcessError(f"{LIBRARIES[library].title} failed; see {self._log_path}.")
