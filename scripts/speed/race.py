"""Times whole commands, from their start to a saved policy that reaches a score, beside the peers' (docs/speed.md).

    pip install '.[benchmark]'
    PYTHONPATH=CHECKOUT_OF_PUREJAXQL python -m scripts.speed.race [RACE]...

Run it on Linux, on an otherwise idle machine. Runs that are not asked for keep their stored results.

A peer's clock stops when it has saved its model, after the first of its own evaluations that reaches the score. Ours
stops when the command exits, and counts only if the export then reaches the score on fresh episodes. It starts
with nothing compiled, and is then run again with what it has cached.
"""

import argparse
import contextlib
import json
import math
import os
import shutil
import statistics
import sys
import tempfile
import threading
import time
from pathlib import Path

from scripts.speed.peers import report
from scripts.speed.peers.processes import ROOT, Processes
from scripts.speed.peers.races import FRESH_EPISODES, FRESH_SEED, RACES, SETTINGS
from scripts.speed.peers.rows import AGAIN, LIBRARIES, OURS


def run_ours(processes: Processes, name: str, seed: int) -> dict:
    race, config = RACES[name], SETTINGS / f"{name}.toml"  # Without that file, the task has a preset.

    def command(*words: object) -> str:
        process = processes.start(OURS, "default", ["-m", "tfq_policies", *words])
        output, _ = process.communicate()
        if process.returncode:
            raise processes.failure(OURS)
        return output

    with tempfile.TemporaryDirectory() as folder:
        run, started = Path(folder, "run"), time.perf_counter()
        command("train", race.env, *(("--config", config) if config.exists() else ()), "--seed", seed, "--out", run)
        seconds = time.perf_counter() - started
        steps = json.loads((run / "metrics.jsonl").read_text().splitlines()[-1])["steps"]
        episodes = ("--episodes", FRESH_EPISODES, "--seed", FRESH_SEED)
        fresh = json.loads(command("evaluate", run, "--env", race.scored_on or race.env, *episodes, "--json"))["mean"]
    return {"seconds": seconds, "steps": steps, "fresh": fresh, "reached": fresh >= race.score}


def run_peer(processes: Processes, library: str, name: str, seed: int) -> dict:
    race, module = RACES[name], "race_pqn" if library == "pqn" else "race_sb3"
    process = processes.start(
        library, race.peers[library], ["-m", f"scripts.speed.peers.{module}", library, name, seed]
    )
    run, started = {"seconds": race.limit, "steps": 0, "reached": False}, time.perf_counter()
    stopper = threading.Timer(race.limit, process.kill)
    stopper.start()
    for figures in map(json.loads, process.stdout):
        run |= figures
        if "saved" in figures:
            stopper.cancel()
            run["seconds"] = time.perf_counter() - started
    stopper.cancel()
    if process.wait() > 0:
        raise processes.failure(library)
    return run


def median_time(by_seed: dict[str, dict]) -> str:
    """A run that missed the score is slower than every other, so the median may only have a lower bound."""
    runs = by_seed.values()
    exact = statistics.median(run["seconds"] if run["reached"] else math.inf for run in runs)
    return f"{exact:.1f} s" if exact < math.inf else f"over {statistics.median(run['seconds'] for run in runs):.0f} s"


def describe(run: dict) -> str:
    score = f"{run['fresh']:.1f}" if "fresh" in run else f"stopped, best {run.get('best', math.nan):.1f}"
    return f"{run['seconds']:.0f} s, {run['steps']:,}, {score}"


def markdown(results: dict) -> str:
    lines = [
        [RACES[name].title, LIBRARIES[library].title, median_time(runs), "; ".join(map(describe, runs.values()))]
        for name, libraries in results.items()
        for library, runs in libraries.items()
    ]
    return report.table(["Race", "Library", "Median", "Each seed: time, steps, return on fresh episodes"], lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("races", nargs="*", choices=RACES, metavar="RACE", help=f"any of {', '.join(RACES)}")
    parser.add_argument("--only", nargs="*", choices=LIBRARIES, default=list(LIBRARIES), help="rerun these libraries")
    parser.add_argument("--seeds", type=int, nargs="*", default=[0, 1, 2])
    parser.add_argument("--peers", type=Path, default=ROOT / "build" / "peers", help="the peers' environment")
    parser.add_argument("--out", type=Path, default=ROOT / "build" / "race", help="for results and the log")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    stored = options.out / "results.json"
    results = json.loads(stored.read_text()) if stored.exists() else {}
    os.environ["TFQ_POLICIES_CACHE"] = cache = str(options.out.resolve() / "compiled")
    with contextlib.closing(Processes(options.peers, options.out / "log.txt")) as processes:
        for name in options.races or RACES:
            for seed in options.seeds:
                shutil.rmtree(cache, ignore_errors=True)
                for library in (each for each in (OURS, AGAIN, *RACES[name].peers) if each in options.only):
                    is_ours = library in (OURS, AGAIN)
                    run = run_ours(processes, name, seed) if is_ours else run_peer(processes, library, name, seed)
                    results.setdefault(name, {}).setdefault(library, {})[str(seed)] = run
                    stored.write_text(json.dumps(results, indent=1))
                    print(f"{name}: {library}, seed {seed}: {describe(run)}", file=sys.stderr)
    print(markdown(results))


if __name__ == "__main__":
    main()
