"""Looks through an environment's wrappers for what would make a run's results wrong."""

import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv, VectorWrapper
from tf_agents.environments import BatchedPyEnvironment, TFPyEnvironment
from tf_agents.environments.wrappers import PyEnvironmentBaseWrapper

from tfq_policies.environments.base import EnvBatch
from tfq_policies.errors import EnvironmentFault

_users: weakref.WeakValueDictionary[int, EnvBatch] = weakref.WeakValueDictionary()
"""The batch that steps each innermost environment that a function has made, by that environment's `id`."""


def _inner(env: Any) -> Sequence[Any]:
    if isinstance(env, gymnasium.Wrapper | VectorWrapper):
        return [env.env]
    if isinstance(env, SyncVectorEnv | BatchedPyEnvironment):
        return env.envs
    if isinstance(env, PyEnvironmentBaseWrapper):
        return [env.wrapped_env()]
    if isinstance(env, TFPyEnvironment):
        return [env.pyenv]
    inside = getattr(env, "__dict__", {}).get("gymnasium_env")
    return [] if inside is None else [inside]


def layers(env: Any) -> Iterator[Any]:
    """Yields an environment and all that it wraps or batches in this process, outermost first."""
    yield env
    for inner in _inner(env):
        yield from layers(inner)


def claim(envs: Sequence[Any], env_batch: EnvBatch) -> None:
    """Records that `env_batch` steps `envs`, and refuses an environment that would be stepped as if it were two."""
    bases = [id(layer) for env in envs for layer in layers(env) if not _inner(layer)]
    if len(set(bases)) < len(bases) or any(user.is_open for user in filter(None, map(_users.get, bases))):
        raise EnvironmentFault(
            "The environment function must make a new environment on each call, but it returns or wraps the same one. "
            "Make it inside the function, or pass the environment itself."
        )
    _users.update(dict.fromkeys(bases, env_batch))


def refuse_running_statistics(env: Any) -> None:
    """Refuses Gymnasium's normalising wrappers, unless they are frozen."""
    flag = "update_running_mean"
    for layer in layers(env):
        name = type(layer).__name__
        if isinstance(layer, AsyncVectorEnv):
            name = "NormalizeObservation or NormalizeReward"
            is_running = layer.call("has_wrapper_attr", flag)[0] and layer.get_attr(flag)[0]
        else:
            is_running = (
                isinstance(layer, gymnasium.Env | VectorEnv) and hasattr(type(layer), flag) and getattr(layer, flag)
            )
        if is_running:
            raise EnvironmentFault(
                f"The environment is wrapped in {name}, whose statistics would be missing from evaluations "
                "and the export. Remove it: training normalises observations and rewards itself, and exports what "
                f"it has measured. To keep statistics of your own, set its {flag} to False."
            )
