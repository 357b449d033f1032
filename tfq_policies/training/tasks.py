"""Builds the environments that a run's settings describe: arguments, wrappers and the entries to observe."""

import functools
import pkgutil
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv

from tfq_policies.core.specs import ACTION_MASK
from tfq_policies.environments import registry, sources
from tfq_policies.environments.atari import AtariGame
from tfq_policies.environments.base import guarded
from tfq_policies.environments.games import sources as games
from tfq_policies.environments.sources import Source
from tfq_policies.environments.tensor.base import TensorEnvironment
from tfq_policies.errors import ConfigError
from tfq_policies.runs.config import Config

_WHOLE_GAMES = {"episodic_life": False, "reward_clipping": False}


def training_source(env: Source, config: Config) -> Source:
    """Returns what to train on, which is `env` itself if no setting changes it."""
    return _source(env, config.env_args, config.wrappers, config, render=False)


def evaluation_source(env: Source, config: Config, render: bool = False) -> Source:
    """Returns what to evaluate on. Unless `eval_env` is set, a ready instance gives the training's own environment."""
    if not config.eval_env and not sources.can_copy(env) and config.eval_wrappers != "same":
        raise ConfigError("eval_wrappers needs a second environment. Give an id or a function, or set eval_env.")
    env = config.eval_env or env
    arguments = {**config.env_args, **(_WHOLE_GAMES if config.preprocesses_atari(env) else {}), **config.eval_env_args}
    return _source(
        env, arguments, config.wrappers if config.eval_wrappers == "same" else config.eval_wrappers, config, render
    )


def _source(env: Any, arguments: Mapping[str, Any], wrappers: tuple[Any, ...], config: Config, render: bool) -> Source:
    changes = [_wrapper(entry) for entry in wrappers]
    if config.observation_keys or config.drop_observation_keys:
        changes.append(functools.partial(_with_keys, config.observation_keys, config.drop_observation_keys))
    if not (arguments or changes or config.preprocesses_atari(env)):
        return env
    if arguments and not (isinstance(env, str) or callable(env)):
        raise ConfigError("env_args are for making an environment, but this one is ready. Give an id or a function.")

    def make() -> Any:
        made: Any
        if config.preprocesses_atari(env):
            made = guarded(f"to start as {env!r}", functools.partial(AtariGame, registry.find(env), **arguments))
        elif isinstance(env, str):
            made = registry.make(env, render, arguments)
        else:
            made = sources.make(functools.partial(env, **arguments) if arguments else env)
        if changes and isinstance(made, TensorEnvironment):
            raise ConfigError("A tensor environment takes no wrappers or observation keys. Change its class instead.")
        return functools.reduce(lambda inner, change: change(inner), changes, made)

    is_tensor = isinstance(env, TensorEnvironment) or (isinstance(env, str) and env.startswith(registry.TENSOR_PREFIX))
    return make if sources.can_copy(env) and not is_tensor else make()


def _wrapper(entry: Any) -> Callable[[Any], Any]:
    """Imports an entry of `wrappers` now, and returns the function that applies it."""
    name, arguments = next(iter(entry.items())) if isinstance(entry, Mapping) else (entry, {})
    try:
        wrap = name if callable(name) else pkgutil.resolve_name(name if ":" in name else f"gymnasium.wrappers:{name}")
    except Exception as error:
        raise ConfigError(
            f"Cannot import the wrapper {name!r}: {error}. Write module:name, or the name of one of Gymnasium's."
        ) from error

    def apply(env: Any) -> Any:
        try:
            wrapped = wrap(env, **arguments)
        except Exception as error:
            raise ConfigError(f"The wrapper {name!r} failed: {type(error).__name__}: {error}") from error
        if not (isinstance(wrapped, sources.Instance) or games.is_game(wrapped)):
            raise ConfigError(f"The wrapper {name!r} must return an environment, but gave {wrapped!r}.")
        return wrapped

    return apply


def _with_keys(keep: tuple[str, ...], drop: tuple[str, ...], env: Any) -> Any:
    """Returns `env` with only some entries of its observation. The action mask stays unless it is dropped by name."""
    is_vector = isinstance(env, VectorEnv)
    space = env.single_observation_space if is_vector else getattr(env, "observation_space", None)
    if not isinstance(space, gymnasium.spaces.Dict):
        raise ConfigError(f"Observation keys need a Gymnasium Dict space, but the observation space is {space}.")
    if unknown := [key for key in (*keep, *drop) if key not in space.keys()]:  # noqa: SIM118
        raise ConfigError(f"The observation has no entry {unknown[0]!r}. Its entries are {list(space)}.")
    keys = [key for key in space if key not in drop and (not keep or key in (*keep, ACTION_MASK))]
    if set(keys) <= {ACTION_MASK}:
        raise ConfigError(f"None of the observation's entries {list(space)} is left to learn from.")
    return (gymnasium.wrappers.vector if is_vector else gymnasium.wrappers).FilterObservation(env, keys)
