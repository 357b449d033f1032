"""Frees the memory of earlier runs in this process."""

import ctypes
import gc

import psutil

_WORTH_RELEASING = 150e6


class Leftovers:
    """A finished run's replay hangs in reference cycles, and Python's collector does not know how large it is."""

    def __init__(self) -> None:
        self._resident = psutil.Process().memory_info().rss

    def release(self) -> None:
        """Collects them, which takes a moment, if the process has grown since it last did."""
        if psutil.Process().memory_info().rss - self._resident > _WORTH_RELEASING:
            gc.collect()
            if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # glibc keeps what the compiler has freed.
                trim(0)
            self._resident = psutil.Process().memory_info().rss
