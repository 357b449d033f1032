"""Times a whole script that calls `train`, beside the command that does the same."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from scripts.speed.peers.rows import ROWS

ENV, STEPS, TURNS = "CartPole-v1", 20_000, 5


def timed(*arguments: object) -> tuple[float, float]:
    """Runs Python on `arguments`, followed by a new folder for the run. Returns its seconds, and the run's own."""
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        subprocess.run([sys.executable, *map(str, arguments), folder], check=True, capture_output=True)
        whole = time.perf_counter() - started
        return whole, json.loads(Path(folder, "metrics.jsonl").read_text().splitlines()[-1])["seconds"]


def main() -> None:
    os.environ["TFQ_POLICIES_CACHE"] = ""
    config = str(ROWS["small"].workload_path)
    script = ("-c", f"import sys, tfq_policies; tfq_policies.train({ENV!r}, {config!r}, sys.argv[1], steps={STEPS})")
    command = ("-m", "tfq_policies", "train", ENV, "--config", config, "--steps", STEPS, "--out")
    turns = [(timed(*script), timed(*command)) for _ in range(TURNS)]
    for part, (by_script, by_command) in zip(("In all", "In training"), np.median(turns, 0).T, strict=True):
        print(f"{part}: script {by_script:.1f} s, command {by_command:.1f} s, ratio {by_command / by_script:.2f}")


if __name__ == "__main__":
    main()
