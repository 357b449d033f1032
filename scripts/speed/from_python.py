"""Times a whole script that calls `train`, beside the command that does the same."""

import statistics
import subprocess
import sys
import tempfile
import time

from scripts.speed.peers.rows import ROWS

ENV, STEPS, TURNS = "CartPole-v1", 20_000, 3


def seconds(*arguments: object) -> float:
    """Runs Python on `arguments`, followed by a new folder for the run."""
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        subprocess.run([sys.executable, *map(str, arguments), folder], check=True, capture_output=True)
        return time.perf_counter() - started


def main() -> None:
    config = str(ROWS["small"].workload_path)
    script = ("-c", f"import sys, tfq_policies; tfq_policies.train({ENV!r}, {config!r}, sys.argv[1], steps={STEPS})")
    command = ("-m", "tfq_policies", "train", ENV, "--config", config, "--steps", STEPS, "--out")
    turns = [(seconds(*script), seconds(*command)) for _ in range(TURNS)]
    by_script, by_command = map(statistics.median, zip(*turns, strict=True))
    print(f"The script takes {by_script:.1f} s and the command {by_command:.1f} s: {by_command / by_script:.2f}.")


if __name__ == "__main__":
    main()
