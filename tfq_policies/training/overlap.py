"""Steps Python environments on one core while the last round's updates are made on another."""

import math
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait

import numpy as np
import tensorflow as tf

from tfq_policies.training.collector import Collector
from tfq_policies.training.host_step import Extras, HostStep
from tfq_policies.training.recorder import Recorder
from tfq_policies.training.updater import Updater
from tfq_policies.xla.direct_call import Xla, direct_call
from tfq_policies.xla.table import row_bytes

_MOST_RECORDED_BYTES = 64e6


class OverlappedStep(HostStep):
    """Acts on copies of the learner's variables, which are renewed as each round begins.

    So actions come from the weights of a round earlier, however long anything takes, and a seed still fixes the run.
    The learner's own variables may be read or set only between `settle` and the next step.
    """

    def __init__(self, collector: Collector, updater: Updater, xla: Xla, extras: Extras | None = None) -> None:
        self._schedule, self._counters, num_envs = updater.schedule, collector.counters, collector.num_envs
        fitting = _MOST_RECORDED_BYTES / (num_envs * row_bytes(collector.frame_spec))
        # An episode's start is a frame but no step.
        self._longest = math.ceil(min(2 * self._schedule.steps_per_round / num_envs + 2, fitting))
        self._recorder = recorder = Recorder(collector.frame_spec, self._longest, num_envs)

        def store(time: tf.Tensor) -> list[tf.Tensor]:
            collector.observer(*recorder.read(time))
            return [time + 1]

        self._learn = direct_call(xla, updater.learn)
        self._store = direct_call(
            xla, lambda: tf.while_loop(lambda time: time < recorder.length, store, [0], parallel_iterations=1)
        )
        super().__init__(collector, None, xla, extras, recorder)
        self._copies = self._step.detach_from(self._learn, self._store)
        self._clocks = tf.Variable(self._counters.without_totals(), False)
        self._copies[self._counters.values.ref()].assign(self._clocks)
        self._hand_over, self._renew = direct_call(False, self._move_steps), direct_call(False, self._copy_weights)
        self._recorded, self._learns_at = 0, self._schedule.next_round(self.steps)
        self._thread = ThreadPoolExecutor(1, "learner")
        # Nothing is due yet, but it is compiled meanwhile.
        self._round: Future[list[np.ndarray]] | None = self._thread.submit(self._learn, [])

    def __call__(self, time_step: Sequence[np.ndarray]) -> list[np.ndarray]:
        if self._recorded >= self._longest:
            self.settle()
        self._recorded += 1
        return super().__call__(time_step)

    def _begin_round(self) -> None:
        self.settle()
        self._renew([])
        self._round = self._thread.submit(self._learn, [])

    def wait(self) -> None:
        if self._round:
            wait([self._round])

    def settle(self) -> None:
        learnt = self._round and self._round.result()
        self._round = None
        if self._recorded:
            self._hand_over([])
            self._recorded = 0
            self._store([])
        if learnt:
            self._check(learnt)

    def acting(self, variables: Sequence[tf.Variable]) -> list[tf.Variable]:
        return [self._copies.get(variable.ref(), variable) for variable in variables]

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
