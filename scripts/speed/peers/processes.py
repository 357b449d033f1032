"""Starts the processes that are measured: workers, and whole commands."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from scripts.speed.peers import rows
from scripts.speed.peers.rows import LIBRARIES, OURS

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
            self._workers[library, threads] = self._start(
                library, threads, ["-m", "scripts.speed.peers.worker", library]
            )
        worker = self._workers[library, threads]
        print(json.dumps(request), file=worker.stdin, flush=True)
        if not (answer := worker.stdout.readline()):
            del self._workers[library, threads]
            raise self._failure(library)
        return json.loads(answer)

    def solve(self, library: str, threads: str, seed: int) -> dict:
        """Times one command from its start to its exit, and returns that with its steps and best evaluation."""
        with tempfile.TemporaryDirectory() as folder:
            run = Path(folder, "run")
            command = (
                _our_solve_command(seed, run) if library == OURS else ["-m", f"scripts.speed.peers.run_{library}", seed]
            )
            process = self._start(library, threads, command)
            started = time.perf_counter()
            output, _ = process.communicate()
            seconds = time.perf_counter() - started
            if process.returncode:
                raise self._failure(library)
            return {"seconds": seconds, **(_our_outcome(run) if library == OURS else json.loads(output))}

    def close(self) -> None:
        for worker in self._workers.values():
            worker.kill()
            worker.wait()
        self._log.close()

    def _start(self, library: str, threads: str, arguments: list) -> subprocess.Popen:
        python = self._peer_python() if LIBRARIES[library].is_in_peer_environment else sys.executable
        variables = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[3])}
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

    def _failure(self, library: str) -> ChildProcessError:
        return ChildProcessError(f"{LIBRARIES[library].title} failed; see {self._log_path}.")


def _our_solve_command(seed: int, run: Path) -> list:
    settings = {
        "stop_return": rows.SOLVED_RETURN,
        "eval_steps": rows.SOLVE_EVAL_STEPS,
        "eval_episodes": rows.SOLVE_EVAL_EPISODES,
    }
    command = ["-m", "tfq_policies", "train", "CartPole-v1", "--steps", rows.SOLVE_MOST_STEPS, "--seed", seed]
    return [*command, "--out", run, *(word for key, value in settings.items() for word in ("--set", f"{key}={value}"))]


def _our_outcome(run: Path) -> dict:
    metrics = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    evaluations = [line["eval_return"] for line in metrics if line.get("eval_return") is not None]
    return {"steps": metrics[-1]["steps"], "return": max(evaluations)}
