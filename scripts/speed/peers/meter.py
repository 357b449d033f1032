"""Measures the steady speed of a running loop, and then stops it."""

import itertools
import time
from collections.abc import Callable


class Measured(Exception):
    """Raised through the loop once it has run for long enough."""


class Meter:
    """Times consecutive windows of a loop, after a warm-up as long as one window."""

    def __init__(self, window_seconds: float, windows: int) -> None:
        self._window_seconds, self._windows = window_seconds, windows
        self._started = time.perf_counter()
        self._marks: list[tuple[float, int, int]] = []

    def tick(self, steps: int, updates: int) -> None:
        """Takes the totals so far. Call it between rounds, once learning has begun and the work is finished."""
        now = time.perf_counter()
        if not self._marks or now - self._marks[-1][0] >= self._window_seconds:
            self._marks.append((now, steps, updates))
            if len(self._marks) == self._windows + 2:
                raise Measured

    def time_calls(self, function: Callable[[], object]) -> None:
        """Counts each call of `function` as a step."""
        for calls in itertools.count(0, 100):
            self.tick(calls, calls)
            for _ in range(100):
                function()

    def result(self) -> dict:
        """Returns each window's steps a second, the updates a step, and the seconds lost before the first window."""
        marks = self._marks[1:]
        seconds, steps, updates = (last - first for first, last in zip(marks[0], marks[-1], strict=True))
        warm_at, _, warm_updates = marks[0]
        return {
            "rates": [(after[1] - before[1]) / (after[0] - before[0]) for before, after in itertools.pairwise(marks)],
            "updates_per_step": updates / steps,
            "compile_seconds": max(0.0, warm_at - self._started - warm_updates * seconds / max(updates, 1)),
        }
