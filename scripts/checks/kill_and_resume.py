"""Kills a training run with SIGKILL at random moments, resumes it each time, and compares it with an unbroken run.

    python -m scripts.checks.kill_and_resume [--kills 50] [--seed 0]

Each attempt is a new process that calls `train(resume=True)`. To save time, it is forked from one that has imported the
libraries and done nothing else. A fifth of the kills fall during start-up, when the folder is restored and rewritten.
The rest fall a random time after a random number of new rows of metrics. Checkpoints are frequent, so that some kills
land in a write.
"""

import argparse
import collections
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import time
from multiprocessing.connection import Connection
from pathlib import Path

import tfq_policies as tfq
from tfq_policies.cli import startup
from tfq_policies.runs import metrics, notes

ENV = "xla/CartPole-v1"
CONFIG = tfq.Config(
    hidden=(16,),
    prioritized=True,
    learning_starts=200,
    learning_rate=(1e-3, 1e-4, 50_000),
    replay_capacity=5_000,
    eval_steps=5_000,
    eval_episodes=2,
    checkpoint_steps=500,
    report_steps=250,
)
ENDLESS = 10**9
START_UP_SHARE = 0.2
MOST_ROWS, LONGEST_DELAY_SECONDS = 6, 0.4
PATIENCE_SECONDS = 300


def attempt(run: Path, steps: int, reports: Connection) -> None:
    tfq.train(ENV, CONFIG, run, resume=True, steps=steps, on_report=lambda report: reports.send(report.steps))


def require(condition: object, failure: str) -> None:
    if not condition:
        sys.exit(f"FAILED: {failure}")


def newest_step(run: Path) -> int:
    return max((int(path.name) for path in notes.checkpoints_in(run / "checkpoints")), default=0)


def kill_once(run: Path, rows: int, delay: float) -> float | None:
    """Resumes the run, and kills it `delay` seconds after so many rows. Returns the seconds that the first took."""
    context, resumed_at = multiprocessing.get_context("forkserver"), newest_step(run)
    reports, sender = context.Pipe(duplex=False)
    process = context.Process(target=attempt, args=(run, ENDLESS, sender))
    process.start()
    started, start_up = time.monotonic(), None
    sender.close()
    try:
        for row in range(1, rows + 1):
            require(reports.poll(PATIENCE_SECONDS), "a resumed run hangs")
            start_up = start_up or time.monotonic() - started
            require(reports.recv() == resumed_at + row * CONFIG.report_steps, "a run did not go on from its checkpoint")
        time.sleep(delay)
    except EOFError:
        require(False, "a run did not resume")
    finally:
        process.kill()
        process.join()
    require(process.exitcode == -signal.SIGKILL, f"a run ended by itself, with status {process.exitcode}")
    return start_up


def outcome(run: Path) -> dict[str, object]:
    """Returns what must not depend on the kills."""
    import msgspec
    import tensorflow as tf

    def variables(prefix: Path) -> dict[str, bytes]:
        reader = tf.train.load_checkpoint(str(prefix))
        names = [name for name in reader.get_variable_to_shape_map() if name.endswith("VARIABLE_VALUE")]
        require(names, f"{prefix} holds no variables")
        return {name: reader.get_tensor(name).tobytes() for name in names}

    rows = metrics.read_metrics(run / "metrics.jsonl")
    return {
        "checkpoint variables": variables(notes.checkpoints_in(run / "checkpoints")[-1] / "variables"),
        "exported variables": variables(run / "policy/variables/variables"),
        "rows of metrics": [msgspec.structs.replace(row, seconds=0, steps_per_second=None) for row in rows],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0, help="of the moments")
    options = parser.parse_args()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    multiprocessing.set_forkserver_preload(["tfq_policies.training.job"])
    startup.load_libraries()
    from tfq_policies.export.loading import load_policy

    moments, places = random.Random(options.seed), collections.Counter[str]()
    with tempfile.TemporaryDirectory() as scratch:
        killed, unbroken = Path(scratch, "killed"), Path(scratch, "unbroken")
        start_up, has_exported = None, False
        for number in range(1, options.kills + 1):
            leftovers = set(killed.rglob("*.partial"))
            is_early = start_up is not None and moments.random() < START_UP_SHARE
            delay = moments.uniform(0, start_up if is_early else LONGEST_DELAY_SECONDS)
            start_up = kill_once(killed, 0 if is_early else moments.randint(1, MOST_ROWS), delay) or start_up
            place = "start-up" if is_early else "training or evaluation"
            for leftover in set(killed.rglob("*.partial")) - leftovers:
                place = "writing " + ("a checkpoint" if leftover.parent != killed else leftover.name[1:-41])
            places[place] += 1
            if has_exported := has_exported or (killed / "policy").exists():
                load_policy(killed / "policy")
            print(f"Kill {number}: in {place}; the newest checkpoint is at {newest_step(killed):,}", flush=True)

        steps = newest_step(killed) + CONFIG.eval_steps
        tfq.train(ENV, CONFIG, killed, resume=True, steps=steps)
        tfq.train(ENV, CONFIG, unbroken, steps=steps)
        expected = outcome(unbroken)
        for name, found in outcome(killed).items():
            require(found == expected[name], f"the {name} differ from the unbroken run's")
            print(f"{len(found)} {name}: identical to the unbroken run's")
        require(not list(killed.rglob("*.partial")), "a killed writer's files are left")
    print(f"Survived {options.kills} kills in {steps:,} steps: {dict(places)}")


if __name__ == "__main__":
    main()
