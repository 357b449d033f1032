"""Fits logs of tasks whose optimum is known, and prints the rows of the tables in docs/logs.md.

Each score is exact, with 0 for random legal actions and 1 for the optimum. Times are CPU seconds after imports.
"""

import argparse
import itertools
import json
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

import tfq_policies as tfq
from scripts.logs.tasks import NOISE, TASKS
from tfq_policies.data.fqe import FittedQ
from tfq_policies.data.sources import read_log


def ours(task, arrays, scratch):
    started = time.process_time()
    result = tfq.fit(arrays, out=scratch / "run")
    seconds = time.process_time() - started
    served = tfq.load_policy(result.folder / "policy")
    policy = task.policy_of(lambda observations, masks: served.act(observations, masks).action)
    row = {"fit": task.score(task.value(policy)), "estimate": task.score(result.estimate.mean)}
    return row | {"covered": result.estimate.is_covered, "steps": result.best_steps, "seconds": seconds}


def estimates(task, arrays):
    """Returns the true score, estimate, interval and coverage of the optimum, the rule and random actions."""
    critic, draws = FittedQ(read_log(arrays)), np.random.default_rng(1).random((len(arrays["states"]), 1))
    row = {}
    for name, policy in (("optimum", task.optimal), ("rule", task.logged_policy("narrow")), ("random", task.random)):
        result = critic.estimate((policy[arrays["states"]].cumsum(axis=1) > draws).argmax(axis=1))
        row[name] = [round(task.score(each), 3) for each in (task.value(policy), result.mean, result.low, result.high)]
        row[name].append(result.is_covered)
    return row


def d3rlpy(task, arrays, scratch, python, updates):
    """It has no masks, so it is scored with the best legal action by its Q-values."""
    np.savez(scratch / "log.npz", **arrays)
    row = {}

    def act(observations, masks):
        np.save(scratch / "asked.npy", observations)
        files = [scratch / name for name in ("log.npz", "asked.npy", "answer.npz")]
        script = Path(__file__).with_name("run_d3rlpy.py")
        subprocess.run([python, script, *files, str(updates)], check=True, stdout=subprocess.DEVNULL)
        with np.load(files[-1]) as answer:
            row["seconds"] = float(answer["seconds"])
            return np.where(masks, answer["q_values"], -np.inf).argmax(axis=1)

    return {"d3rlpy": task.score(task.value(task.policy_of(act)))} | row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--qualities", nargs="+", choices=NOISE, default=list(NOISE))
    parser.add_argument("--seed", type=int, default=1, help="The seed of the logs. Tuning used 0.")
    parser.add_argument("--estimates", action="store_true", help="Estimate three known policies, and fit nothing.")
    parser.add_argument("--d3rlpy", metavar="PYTHON", help="Run d3rlpy instead, on an interpreter that has it.")
    parser.add_argument("--updates", type=int, default=10_000, help="How many updates d3rlpy makes.")
    options = parser.parse_args()
    tfq.use_one_thread()
    for quality, name in itertools.product(options.qualities, options.tasks):
        task = TASKS[name]()
        arrays = task.log(quality, seed=options.seed)
        row = {"task": name, "log": quality, "logged": task.score(task.value(task.logged_policy(quality)))}
        with tempfile.TemporaryDirectory() as scratch:
            if options.d3rlpy:
                row |= d3rlpy(task, arrays, Path(scratch), options.d3rlpy, options.updates)
            else:
                row |= estimates(task, arrays) if options.estimates else ours(task, arrays, Path(scratch))
        print(json.dumps({key: round(x, 3) if isinstance(x, float) else x for key, x in row.items()}), flush=True)


if __name__ == "__main__":
    main()
