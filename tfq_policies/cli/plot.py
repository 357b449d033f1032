"""Draws the learning curves of one run or several."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from tfq_policies.errors import ConfigError, RunFolderError
from tfq_policies.runs.metrics import Report, read_metrics
from tfq_policies.runs.run_folder import RunFolder
from tfq_policies.system import atomic

_PANELS = {"episode_return": "Training", "eval_return": "Evaluation"}
# Runs that differ in these alone are seeds of one experiment.
_INCIDENTAL = ("seed", "steps", "stop_return", "checkpoint_steps", "report_steps")


class _Run(NamedTuple):
    name: str
    experiment: str
    reports: list[Report]


def _read(path: Path) -> _Run:
    folder = RunFolder(path)
    environment, values = folder.environment(), folder.stored_config().to_dict()
    experiment = repr([environment, *(value for key, value in values.items() if key not in _INCIDENTAL)])
    return _Run(f"{path} ({environment})" if environment else str(path), experiment, read_metrics(folder.metrics))


def _curve(run: _Run, key: str) -> np.ndarray:
    """Returns `[2, points]`: the steps and the values."""
    points = [(report.steps, value) for report in run.reports if (value := getattr(report, key)) is not None]
    return np.array(points, float).reshape(-1, 2).T


def _draw(axes: Axes, curves: Sequence[np.ndarray], label: str, color: str) -> None:
    """Draws each seed faintly, under their mean over the steps that they all cover."""
    if len(curves) > 1:
        label += f" and {len(curves) - 1} more: mean of {len(curves)} runs"
        for curve in curves:
            axes.plot(*curve, color=color, alpha=0.3, linewidth=0.8, marker="." if curve.shape[1] == 1 else "")
    steps = np.unique(np.concatenate([curve[0] for curve in curves]))
    steps = steps[(steps >= max(curve[0, 0] for curve in curves)) & (steps <= min(curve[0, -1] for curve in curves))]
    mean = np.mean([np.interp(steps, *curve) for curve in curves], axis=0)
    axes.plot(steps, mean, color=color, marker="." if len(steps) < 30 else "", label=f" {label}")


def learning_curves(folders: Sequence[Path]) -> Figure:
    """Returns a figure with a panel for the training return, and one for the evaluations if there were any."""
    runs = [_read(folder) for folder in folders]
    keys = [key for key in _PANELS if any(_curve(run, key).size for run in runs)]
    if not keys:
        raise RunFolderError(f"There is nothing to plot: no episode has ended in {', '.join(map(str, folders))}.")
    # A name may hold dollar signs. It may also start with an underscore, so each label starts with a space.
    with matplotlib.rc_context({"text.parse_math": False, "text.usetex": False}):
        figure = Figure(figsize=(6 * len(keys), 4.5), layout="constrained")
        for axes, key in zip(figure.subplots(1, len(keys), squeeze=False)[0], keys, strict=True):
            for number, experiment in enumerate(dict.fromkeys(run.experiment for run in runs)):
                if seeds := [run for run in runs if run.experiment == experiment and _curve(run, key).size]:
                    _draw(axes, [_curve(run, key) for run in seeds], seeds[0].name, f"C{number}")
            axes.set(title=_PANELS[key], xlabel="Environment steps", ylabel="Mean return")
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
            axes.grid(alpha=0.3)
            axes.legend(fontsize="small").set_in_layout(False)
    return figure


def plot(folders: Sequence[Path], out: Path) -> None:
    """Writes the learning curves to `out`, in the format that its suffix names."""
    kind = out.suffix.lower().removeprefix(".")
    if kind not in ("png", "svg", "pdf"):
        raise ConfigError(f"Cannot tell the format of {out}. End its name with .png, .svg or .pdf.")
    figure = learning_curves(folders)
    with atomic.replacing(out) as new:
        figure.savefig(new, format=kind, dpi=120)
