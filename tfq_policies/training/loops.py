"""The two ways to drive a learner: from Python a step at a time, or inside one XLA loop."""

import abc

import numpy as np
import tensorflow as tf
from tf_agents.environments import TFEnvironment

from tfq_policies.environments.base import EnvBatch
from tfq_policies.training import faults
from tfq_policies.training.collector import Collector
from tfq_policies.training.host_step import Extras, HostStep, has_long_rounds
from tfq_policies.training.learner import Learner
from tfq_policies.training.overlap import OverlappedStep
from tfq_policies.training.updater import Updater
from tfq_policies.xla.direct_call import Xla, direct_call

_FEWEST_OVERLAPPED_UPDATES = 8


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

    def __init__(self, step: HostStep, env_batch: EnvBatch) -> None:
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
    return HostLoop(step_for(learner) if learns else HostStep(collector, None, xla), env_batch)


def step_for(learner: Learner, extras: Extras | None = None) -> HostStep:
    """Returns the fastest step that acts and learns."""
    collector, updater, config = learner.collector, learner.updater, learner.config
    is_long = has_long_rounds(collector, updater) and config.updates_per_round >= _FEWEST_OVERLAPPED_UPDATES
    overlaps = config.overlap and is_long and not tf.config.functions_run_eagerly()
    return (OverlappedStep if overlaps else HostStep)(collector, updater, config.xla, extras)
