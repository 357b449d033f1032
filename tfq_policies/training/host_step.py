"""One step of a learner from Python, on NumPy arrays."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from tfq_policies.core import specs
from tfq_policies.core.specs import Nest
from tfq_policies.training import faults
from tfq_policies.training.collector import Acted, Collector, Observer
from tfq_policies.training.updater import Updater
from tfq_policies.xla.direct_call import Xla, direct_call

type Extras = Callable[[Acted], Nest]

_CALLS_IN_A_LONG_ROUND = 4


def has_long_rounds(collector: Collector, updater: Updater) -> bool:
    return updater.schedule.steps_per_round >= _CALLS_IN_A_LONG_ROUND * collector.num_envs


class HostStep:
    """Takes one compiled step of `collector`, and of `updater` if there is one, and raises its faults.

    Attributes:
        steps: The clock after the latest call.
    """

    def __init__(
        self,
        collector: Collector,
        updater: Updater | None,
        xla: Xla,
        extras: Extras | None = None,
        observer: Observer | None = None,
    ) -> None:
        # Where rounds are long, learning is a call of its own, so that the collector is compiled only once.
        is_apart = updater and has_long_rounds(collector, updater)

        def step(time_step: Nest) -> Nest:
            acted = collector.step(time_step, updater.learn if updater and not is_apart else None, observer)
            return tf.stack([acted.steps, acted.fault]), acted.action, extras(acted) if extras else ()

        self._step = direct_call(xla, step, specs.batched(collector.time_step_spec, collector.num_envs))
        self.steps = int(collector.counters.steps())
        self._learns_at = math.inf
        if updater and is_apart:
            self._learn, self._schedule, self._learns_at = direct_call(xla, updater.learn), updater.schedule, 1

    def __call__(self, time_step: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Takes a flattened time step. Returns the flattened actions, then the extras."""
        status, *outputs = self._step(time_step)
        self.steps, fault = status.tolist()
        if fault:
            self.settle()
            faults.report(fault, self.steps)
        if self.steps >= self._learns_at:
            self._learns_at = self._schedule.next_round(self.steps)
            self._begin_round()
        return outputs

    def _begin_round(self) -> None:
        self._check(self._learn([]))

    def _check(self, learnt: list[np.ndarray]) -> None:
        faults.report(0 if learnt[0] else faults.Fault.DIVERGED, self.steps)

    def wait(self) -> None:
        """Waits for any updates that are under way."""

    def settle(self) -> None:
        """Brings all the learner's variables up to the clock."""

    def acting(self, variables: Sequence[tf.Variable]) -> list[tf.Variable]:
        """Returns what the next actions will read in place of each of the learner's `variables`."""
        return list(variables)
