"""Steps Python environments on one core while the last round's updates are made on another."""

import math
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import tensorflow as tf

from tfq_policies.core import specs
from tfq_policies.core.specs import Nest
from tfq_policies.training import faults
from tfq_policies.training.collector import Collector
from tfq_policies.training.recorder import Recorder
from tfq_policies.training.updater import Updater
from tfq_policies.xla.direct_call import Xla, direct_call
from tfq_policies.xla.table import row_bytes

_MOST_RECORDED_BYTES = 64e6


class OverlappedStep:
    """Is `HostStep`, but acts on copies of the learner's variables, which are renewed as each round begins.

    So actions come from the weights of a round earlier, however long anything takes, and a seed still fixes the run.
    The learner's own variables may be read or set only between `settle` and the next step.
    """

    def __init__(self, collector: Collector, updater: Updater, xla: Xla) -> None:
        self._schedule, self._counters, num_envs = updater.schedule, collector.counters, collector.num_envs
        fitting = _MOST_RECORDED_BYTES / (num_envs * row_bytes(collector.frame_spec))
        # An episode's start is a frame but no step.
        self._longest = math.ceil(min(2 * self._schedule.steps_per_round / num_envs + 2, fitting))
        self._recorder = recorder = Recorder(collector.frame_spec, self._longest, num_envs)

        def step(time_step: Nest) -> Nest:
            acted = collector.step(time_step, observer=recorder)
            return tf.stack([acted.steps, acted.fault]), acted.action

        def store(time: tf.Tensor) -> list[tf.Tensor]:
            collector.observer(*recorder.read(time))
            return [time + 1]

        self._learn = direct_call(xla, updater.learn)
        self._store = direct_call(
            xla, lambda: tf.while_loop(lambda time: time < recorder.length, store, [0], parallel_iterations=1)
        )
        self._step = direct_call(xla, step, specs.batched(collector.time_step_spec, num_envs))
        self._copies = self._step.detach_from(self._learn, self._store)
        self._clocks = tf.Variable(self._counters.without_totals(), False)
        self._copies[self._counters.values.ref()].assign(self._clocks)
        self._hand_over, self._renew = direct_call(False, self._move_steps), direct_call(False, self._copy_weights)
        self.steps, self._recorded = int(self._counters.steps()), 0
        self._learns_at = self._schedule.next_round(self.steps)
        self._thread = ThreadPoolExecutor(1, "learner")
        # Nothing is due yet, but it is compiled meanwhile.
        self._round: Future[list[np.ndarray]] | None = self._thread.submit(self._learn, [])

    def __call__(self, time_step: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Takes a flattened time step, and returns the flattened actions."""
        status, *actions = self._step(time_step)
        self.steps, fault = status.tolist()
        self._recorded += 1
        if fault:
            self.settle()
            faults.report(fault, self.steps)
        if self.steps >= self._learns_at:
            self.settle()
            self._renew([])
            self._round = self._thread.submit(self._learn, [])
            self._learns_at = self._schedule.next_round(self.steps)
        elif self._recorded == self._longest:
            self.settle()
        return actions

    def settle(self) -> None:
        """Waits for the updates under way, and gives the learner the steps that were taken meanwhile."""
        is_finite = self._round is None or self._round.result()[0]
        self._round = None
        if self._recorded:
            self._hand_over([])
            self._recorded = 0
            self._store([])
        faults.report(0 if is_finite else faults.Fault.DIVERGED, self.steps)

    def _move_steps(self) -> tuple[()]:
        for variable in self._recorder.variables:
            variable.assign(self._copies[variable.ref()])
        self._copies[self._recorder.length.ref()].assign(0)
        counted = self._copies[self._counters.values.ref()]
        self._counters.values.assign_add(counted - self._clocks)
        for variable in (counted, self._clocks):
            variable.assign(self._counters.without_totals())
        return ()

    def _copy_weights(self) -> tuple[()]:
        moved = {variable.ref() for variable in (*self._recorder.variables, self._counters.values)}
        for original, copy in self._copies.items():
            if original not in moved:
                copy.assign(original.deref())
        return ()
