"""Shows a run's progress: a bar on a terminal, and plain lines in a log."""

import collections
import datetime
import logging
import time
from collections.abc import Sequence

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from tfq_policies.runs import statistics
from tfq_policies.runs.metrics import Report
from tfq_policies.runs.run_folder import Score

_SECONDS_BETWEEN_BARS, _SECONDS_BETWEEN_LINES = 0.2, 5.0
_REPORTS_IN_A_SPEED = 30
_FEWEST_RUNS_FOR_AN_INTERVAL = 5

_log = logging.getLogger("tfq_policies")


def plain_console() -> Console:
    """Returns a console that prints paths and ids as they are."""
    return Console(markup=False, emoji=False, highlight=False, soft_wrap=True)


def summary(score: Score) -> str:
    return (
        f"The exported policy is from step {score.steps:,}. On {score.episodes:,} new episodes its mean return is "
        f"{score.mean:.2f}, std {score.std:.2f}."
    )


def comparison(means: Sequence[float]) -> str:
    """Sums up the mean returns of several runs."""
    iqm, low, high = statistics.estimate(means)
    caveat = " So few runs make the interval too narrow." * (len(means) < _FEWEST_RUNS_FOR_AN_INTERVAL)
    return f"Interquartile mean of {len(means)} runs: {iqm:.2f}, 95% interval {low:.2f} to {high:.2f}.{caveat}"


class _Notices(logging.Handler):
    """Prints what the package logs."""

    def __init__(self, console: Console) -> None:
        super().__init__()
        self._console = console

    def emit(self, record: logging.LogRecord) -> None:
        self._console.print(record.getMessage())


class ProgressDisplay:
    """Takes the reports and notices of a run of `total` steps, inside a `with` block."""

    def __init__(self, console: Console, total: int) -> None:
        self._console, self._total = console, total
        # A thread that redraws would compete with the training loop for the interpreter.
        self._bar = Progress(
            BarColumn(bar_width=None),
            TextColumn("{task.description}", markup=False),
            console=console,
            auto_refresh=False,
            transient=True,
            disable=not console.is_interactive,
        )
        self._task = self._bar.add_task("starting", total=total)
        self._recent: collections.deque[Report] = collections.deque(maxlen=_REPORTS_IN_A_SPEED)
        self._return: float | None = None
        self._shown_at = time.monotonic()

    @property
    def has_reports(self) -> bool:
        return bool(self._recent)

    def __enter__(self) -> ProgressDisplay:
        _log.setLevel(logging.INFO)
        _log.handlers, _log.propagate = [_Notices(self._console)], False
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        _log.setLevel(logging.NOTSET)
        _log.handlers, _log.propagate = [], True
        if not self._bar.disable:
            self._bar.stop()

    def __call__(self, report: Report) -> None:
        self._recent.append(report)
        self._return = self._return if report.episode_return is None else report.episode_return
        gap = _SECONDS_BETWEEN_LINES if self._bar.disable else _SECONDS_BETWEEN_BARS
        # The first speed includes compilation, and a log would keep it.
        is_due = time.monotonic() - self._shown_at >= gap and (len(self._recent) > 1 or not self._bar.disable)
        if is_due or report.steps >= self._total:
            self._shown_at = time.monotonic()
            if self._bar.disable:
                self._console.print(self._status())
            else:
                self._bar.update(self._task, completed=report.steps, description=self._status(), refresh=True)
        if report.eval_return is not None:
            cut = f" ({report.eval_cut_short} episodes cut short)" if report.eval_cut_short else ""
            self._console.print(
                f"Evaluation at {report.steps:,} steps: return {report.eval_return:.2f}, std {report.eval_std:.2f}{cut}"
            )
        if figures := [f"{name} {value:.4g}" for name, value in (report.eval_figures or {}).items()]:
            opening = f"Evaluation at {report.steps:,} steps:" if report.eval_return is None else " "
            self._console.print(opening, ", ".join(figures))

    def _status(self) -> str:
        first, last = self._recent[0], self._recent[-1]
        seconds = last.seconds - first.seconds
        speed = (last.steps - first.steps) / seconds if seconds > 0 else last.steps_per_second or 0
        left = datetime.timedelta(seconds=round(min(max(self._total - last.steps, 0) / speed, 1e9))) if speed else "?"
        shown_return = "-" if self._return is None else f"{self._return:.1f}"
        return f"{last.steps:,}/{self._total:,}  return {shown_return}  {speed:,.0f} steps/s  {left} left"
