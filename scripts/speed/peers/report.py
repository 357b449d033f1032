"""Turns the raw results into Markdown tables and a plot."""

import statistics
from collections import defaultdict
from pathlib import Path

from matplotlib.figure import Figure

from scripts.speed.peers.rows import LIBRARIES, OURS, ROWS, THREADS


def speed(runs: list[dict]) -> float:
    """Returns the median steps or actions a second."""
    return statistics.median(rate for run in runs for rate in run["rates"])


def runs_by_threads(runs: list[dict], library: str) -> list[list[dict]]:
    """Returns a library's runs at each thread setting, the best first."""
    by_threads = defaultdict(list)
    for run in runs:
        if run["library"] == library:
            by_threads[run["threads"]].append(run)
    return sorted(by_threads.values(), key=speed, reverse=True)


def best_runs(runs: list[dict], library: str) -> list[dict]:
    return next(iter(runs_by_threads(runs, library)), [])


def _measured(results: dict) -> dict[str, dict[str, list[dict]]]:
    """Returns the best runs of each library, for each row that has been run."""
    return {
        name: {library: runs for library in (OURS, *row.peers) if (runs := best_runs(results[name]["runs"], library))}
        for name, row in ROWS.items()
        if name in results
    }


def figure(job: str, rate: float) -> str:
    if job == "train":
        return f"{float(f'{rate:.3g}'):,.0f} steps/s"
    return f"{1e6 / rate:.1f} µs"


def table(header: list[str], lines: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *lines])


def _details(job: str, runs: list[dict]) -> list[str]:
    rates = [rate for run in runs for rate in run["rates"]]
    imports, compiles = (statistics.median(run[key] for run in runs) for key in ("import_seconds", "compile_seconds"))
    low, high = sorted((min(rates), max(rates)), reverse=job == "predict")
    spread = f"{figure(job, low).split()[0]} to {figure(job, high)}"
    return [spread, f"{imports:.1f} s", f"{compiles:.1f} s" if job == "train" else ""]


def markdown(results: dict) -> str:
    """Returns the headline table, the table of every library, and what they were measured on."""
    headline, details, versions = [], [], {}
    for name, libraries in _measured(results).items():
        row = ROWS[name]
        speeds = {library: speed(runs) for library, runs in libraries.items()}
        best = max(set(speeds) - {OURS}, key=speeds.get, default=None)
        if best and OURS in speeds:
            peer = f"{LIBRARIES[best].title}: {figure(row.job, speeds[best])}"
            headline.append([row.title, figure(row.job, speeds[OURS]), peer, f"{speeds[OURS] / speeds[best]:.1f}x"])
        peers = [runs for library, runs in libraries.items() if library != OURS]
        for runs in [*runs_by_threads(results[name]["runs"], OURS), *peers]:
            title = f"{LIBRARIES[runs[0]['library']].title}, {THREADS[runs[0]['threads']]}"
            details.append([row.title, title, figure(row.job, speed(runs)), *_details(row.job, runs)])
            versions.update(runs[0].get("versions", {}))
    machines = " and ".join(sorted({result["machine"] for result in results.values()}))
    return "\n\n".join(
        [
            table(["Work", "tfq_policies", "Fastest peer", "Ratio"], headline),
            table(["Work", "Library", "Median", "Range", "Import", "Build and compile"], details),
            f"Measured on {machines}, with {', '.join(' '.join(pair) for pair in sorted(versions.items()))}.\n",
        ]
    )


def plot(results: dict, path: Path) -> None:
    """Draws each library's speed on each row, as a multiple of the fastest peer's."""
    measured = _measured(results)
    picture = Figure(figsize=(8, 0.6 + 0.34 * sum(len(found) + 1 for found in measured.values())), layout="constrained")
    heights = [len(libraries) for libraries in measured.values()]
    axes = picture.subplots(len(measured), squeeze=False, sharex=True, height_ratios=heights)[:, 0]
    for axis, (name, libraries) in zip(axes, measured.items(), strict=True):
        speeds = {library: speed(runs) for library, runs in libraries.items()}
        unit = max((rate for library, rate in speeds.items() if library != OURS), default=max(speeds.values()))
        bars = axis.barh(
            [LIBRARIES[library].title for library in speeds],
            [rate / unit for rate in speeds.values()],
            color=["tab:orange" if library == OURS else "darkgray" for library in speeds],
        )
        axis.bar_label(bars, [figure(ROWS[name].job, rate) for rate in speeds.values()], padding=3)
        axis.set_title(ROWS[name].title, loc="left", fontsize="medium", fontweight="bold")
        axis.invert_yaxis()
        axis.margins(x=0.2)
        axis.spines[["top", "right"]].set_visible(False)
    axes[-1].set_xlabel("Speed, as a multiple of the fastest peer's")
    picture.savefig(path, dpi=110)
