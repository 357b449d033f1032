"""Shows a run's progress: a bar on a terminal, and plain lines in a log."""

import collections
import datetime
import time

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from tfq_policies.runs.metrics import Report

_SECONDS_BETWEEN_BARS, _SECONDS_BETWEEN_LINES = 0.2, 5.0
_REPORTS_IN_A_SPEED = 30


def plain_console() -> Console:
    """Returns a console that prints paths and ids as they are."""
    return Console(markup=False, emoji=False, highlight=False, soft_wrap=True)


class ProgressDisplay:
    """Takes the reports of a run of `total` steps, inside a `with` block."""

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
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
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

    def _status(self) -> str:
        first, last = self._recent[0], self._recent[-1]
        seconds = last.seconds - first.seconds
        speed = (last.steps - first.steps) / seconds if seconds > 0 else last.steps_per_second or 0
        left = datetime.timedelta(seconds=round(min(max(self._total - last.steps, 0) / speed, 1e9))) if speed else "?"
        shown_return = "-" if self._return is None else f"{self._return:.1f}"
        return f"{last.steps:,}/{self._total:,}  return {shown_return}  {speed:,.0f} steps/s  {left} left"
