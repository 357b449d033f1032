"""Opens anything that can be trained on as `EnvBatch`."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import gymnasium
from gymnasium.vector import SyncVectorEnv, VectorEnv
from tf_agents.environments import PyEnvironment, TFEnvironment, TFPyEnvironment

from tfq_policies.environments import nesting, registry
from tfq_policies.environments.base import FIRST, IDLE, LAST, MID, EnvBatch, guarded
from tfq_policies.environments.games import sources as games
from tfq_policies.environments.gymnasium_batch import SerialBatch
from tfq_policies.environments.tensor.base import TensorEnvironment, TensorTFEnvironment
from tfq_policies.environments.tf_agents_batch import TensorBatch, TfAgentsBatch
from tfq_policies.environments.vector_batch import VectorBatch
from tfq_policies.errors import ConfigError, EnvironmentFault

__all__ = ["FIRST", "IDLE", "LAST", "MID", "EnvBatch", "Source", "can_copy", "open_batch"]

# `isinstance` does not take what a `type` statement makes.
Instance: TypeAlias = gymnasium.Env | VectorEnv | PyEnvironment | TFEnvironment  # noqa: UP040
type Source = str | Instance | TensorEnvironment | Callable[[], Any]
"""An id, an environment, or a function that makes either."""


def can_copy(source: Source) -> bool:
    """Says whether each `open_batch(source)` is independent of the others. A ready instance is not."""
    return not isinstance(source, Instance)


def open_batch(source: Source, size: int = 1, seed: int | None = None, render: bool = False) -> EnvBatch:
    """Returns environments on `source`, whose first reset uses `seed`.

    An id, a function or a `TensorEnvironment` gives `size` environments. A ready instance keeps its own size, as
    does a batched environment that a function makes. With `render`, an id is made so that it can render.
    """
    if size < 1:
        raise ConfigError(f"The number of environments must be at least 1, but is {size}.")
    first = make(source, render)
    if isinstance(first, TensorEnvironment):
        return TensorBatch(first.as_tf_environment(size, seed), seed)
    if games.is_game(first):
        return games.open_batch(first, None if first is source else lambda: make(source), size, seed)
    if not can_copy(source):
        nesting.refuse_running_statistics(first)
        return batch_of([first], seed)
    envs = [first]
    try:
        nesting.refuse_running_statistics(first)
        is_batched = isinstance(first, VectorEnv) or (not isinstance(first, gymnasium.Env) and first.batched)
        while len(envs) < size and not is_batched:
            envs.append(make(source, render=False))
        env_batch = batch_of(envs, seed, owned=[env for env in envs if hasattr(env, "close")])
        nesting.claim(envs, env_batch)
        return env_batch
    except BaseException:
        for env in envs:
            # The failure to open is the one to report.
            with contextlib.suppress(Exception):
                env.close()
        raise


def make(source: Source, render: bool = False) -> Any:
    """Returns the environment that `source` is, names or makes."""
    if isinstance(source, Instance | TensorEnvironment) or games.is_game(source):
        return source
    if isinstance(source, str):
        return registry.make(source, render)
    if callable(source):
        return make(guarded("to start", source), render)
    raise EnvironmentFault(
        f"{type(source).__module__}.{type(source).__name__} is not an environment. Give an id, a Gymnasium, "
        "TF-Agents, PettingZoo or tensor environment, or a function that makes one."
    )


def batch_of(envs: Sequence[Any], seed: int | None = None, owned: Sequence[Any] = ()) -> EnvBatch:
    """Returns the batch of ready environments of one kind. Closing it closes those that are `owned`."""
    first = envs[0]
    if isinstance(first, gymnasium.Env):
        return SerialBatch(envs, seed, owned)
    if type(first) is SyncVectorEnv:
        # Its parts do the same work, sooner, and need no autoreset.
        return SerialBatch(first.envs, seed, owned)
    if isinstance(first, VectorEnv):
        return VectorBatch(first, seed, owned)
    if isinstance(first, TensorTFEnvironment):
        return TensorBatch(first, seed)
    return TfAgentsBatch([first.pyenv] if isinstance(first, TFPyEnvironment) else envs, seed, owned)
