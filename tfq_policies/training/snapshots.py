"""Copies of variables to go back to."""

import collections
from collections.abc import Iterable
from typing import Any

import tensorflow as tf


class Snapshots:
    """The values that `variables` had at the last two calls of `take`, or at first."""

    def __init__(self, variables: Iterable[tf.Variable]) -> None:
        self._variables = list(variables)
        self._values: collections.deque[list[Any]] = collections.deque(maxlen=2)
        self.take()

    def take(self) -> None:
        self._values.append([variable.numpy() for variable in self._variables])

    def go_back(self) -> None:
        """Restores the older of the two, since weights may grow wild for a while before they overflow."""
        for variable, value in zip(self._variables, self._values[0], strict=True):
            variable.assign(value)
