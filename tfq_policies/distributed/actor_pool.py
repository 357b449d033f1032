"""Actors as Ray processes. Ray places them, carries their calls, and restarts those that die."""

import contextlib
import logging
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import gymnasium
import numpy as np
import ray
import tensorflow as tf

from tfq_policies.distributed import parts
from tfq_policies.distributed.actor import Actor, Rollout
from tfq_policies.environments.sources import Source
from tfq_policies.errors import ClusterError, TfqError
from tfq_policies.runs.config import Config
from tfq_policies.xla.one_thread import use_one_thread

# With a second call waiting, an actor need not pause while the learner is busy.
_CALLS_IN_FLIGHT = 2
# An actor that one call kills so many more times is not worth another restart.
_RETRIES = 3
_SECONDS_BETWEEN_NOTICES = 60


@contextlib.contextmanager
def _on_loopback() -> Iterator[None]:
    """Has a new Ray listen on loopback alone, reach out to nothing, and import what this process can."""
    variables = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    variables["RAY_worker_niceness"] = "0"  # Or an actor that wakes would wait for the learner's time slice to end.
    with (
        mock.patch.dict(os.environ, variables, PYTHONPATH=os.pathsep.join(map(os.path.abspath, sys.path))),
        # Ray has read these from the environment already. Under `uv run`, it would copy the project for each actor.
        mock.patch.multiple(ray._private.ray_constants, ENABLE_RAY_CLUSTER=False, RAY_ENABLE_UV_RUN_RUNTIME_ENV=False),
        # Even with the dashboard and usage reports off, that server would ask each cloud's metadata service.
        mock.patch.object(ray._private.node.Node, "start_api_server"),
    ):
        yield


@contextlib.contextmanager
def connected(address: str | None, actors: int) -> Iterator[None]:
    """Joins the cluster at `address`, or else starts a private one. A Ray that is already in use is left as it is."""
    if ray.is_initialized():
        yield
        return
    on_terminate = signal.getsignal(signal.SIGTERM)
    try:
        try:
            if address:
                ray.init(address, logging_level=logging.ERROR)
            else:
                with _on_loopback():
                    ray.init("local", num_cpus=actors, num_gpus=0, include_dashboard=False, logging_level=logging.ERROR)
        except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
            raise ClusterError(f"Cannot join Ray at {address or 'loopback'}: {error}") from error
        yield
    finally:
        ray.shutdown()
        if signal.getsignal(signal.SIGTERM) is not on_terminate:
            signal.signal(signal.SIGTERM, on_terminate)


@ray.remote(num_cpus=1, max_restarts=-1, max_task_retries=_RETRIES)
class _Process:
    """Makes its actor on the first call. So an error reaches the caller, and a restart repeats no episodes."""

    def __init__(self, index: int, env: Source, config: Config, task: dict[str, str], registered: Any) -> None:
        tf.config.set_visible_devices([], "GPU")
        use_one_thread()
        if registered:
            gymnasium.registry.setdefault(registered.id, registered)
        self._index, self._env, self._config, self._task = index, env, config, task
        self._actor: Actor | None = None

    def collect(self, steps: int, weights: list[np.ndarray]) -> Rollout:
        if self._actor is None:
            seed = parts.derived_seed(self._config.seed, self._index + 1, steps)
            self._actor = Actor(self._env, self._config.replace(seed=seed), self._task)
        return self._actor.collect(steps, weights)

    def __ray_shutdown__(self) -> None:
        if self._actor:
            self._actor.env_batch.close()


class ActorPool:
    """`count` actors, which collect only as fast as their rollouts are taken."""

    def __init__(
        self, count: int, env: Source, config: Config, task: dict[str, str], on_notice: Callable[[str], object]
    ) -> None:
        # An id may have been registered by the user's own program, which the actors do not run.
        registered = gymnasium.registry.get(env) if isinstance(env, str) else None
        try:
            self._processes = [_Process.remote(i, env, config, task, registered) for i in range(count)]  # type: ignore[attr-defined]
        except TypeError as error:
            raise ClusterError(f"The environment and settings cannot be sent to an actor: {error.__cause__}") from error
        self._on_notice, self._heard_at = on_notice, time.monotonic()
        self._idle = [*range(count)] * _CALLS_IN_FLIGHT
        self._calls: dict[ray.ObjectRef, int] = {}

    def take(self, steps: int, weights: list[np.ndarray]) -> tuple[int, Rollout] | None:
        """Sends new calls with `steps` and `weights`. Returns an actor's index and rollout, or None after a moment."""
        while self._idle:
            index = self._idle.pop()
            self._calls[self._processes[index].collect.remote(steps, weights)] = index
        if not ray.wait(list(self._calls), timeout=0.5)[0]:
            if time.monotonic() > self._heard_at + _SECONDS_BETWEEN_NOTICES:
                self._on_notice("No actor has answered for a minute. Each needs a free CPU in the cluster.")
                self._heard_at = time.monotonic()
            return None
        ready = ray.wait(list(self._calls), num_returns=len(self._calls), timeout=0)[0]
        index = self._calls.pop(ready[0])  # The oldest, so that each actor has its turn.
        self._idle.append(index)
        self._heard_at = time.monotonic()
        return index, _result(index, ready[0])

    def close(self) -> None:
        """Ends the actors, after a moment in which they can close their environments."""
        closing = [process.__ray_terminate__.options(max_task_retries=0).remote() for process in self._processes]
        ray.wait(closing, num_returns=len(closing), timeout=5)
        for process in self._processes:
            ray.kill(process)


def _result(index: int, call: ray.ObjectRef) -> Rollout:
    try:
        return ray.get(call)
    except ray.exceptions.RayTaskError as error:
        cause = error.cause
        own = type(cause) if isinstance(cause, TfqError) else ClusterError
        named = own(f"Actor {index}: {cause if isinstance(cause, TfqError) else repr(cause)}")
        named.add_note(str(error))
        raise named from None
    except ray.exceptions.RayError as error:
        raise ClusterError(f"Actor {index} is lost, and restarting it did not help: {error}") from error
