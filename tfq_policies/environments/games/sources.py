"""Recognises a game, and makes its copies. PettingZoo and OpenSpiel are imported only for a game of theirs."""

import contextlib
import copy
import pkgutil
import sys
from collections.abc import Callable
from typing import Any

from tfq_policies.environments.base import guarded
from tfq_policies.environments.games.base import Game
from tfq_policies.environments.games.batches import GameBatch, NegamaxBatch, SeatBatch
from tfq_policies.environments.games.traits import probe
from tfq_policies.errors import EnvironmentFault, MissingLibrary

_ADAPTERS = {"pettingzoo": "petting_zoo:PettingZooGame", "open_spiel": "open_spiel:OpenSpielGame"}
_CLASSES = {"pettingzoo": ("pettingzoo", "AECEnv", "ParallelEnv"), "open_spiel": ("pyspiel", "Game")}


def _adapter(library: str) -> Any:
    try:
        return pkgutil.resolve_name(f"{__package__}.{_ADAPTERS[library]}")
    except ModuleNotFoundError as error:
        raise MissingLibrary(f"This game needs {library}. Run: pip install 'tfq-policies[games]'") from error


def _library_of(env: object) -> str | None:
    for library, (module, *names) in _CLASSES.items():
        if module in sys.modules and isinstance(env, tuple(getattr(sys.modules[module], name) for name in names)):
            return library
    return None


def is_game(env: object) -> bool:
    """Says whether `env` is a PettingZoo environment or an OpenSpiel game."""
    return _library_of(env) is not None


def is_game_id(env_id: str) -> bool:
    """Says whether an id is `pettingzoo/ID` or `open_spiel/GAME`."""
    return env_id.partition("/")[0] in _ADAPTERS


def make(env_id: str, /, **arguments: Any) -> Any:
    """Makes the library's own object for a game's id."""
    library, _, name = env_id.partition("/")
    return guarded(f"to start as {env_id!r}", lambda: _adapter(library).load(name, **arguments))


def open_batch(first: Any, make_another: Callable[[], Any] | None, count: int, seed: int | None) -> GameBatch:
    """Returns `count` games like `first`. Without `make_another`, it is the caller's, and deep copies are played."""
    adapt = _adapter(str(_library_of(first)))

    def make_game() -> Game:
        if make_another is None:
            env = guarded("to be copied (give its class, or a function that makes it)", copy.deepcopy, first)
        elif (env := make_another()) is first:
            raise EnvironmentFault("The environment function must make a new environment on each call.")
        return guarded("to start", adapt, env)

    with contextlib.closing(guarded("to start", adapt, first) if make_another else make_game()) as game:
        traits = guarded("in random play", probe, game)
    return (NegamaxBatch if traits.negamax else SeatBatch)(make_game, count, traits, seed)
