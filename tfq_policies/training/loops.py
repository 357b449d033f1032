"""The two ways to drive a learner: from Python a step at a time, or inside one XLA loop."""

import abc
import functools
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf
from tf_agents.environments import TFEnvironment

from tfq_policies.core import compilation, specs
from tfq_policies.core.direct_call import DirectCall
from tfq_policies.core.specs import Nest
from tfq_policies.environments.base import Lanes
from tfq_policies.training import faults
from tfq_policies.training.learner import Learner, Tick

# With fewer ticks than this in a round, a second trace that cannot learn would not repay its compilation.
_TICKS_WORTH_A_TRACE = 4


def direct_call(learner: Learner, function: Callable[..., Nest], *input_specs: Nest) -> DirectCall:
    """Traces `function`, for XLA if the config and the network allow."""
    call = DirectCall(function, input_specs, jit_compile=learner.config.xla is not False)
    if learner.config.xla == "auto" and not compilation.suits_xla(call.concrete):
        return DirectCall(function, input_specs, jit_compile=False)
    return call


class HostTicker:
    """Calls `Learner.tick` on a flattened time step of NumPy arrays, and raises its faults.

    Attributes:
        steps: The learner's clock after the latest tick.
    """

    def __init__(self, learner: Learner, extras: Callable[[Tick], Nest] = lambda _: ()) -> None:
        def tick(may_learn: bool, time_step: Nest) -> Nest:
            result = learner.tick(time_step, may_learn)
            return tf.stack([result.steps, result.fault]), result.action, extras(result)

        spec = specs.batched(learner.policy.time_step_spec, learner.lane_count)
        self._learner = learner
        self._learning = self._acting = direct_call(learner, functools.partial(tick, True), spec)
        if learner.config.steps_per_round >= _TICKS_WORTH_A_TRACE * learner.lane_count:
            self._acting = direct_call(learner, functools.partial(tick, False), spec)
        self.steps = int(learner.clock())
        self._learns_from = 0

    def __call__(self, time_step: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Returns the flattened actions, then the extras."""
        may_learn = self.steps >= self._learns_from
        status, *outputs = (self._learning if may_learn else self._acting)(time_step)
        self.steps, fault = status.tolist()
        if fault:
            faults.report(fault, self.steps)
        if may_learn:
            self._learns_from = self._learner.next_round(self.steps) - self._learner.lane_count
        return outputs


class Loop(abc.ABC):
    """Trains a learner on an environment. Make it after restoring a checkpoint, if there is one."""

    @abc.abstractmethod
    def run(self, until: int) -> int:
        """Trains until the clock reaches `until`, which several lanes may overshoot, and returns the clock.

        How a run is divided between calls does not change its result.

        Raises:
            EnvironmentFault: The environment failed, or gave an impossible step.
            DivergenceError: An update was not finite.
        """

    def finish(self) -> None:  # noqa: B027
        """Is called after the run's last step, while the learner still has its last weights."""


class HostLoop(Loop):
    """Steps a Python environment between compiled calls. It begins with new episodes."""

    def __init__(self, learner: Learner, lanes: Lanes) -> None:
        self._lanes = lanes
        self._tick = HostTicker(learner)
        self._actions: list[np.ndarray] | None = None

    def restart(self) -> None:
        """Gives up the episodes under way, because something else has stepped the environment."""
        self._actions = None

    def run(self, until: int) -> int:
        tick, step = self._tick, self._lanes.step
        actions = tick(self._lanes.reset()) if self._actions is None else self._actions
        self._actions = None
        while tick.steps < until:
            actions = tick(step(actions))
        self._actions = actions
        return tick.steps


class CompiledLoop(Loop):
    """Runs a tensor environment and the learner in one XLA call. It goes on from the environment's state."""

    def __init__(self, learner: Learner, environment: TFEnvironment) -> None:
        def tick(steps: tf.Tensor, fault: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            # An environment that has never been reset ignores its first action, and starts.
            result = learner.tick(environment.step(learner.pending_action()))
            return result.steps, result.fault

        def run(until: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            start = (learner.clock(), tf.zeros_like(until))
            return tf.while_loop(lambda steps, fault: (steps < until) & (fault < 1), tick, start, parallel_iterations=1)

        self._run = direct_call(learner, run, tf.TensorSpec([], tf.int64))

    def run(self, until: int) -> int:
        steps, fault = map(int, self._run([np.array(until, np.int64)]))
        faults.report(fault, steps)
        return steps


def loop_for(learner: Learner, lanes: Lanes) -> Loop:
    """Returns the fastest loop that can step `lanes`."""
    if lanes.tensor_environment is None:
        return HostLoop(learner, lanes)
    return CompiledLoop(learner, lanes.tensor_environment)
