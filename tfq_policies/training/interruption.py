"""Turns Ctrl-C and SIGTERM into a request to stop, which is answered where the state is whole."""

import signal
import threading
import time
from collections.abc import Callable
from typing import Any

# `timeout` and some launchers deliver one signal twice.
_ECHO_SECONDS = 1.0
_SLICE_SECONDS = 0.1


class Interrupted(KeyboardInterrupt):
    """Training was stopped by the signal `number`."""

    def __init__(self, number: int) -> None:
        super().__init__(f"Stopped by {signal.Signals(number).name}.")
        self.number = number


class Interruption:
    """Holds back signals inside a `with` block, until `check`. A second one raises at once, wherever it arrives."""

    def __init__(self) -> None:
        self._number: int | None = None
        self._first_at = 0.0
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> Interruption:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._handlers[number] = signal.signal(number, self._receive) or signal.SIG_DFL
        return self

    def __exit__(self, *_: object) -> None:
        while self._handlers:
            signal.signal(*self._handlers.popitem())

    def check(self) -> None:
        """Raises `Interrupted` if a signal has arrived."""
        if self._number is not None:
            raise Interrupted(self._number)

    def _receive(self, number: int, _: object) -> None:
        if self._number is None:
            self._number, self._first_at = number, time.monotonic()
        elif time.monotonic() - self._first_at > _ECHO_SECONDS:
            raise Interrupted(number)


class Slices:
    """Calls a loop's `run` for about a tenth of a second at a time, since no signal is answered inside XLA.

    Steps cost far more from `slows_at` on, so the size of a slice is learnt again there.
    """

    def __init__(self, run: Callable[[int], int], slows_at: int) -> None:
        self._run, self._slows_at = run, slows_at
        self._size = 1

    def advance(self, steps: int, until: int) -> int:
        """Trains from `steps` towards `until`, and returns the clock."""
        is_warming = steps < self._slows_at
        started = time.perf_counter()
        reached = self._run(min(steps + self._size, until, self._slows_at if is_warming else until))
        fitting = (reached - steps) * _SLICE_SECONDS / (time.perf_counter() - started + 1e-9)
        is_past_warming = is_warming and reached >= self._slows_at
        self._size = 1 if is_past_warming else max(1, int(min(fitting, 2 * self._size)))
        return reached
