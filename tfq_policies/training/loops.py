"""The two ways to drive a learner: from Python a step at a time, or inside one XLA loop."""

import abc
import math
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf
from tf_agents.environments import TFEnvironment

from tfq_policies.core import specs
from tfq_policies.core.specs import Nest
from tfq_policies.environments.base import EnvBatch
from tfq_policies.training import faults
from tfq_policies.training.collector import Acted, Collector
from tfq_policies.training.learner import Learner
from tfq_policies.training.overlap import OverlappedStep
from tfq_policies.training.updater import Updater
from tfq_policies.xla.direct_call import Xla, direct_call

_CALLS_IN_A_LONG_ROUND, _UPDATES_IN_A_LONG_ROUND = 4, 8


class HostStep:
    """Takes one compiled step of `collector`, and of `updater` if there is one, on NumPy arrays, and raises its faults.

    Attributes:
        steps: The clock after the latest call.
    """

    def __init__(
        self, collector: Collector, updater: Updater | None, xla: Xla, extras: Callable[[Acted], Nest] = lambda _: ()
    ) -> None:
        # Where rounds are long, learning is a call of its own, so that the collector is compiled only once.
        is_apart = updater and _has_long_rounds(collector, updater)

        def step(time_step: Nest) -> Nest:
            acted = collector.step(time_step, updater.learn if updater and not is_apart else None)
            return tf.stack([acted.steps, acted.fault]), acted.action, extras(acted)

        self._step = direct_call(xla, step, specs.batched(collector.time_step_spec, collector.num_envs))
        self.steps = int(collector.counters.steps())
        self._learns_at = math.inf
        if updater and is_apart:
            self._learn, self._schedule, self._learns_at = direct_call(xla, updater.learn), updater.schedule, 1

    def __call__(self, time_step: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Takes a flattened time step. Returns the flattened actions, then the extras."""
        status, *outputs = self._step(time_step)
        self.steps, fault = status.tolist()
        if not fault and self.steps >= self._learns_at:
            fault = 0 if self._learn([])[0] else faults.Fault.DIVERGED
            self._learns_at = self._schedule.next_round(self.steps)
        if fault:
            faults.report(fault, self.steps)
        return outputs


class Loop(abc.ABC):
    """Trains a learner on an environment. Make it after restoring a checkpoint, if there is one."""

    @abc.abstractmethod
    def run(self, until: int) -> int:
        """Trains until the clock reaches `until`, which several environments may overshoot, and returns the clock.

        How a run is divided between calls does not change its result.

        Raises:
            EnvironmentFault: The environment failed, or gave an impossible step.
            DivergenceError: An update was not finite.
        """

    def settle(self) -> None:  # noqa: B027
        """Brings the learner's variables up to the clock. Call it after `run`, before they are read or set."""

    def finish(self) -> None:  # noqa: B027
        """Is called after the run's last step, while the learner still has its last weights."""


class HostLoop(Loop):
    """Steps a Python environment between compiled calls. It begins with new episodes."""

    def __init__(self, step: HostStep | OverlappedStep, env_batch: EnvBatch) -> None:
        self._step, self._env_batch = step, env_batch
        self._actions: list[np.ndarray] | None = None

    def restart(self) -> None:
        """Gives up the episodes under way, because something else has stepped the environment."""
        self._actions = None

    def run(self, until: int) -> int:
        act, step = self._step, self._env_batch.step
        actions = act(self._env_batch.reset()) if self._actions is None else self._actions
        self._actions = None
        while act.steps < until:
            actions = act(step(actions))
        self._actions = actions
        return act.steps

    def settle(self) -> None:
        if isinstance(self._step, OverlappedStep):
            self._step.settle()


class CompiledLoop(Loop):
    """Runs a tensor environment and the learner in one XLA call. It goes on from the environment's state."""

    def __init__(self, collector: Collector, updater: Updater | None, environment: TFEnvironment, xla: Xla) -> None:
        def step(steps: tf.Tensor, fault: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            # An environment that has never been reset ignores its first action, and starts.
            acted = collector.step(environment.step(collector.pending_action()), updater.learn if updater else None)
            return acted.steps, acted.fault

        def run(until: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            start = (collector.counters.steps(), tf.zeros_like(until))
            return tf.while_loop(lambda steps, fault: (steps < until) & (fault < 1), step, start, parallel_iterations=1)

        self._run = direct_call(xla, run, tf.TensorSpec([], tf.int64))

    def run(self, until: int) -> int:
        steps, fault = map(int, self._run([np.array(until, np.int64)]))
        faults.report(fault, steps)
        return steps


def loop_for(learner: Learner, env_batch: EnvBatch, learns: bool = True) -> Loop:
    """Returns the fastest loop that can step `env_batch`. Unless it `learns`, it only collects."""
    collector, updater, xla = learner.collector, learner.updater if learns else None, learner.config.xla
    if env_batch.tensor_environment is not None:
        return CompiledLoop(collector, updater, env_batch.tensor_environment, xla)
    if updater and learner.config.overlap and _is_worth_overlapping(collector, updater):
        return HostLoop(OverlappedStep(collector, updater, xla), env_batch)
    return HostLoop(HostStep(collector, updater, xla), env_batch)


def _has_long_rounds(collector: Collector, updater: Updater) -> bool:
    return updater.schedule.steps_per_round >= _CALLS_IN_A_LONG_ROUND * collector.num_envs


def _is_worth_overlapping(collector: Collector, updater: Updater) -> bool:
    is_long = _has_long_rounds(collector, updater) and updater.schedule.updates_per_round >= _UPDATES_IN_A_LONG_ROUND
    return is_long and not tf.config.functions_run_eagerly()
