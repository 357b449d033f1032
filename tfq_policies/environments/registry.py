"""Makes an environment from its id."""

import difflib
import functools
import importlib.util
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium

from tfq_policies.environments.base import guarded
from tfq_policies.environments.games import sources as games
from tfq_policies.environments.tensor.base import TensorEnvironment
from tfq_policies.environments.tensor.beacon import Beacon, BeaconAlternatives
from tfq_policies.environments.tensor.classic_control import Acrobot, CartPole, MountainCar
from tfq_policies.environments.tensor.minatar import Breakout
from tfq_policies.environments.tensor.taxi import Taxi
from tfq_policies.errors import EnvironmentFault, MissingLibrary

TENSOR_PREFIX = "xla/"
TENSOR_ENVIRONMENTS: dict[str, type[TensorEnvironment]] = {
    "xla/Acrobot-v1": Acrobot,
    "xla/Beacon-v0": Beacon,
    "xla/BeaconAlternatives-v0": BeaconAlternatives,
    "xla/CartPole-v1": CartPole,
    "xla/MinAtar-Breakout": Breakout,
    "xla/MountainCar-v0": MountainCar,
    "xla/Taxi-v4": Taxi,
}
# Packages that register ids only once they are imported.
_PACKAGES = {"ALE/": "ale_py", "MiniGrid-": "minigrid", "BabyAI-": "minigrid"}


def make(
    env_id: str, render: bool = False, arguments: Mapping[str, Any] | None = None
) -> gymnasium.Env | TensorEnvironment:
    """Makes a Gymnasium id, `module:Id`, `module:Class`, a game or `xla/NAME`, which renders as its Gymnasium twin."""
    maker: Callable[..., Any]
    module, _, name = env_id.rpartition(":")
    own = getattr(guarded(f"to import {module!r}", importlib.import_module, module), name, None) if module else None
    if games.is_game_id(name):
        return games.make(name, **(arguments or {}))
    options = {**(arguments or {}), **({"render_mode": "rgb_array"} if render else {})}
    if env_id in TENSOR_ENVIRONMENTS and not render:
        maker = TENSOR_ENVIRONMENTS[env_id]
    elif callable(own) and not _is_registered(name):
        maker = own
    else:
        name = find(env_id.removeprefix(TENSOR_PREFIX) if env_id in TENSOR_ENVIRONMENTS else env_id)
        # Gymnasium's checker warns of observations that work here, and costs time on each step.
        maker = functools.partial(gymnasium.make, name, disable_env_checker=True)
    return guarded(f"to start as {env_id!r}", functools.partial(maker, **options))


def find(env_id: str) -> str:
    """Imports the module that registers a Gymnasium id or `module:Id`, and returns the id alone."""
    module, _, name = env_id.rpartition(":")
    if not module and not _is_registered(name):
        module = next((package for prefix, package in _PACKAGES.items() if name.startswith(prefix)), "")
        if module and not importlib.util.find_spec(module):
            raise MissingLibrary(f"{name} needs a library that is not installed. Run: pip install {module}")
    if module:
        guarded(f"to import {module!r}", importlib.import_module, module)
    if not _is_registered(name):
        raise EnvironmentFault(_unknown_id_message(name))
    return name


def _is_registered(name: str) -> bool:
    # Gymnasium takes a name without a version to mean the newest.
    return any(name in (known, known.rpartition("-v")[0]) for known in gymnasium.registry)


def _unknown_id_message(name: str) -> str:
    known = {known.lower(): known for known in [*gymnasium.registry, *TENSOR_ENVIRONMENTS]}
    nearest = [known[match] for match in difflib.get_close_matches(name.lower(), known, cutoff=0.7)]
    if name.startswith(TENSOR_PREFIX):
        return f"Unknown environment {name!r}. The tensor environments are {', '.join(TENSOR_ENVIRONMENTS)}."
    suggestion = f" Did you mean {' or '.join(nearest)}?" if nearest else ""
    return f"Unknown environment {name!r}.{suggestion} If a module registers it, write module:{name}."
