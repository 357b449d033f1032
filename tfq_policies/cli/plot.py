"""Draws the learning curves and diagnostics of one run or several, on one page."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from tfq_policies.errors import ConfigError, RunFolderError
from tfq_policies.runs import statistics
from tfq_policies.runs.metrics import flattened, read_metrics
from tfq_policies.runs.run_folder import RunFolder
from tfq_policies.system import atomic

# A panel's title, and the keys that it shows. The second is dashed.
_PANELS = {
    "Training return": ("return",),
    "Evaluation return": ("eval_return",),
    "Q-value, and discounted return (dashed)": ("q_value", "discounted_return"),
    "Episode length": ("episode_length",),
    "TD error": ("td_error",),
    "Gradient norm": ("gradient_norm",),
    "Epsilon": ("epsilon",),
    "Temperature": ("temperature",),
    "Learning rate": ("learning_rate",),
}
_SHARES, _EXTRA_GROUPS = "action_shares/", ("info/", "figures/", "eval_figures/")
_MOST_EXTRA_PANELS, _MOST_NAMED_ACTIONS, _MOST_POINTS, _COLUMNS = 11, 10, 200, 3
# Runs that differ in these alone are seeds of one experiment.
_INCIDENTAL = ("seed", "steps", "stop_return", "checkpoint_steps", "report_steps")


class _Run(NamedTuple):
    name: str
    experiment: str
    rows: list[dict[str, float]]

    def curve(self, key: str) -> np.ndarray:
        """Returns `[2, points]`: the steps and the values. A long run's neighbouring rows are averaged."""
        points = np.array([(row["steps"], row[key]) for row in self.rows if key in row], float).reshape(-1, 2)
        if len(points) > _MOST_POINTS:
            points = np.array([group.mean(axis=0) for group in np.array_split(points, _MOST_POINTS)])
        return points.T


def _read(path: Path) -> _Run:
    folder = RunFolder(path)
    environment, values = folder.environment(), folder.stored_config().to_dict()
    experiment = repr([environment, *(value for key, value in values.items() if key not in _INCIDENTAL)])
    rows = [*map(flattened, read_metrics(folder.metrics))]
    return _Run(f"{path} ({environment})" if environment else str(path), experiment, rows)


def _draw(axes: Axes, curves: Sequence[np.ndarray], **style: Any) -> None:
    """Draws the seeds' interquartile mean and its interval, over the steps that they all cover."""
    steps = np.unique(np.concatenate([curve[0] for curve in curves]))
    steps = steps[(steps >= max(curve[0, 0] for curve in curves)) & (steps <= min(curve[0, -1] for curve in curves))]
    steps = steps[np.linspace(0, len(steps) - 1, min(len(steps), _MOST_POINTS)).astype(int)]
    middle, low, high = statistics.estimate(np.transpose([np.interp(steps, *curve) for curve in curves]))
    axes.plot(steps, middle, marker="." if len(steps) < 30 else "", **style)
    if len(curves) > 1:
        axes.fill_between(steps, low, high, color=style["color"], alpha=0.2, linewidth=0)
        for curve in curves if not len(steps) else ():
            axes.plot(*curve, marker=".", linewidth=0.8, **style)


def _draw_shares(axes: Axes, run: _Run, keys: Sequence[str], title: str) -> None:
    """Stacks the shares of one run's actions."""
    names = [f" {key.removeprefix(_SHARES)}" for key in keys]
    axes.stackplot(run.curve(keys[0])[0], *(run.curve(key)[1] for key in keys), labels=names, alpha=0.8)
    axes.set(title=title)
    axes.margins(0)
    if len(keys) <= _MOST_NAMED_ACTIONS:
        axes.legend(fontsize="x-small", ncols=5, loc="lower center", columnspacing=1, handlelength=1)


def _legend(figure: Figure, experiments: Sequence[Sequence[_Run]]) -> None:
    def label(seeds: Sequence[_Run]) -> str:
        others = f" and {len(seeds) - 1} more: interquartile mean of {len(seeds)} runs, with its 95% interval"
        return f" {seeds[0].name}{others * (len(seeds) > 1)}"

    lines = [Line2D([], [], color=f"C{number}", label=label(seeds)) for number, seeds in enumerate(experiments)]
    figure.legend(handles=lines, loc="outside upper center", frameon=False)


def learning_curves(folders: Sequence[Path]) -> Figure:
    """Returns a page with a panel for each figure that the runs have recorded."""
    runs = [_read(folder) for folder in folders]
    experiments = [[run for run in runs if run.experiment == key] for key in dict.fromkeys(r.experiment for r in runs)]
    recorded = dict.fromkeys(key for run in runs for row in run.rows for key in row)
    extras = [key for key in recorded if key.startswith(_EXTRA_GROUPS)][:_MOST_EXTRA_PANELS]
    panels = {title: keys for title, keys in _PANELS.items() if keys[0] in recorded} | {key: (key,) for key in extras}
    if not panels:
        raise RunFolderError(f"There is nothing to plot: no episode has ended in {', '.join(map(str, folders))}.")
    shares = [*dict.fromkeys(key for row in runs[0].rows for key in row if key.startswith(_SHARES))]
    count = len(panels) + bool(shares)
    rows, columns = math.ceil(count / _COLUMNS), min(count, _COLUMNS)
    # A name may hold dollar signs. It may also start with an underscore, so each label starts with a space.
    with matplotlib.rc_context({"text.parse_math": False, "text.usetex": False, "axes.titlesize": "medium"}):
        figure = Figure(figsize=(4.4 * max(columns, 2), 2.8 * rows + 0.6), layout="constrained")
        grid = [figure.add_subplot(rows, columns, place + 1) for place in range(count)]
        for axes, (title, keys) in zip(grid, panels.items(), strict=False):
            for number, seeds in enumerate(experiments):
                for key, dashes in zip(keys, ("-", "--"), strict=False):
                    if curves := [curve for run in seeds if (curve := run.curve(key)).size]:
                        _draw(axes, curves, color=f"C{number}", linestyle=dashes)
            axes.set(title=title)
            axes.grid(alpha=0.3)
        if shares:
            _draw_shares(grid[-1], runs[0], shares, "Share of each action" + ", in the first run" * (len(runs) > 1))
        for axes in grid:
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
            axes.set_xlim(left=0)
        figure.supxlabel("Steps", fontsize="medium")
        _legend(figure, experiments)
    return figure


def plot(folders: Sequence[Path], out: Path) -> None:
    """Writes the page to `out`, in the format that its suffix names."""
    kind = out.suffix.lower().removeprefix(".")
    if kind not in ("png", "svg", "pdf"):
        raise ConfigError(f"Cannot tell the format of {out}. End its name with .png, .svg or .pdf.")
    figure = learning_curves(folders)
    with atomic.replacing(out) as new:
        figure.savefig(new, format=kind, dpi=120)
