"""Trains one run for each of several seeds, in a process for each core."""

import os
import re
import shlex
import subprocess
import sys
import time
from collections.abc import Sequence
from concurrent import futures
from pathlib import Path

from rich.console import Console

from tfq_policies.cli.progress import comparison
from tfq_policies.errors import ConfigError
from tfq_policies.runs import resuming, settings
from tfq_policies.runs.run_folder import SEED_PREFIX, RunFolder
from tfq_policies.training.interruption import Interrupted, Interruption

_MOST_SEEDS = 1_000


def parse(text: str) -> list[int]:
    """Reads seeds and ranges of them, such as `0-4` or `1,5,10-12`."""
    parts = [re.fullmatch(r"(\d{1,10})(?:-(\d{1,10}))?", part.strip()) for part in text.split(",")]
    ranges = [range(int(part[1]), int(part[2] or part[1]) + 1) if part else range(0) for part in parts]
    if not all(ranges) or sum(map(len, ranges)) > _MOST_SEEDS:
        raise ConfigError(f"--seeds must name up to {_MOST_SEEDS:,} seeds, such as 0-4 or 1,5,9, but is {text!r}.")
    return sorted({seed for each in ranges for seed in each})


def train(
    env: str,
    config: Path | None,
    assignments: Sequence[str],
    seeds: Sequence[int],
    parent: RunFolder,
    resume: bool,
    console: Console,
) -> int:
    """Runs the `train` command for each seed, and returns the exit status. A run that fails stops no other."""
    if parent.holds_run():
        raise ConfigError(f"{parent.path} holds a single run. Choose a new folder for --seeds.")
    folders = {seed: RunFolder(parent.path / f"{SEED_PREFIX}{seed}") for seed in seeds}
    overrides = dict(map(settings.parse_assignment, assignments))
    for seed, folder in folders.items():
        resuming.choose_config(env, config, overrides | {"seed": seed}, folder, resume)
    options = [f"--set={assignment}" for assignment in assignments]
    options += [f"--config={config}"] * bool(config) + ["--resume"] * resume
    variables = {"TF_NUM_INTRAOP_THREADS": "1", **os.environ, "PYTHONUNBUFFERED": "1"}
    processes: list[subprocess.Popen[str]] = []

    def run(seed: int) -> int:
        flags = [*options, f"--seed={seed}", f"--out={folders[seed].path}"]
        with subprocess.Popen(
            [sys.executable, "-m", "tfq_policies", "train", *flags, "--", env],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            env=variables,
        ) as process:
            processes.append(process)
            for line in process.stdout or ():
                console.print(f"[seed {seed}] {line.rstrip()}")
        return process.returncode

    with Interruption() as interruption, futures.ThreadPoolExecutor(os.process_cpu_count()) as pool:
        outcomes = {seed: pool.submit(run, seed) for seed in seeds}
        try:
            while futures.wait(outcomes.values(), timeout=0.1).not_done:
                interruption.check()
            interruption.check()
        except Interrupted as stop:
            pool.shutdown(wait=False, cancel_futures=True)
            time.sleep(0.1)  # A process that is being started must be on the list.
            for process in processes:
                process.send_signal(stop.number)
            pool.shutdown()
            console.print(f"{stop} To go on, repeat the command with --resume --out {shlex.quote(str(parent.path))}")
            return 128 + stop.number
    if failed := [str(seed) for seed, outcome in outcomes.items() if outcome.result()]:
        console.print(f"These seeds failed: {', '.join(failed)}.")
        return 1
    if scores := [score.mean for folder in folders.values() if (score := folder.score())]:
        console.print(comparison(scores))
    console.print(f"The runs are in {parent.path}")
    return 0
