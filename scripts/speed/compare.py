"""Runs tfq_policies and its peers in turn on identical work, and writes the tables and the plot of docs/speed.md.

    pip install '.[benchmark]'
    python -m scripts.speed.compare [ROW]...

Run it on Linux, on an otherwise idle machine. The peers are installed into an environment of
their own; point pip at a CPU build of PyTorch to save a large download. The first pass tries each peer's thread
settings, and later passes use its best. Rows that are not named keep their stored results.
"""

import argparse
import contextlib
import json
import math
import os
import re
import sys
from pathlib import Path

from scripts.speed.peers import report
from scripts.speed.peers.processes import ROOT, Processes
from scripts.speed.peers.rows import LIBRARIES, OURS, ROWS


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(ROWS)} (default: all)")
    parser.add_argument("--only", nargs="*", choices=LIBRARIES, default=list(LIBRARIES), help="rerun these libraries")
    parser.add_argument("--passes", type=int, default=2, help="turns that each library gets on a row")
    parser.add_argument("--windows", type=int, default=3, help="timed windows a turn")
    parser.add_argument("--window-seconds", type=float, default=0.7)
    parser.add_argument("--peers", type=Path, default=ROOT / "build" / "peers", help="the peers' environment")
    parser.add_argument("--out", type=Path, default=ROOT / "build" / "benchmark", help="for results, tables and log")
    parser.add_argument("--plot", type=Path, default=ROOT / "docs" / "speed.png")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"unknown row {', '.join(unknown)}; the rows are {', '.join(ROWS)}")
    return options


def describe_machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else os.uname().machine}"


def thread_settings(job: str, library: str, runs: list[dict]) -> tuple[str, ...]:
    """Returns a peer's best setting among `runs`, or all of them if none has been tried."""
    if library == OURS:
        # Both are reported for `train`. The command chooses for itself, and LiteRT has its own threads.
        return LIBRARIES[OURS].threads if job == "train" else ("default",)
    best = report.best_runs(runs, library)
    return (best[0]["threads"],) if best else LIBRARIES[library].threads


def take_turn(processes: Processes, name: str, library: str, threads: str, seed: int, options) -> dict:
    row = ROWS[name]
    request = {"row": name, "seed": seed, "windows": options.windows, "window_seconds": options.window_seconds}
    run = processes.measure(library, threads, request)
    settings = row.settings()
    due = settings["updates_per_round"] / settings["steps_per_round"]
    if row.job == "train" and not math.isclose(run["updates_per_step"], due, rel_tol=0.01):
        raise ChildProcessError(f"{library} made {run['updates_per_step']:.3f} updates a step, in place of {due}.")
    return run


def run_row(processes: Processes, name: str, results: dict, options) -> bool:
    """Replaces the chosen libraries' runs of one row, and says whether all of them worked."""
    row, failed = ROWS[name], set()
    libraries = [library for library in (OURS, *row.peers) if library in options.only]
    runs = [run for run in results.get(name, {}).get("runs", []) if run["library"] not in libraries]
    for seed in range(options.passes):
        for library in libraries:
            for threads in () if library in failed else thread_settings(row.job, library, runs):
                try:
                    run = take_turn(processes, name, library, threads, seed, options)
                except ChildProcessError as error:
                    print(f"{name}: {error}", file=sys.stderr)
                    failed.add(library)
                    break
                runs.append({"library": library, "threads": threads, "seed": seed, **run})
                print(f"{name}: {library}, {threads}: {report.figure(row.job, report.speed([run]))}", file=sys.stderr)
    if runs:
        results[name] = {"machine": describe_machine(), "runs": runs}
    return not failed


def main() -> int:
    options = parse_options()
    options.out.mkdir(parents=True, exist_ok=True)
    stored = options.out / "results.json"
    results = json.loads(stored.read_text()) if stored.exists() else {}
    all_worked = True
    with contextlib.closing(Processes(options.peers, options.out / "log.txt")) as processes:
        for name in options.rows or ROWS:
            all_worked &= run_row(processes, name, results, options)
            stored.write_text(json.dumps(results, indent=1))
    if results:
        tables = report.markdown(results)
        (options.out / "tables.md").write_text(tables, encoding="utf-8")
        options.plot.parent.mkdir(parents=True, exist_ok=True)
        report.plot(results, options.plot)
        print(tables)
    return 0 if all_worked else 1


if __name__ == "__main__":
    sys.exit(main())
