"""Averages the numbers that an environment puts in `info`."""

import collections
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfq_policies.environments.base import EnvBatch

_NUMBERS = (float, int, np.floating, np.integer, np.bool_)
_MOST_ENTRIES = 64


class InfoMeans:
    """Stands in for `env_batch`, and notes the numeric entries of `info` on each step that has them."""

    def __init__(self, env_batch: EnvBatch) -> None:
        self._env_batch = env_batch
        self._totals: dict[str, list[float]] = collections.defaultdict(lambda: [0.0, 0])

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env_batch, name)

    def step(self, actions: Sequence[np.ndarray]) -> list[np.ndarray]:
        step = self._env_batch.step(actions)
        for info in self._env_batch.latest_infos():
            for key, value in info.items():
                if isinstance(value, _NUMBERS) and math.isfinite(value):
                    total = self._totals[key]
                    total[0] += float(value)
                    total[1] += 1
        return step

    def take_totals(self) -> dict[str, list[float]]:
        """Returns each entry's sum and count since the last call."""
        totals = dict(self._totals)
        self._totals.clear()
        return totals

    def add_totals(self, totals: Mapping[str, Sequence[float]]) -> None:
        """Counts the totals of another process."""
        for key, more in totals.items():
            self._totals[key] = np.add(self._totals[key], more).tolist()

    def take(self) -> dict[str, float] | None:
        """Returns the means since the last call."""
        totals = list(self.take_totals().items())[:_MOST_ENTRIES]
        return {str(key): total / count for key, (total, count) in totals} or None
