"""The suite on which the defaults are judged. Those that are `HELD_OUT` played no part in choosing them."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers

from scripts.learning import finite_tasks
from scripts.learning.finite_tasks import FiniteEnv, FiniteTask, ToyText, built

type Act = Callable[[np.ndarray, np.ndarray | None], np.ndarray]
"""Maps a batch of observations, and their masks if any, to actions."""

_EPISODE_SEEDS = 1_000_000


@dataclasses.dataclass(frozen=True)
class Played:
    """A task that is scored on fresh episodes, between the return of `random` play and the `best` known."""

    make: Callable[[], gymnasium.Env]
    random: float
    best: float
    episodes: int = 100

    def mean_return(self, act: Act) -> float:
        envs = [self.make() for _ in range(min(self.episodes, 100))]
        total = 0.0
        for first in range(0, self.episodes, len(envs)):
            seen = {env: env.reset(seed=_EPISODE_SEEDS + first + number)[0] for number, env in enumerate(envs)}
            while seen:
                for env, action in zip(list(seen), act(np.array(list(seen.values())), None), strict=True):
                    seen[env], reward, terminated, truncated, _ = env.step(action)
                    total += reward
                    if terminated or truncated:
                        del seen[env]
        return total / self.episodes


class Solved:
    """A finite task, on which a policy is scored exactly."""

    def __init__(self, kind: Callable[..., FiniteTask], *arguments: Any) -> None:
        self._kind, self._arguments = kind, arguments

    @property
    def _task(self) -> FiniteTask:
        return built(self._kind, *self._arguments)

    def make(self) -> gymnasium.Env:
        if self._kind is ToyText:
            return gymnasium.make(self._arguments[0], max_episode_steps=self._arguments[1], disable_env_checker=True)
        return FiniteEnv(self._task)

    @property
    def random(self) -> float:
        return self._task.random_value()

    @functools.cached_property
    def best(self) -> float:
        return self._task.best_value()

    def mean_return(self, act: Act) -> float:
        task = self._task
        return task.value_of_actions(act(task.observations, task.legal if task.is_masked else None))


def _gymnasium(env_id: str) -> Callable[[], gymnasium.Env]:
    return functools.partial(gymnasium.make, env_id, disable_env_checker=True)


def _door_key() -> gymnasium.Env:
    from minigrid.wrappers import ImgObsWrapper

    return ImgObsWrapper(gymnasium.make("MiniGrid-DoorKey-5x5-v0"))


def _cart_pole_in_other_units() -> gymnasium.Env:
    """In the manner of bsuite's scale variants, but the observations change too."""
    scale, offset = np.float32([1e3, 1e-2, 57.3, 1e4]), np.float32([5e3, 0, 90, -2e4])
    space = gymnasium.spaces.Box(-np.inf, np.inf, [4])
    env = wrappers.TransformObservation(gymnasium.make("CartPole-v1"), lambda seen: seen * scale + offset, space)
    return wrappers.TransformReward(env, lambda reward: reward / 1000)


def _blackjack() -> gymnasium.Env:
    env = gymnasium.make("Blackjack-v1")
    return wrappers.TransformObservation(env, np.array, gymnasium.spaces.MultiDiscrete([32, 11, 2]))


# Where it cannot be computed, the best is a round figure at or above the best that we have seen published.
TUNING = {
    "CartPole": Played(_gymnasium("CartPole-v1"), 22.8, 500),
    "Acrobot": Played(_gymnasium("Acrobot-v1"), -500, -62),
    "MountainCar": Played(_gymnasium("MountainCar-v0"), -200, -98),
    "LunarLander": Played(_gymnasium("LunarLander-v3"), -187, 285),
    "DoorKey-5x5": Played(_door_key, 0.04, 0.965, 50),
    "Taxi": Solved(ToyText, "Taxi-v4", 200),
    "FrozenLake8x8": Solved(ToyText, "FrozenLake8x8-v1", 200),
    "Inventory": Solved(finite_tasks.Inventory),
    "TwoProducts": Solved(finite_tasks.TwoProducts),
    "NoisyMdp": Solved(finite_tasks.NoisyMdp),
    "NoisyCatch": Solved(finite_tasks.NoisyCatch),
    "DeepSea": Solved(finite_tasks.DeepSea),
}
HELD_OUT = {
    "CartPoleUnits": Played(_cart_pole_in_other_units, 0.0228, 0.5),
    "Blackjack": Played(_blackjack, -0.395, -0.043, 50_000),
    "CliffSlippery": Solved(ToyText, "CliffWalkingSlippery-v1", 200),
    "Packing": Solved(finite_tasks.Packing),
    "Machines": Solved(finite_tasks.Machines),
    "NoisyBandit": Solved(finite_tasks.NoisyBandit),
}
TASKS: dict[str, Played | Solved] = TUNING | HELD_OUT
