"""Tasks with few enough states that any policy's return, and the best, can be computed exactly.

Catch, the deep sea and the bandit follow their descriptions in bsuite's paper (Osband et al., 2020).
"""

import abc
import functools
import itertools
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from scipy import sparse, stats

type Outcome = tuple[float, Hashable | None, float]
"""A probability, the next state or None at a termination, and the reward."""


class FiniteTask(abc.ABC):
    """A task as tables, which a subclass describes state by state."""

    observation_space: gymnasium.Space
    action_space: gymnasium.Space
    time_limit = 100
    noise = 0.0
    is_masked = False

    @abc.abstractmethod
    def starts(self) -> list[Any]:
        """Returns the equally likely first states."""

    @abc.abstractmethod
    def outcomes(self, state: Any, action: Any) -> Iterable[Outcome]:
        """Gives nothing for an illegal action."""

    def observe(self, state: Any) -> Any:
        return state

    def __init__(self) -> None:
        sizes = getattr(self.action_space, "nvec", None)
        actions = range(self.action_space.n) if sizes is None else list(np.ndindex(*sizes))
        states = list(dict.fromkeys(self.starts()))
        numbers: dict[Hashable, int] = {None: -1} | {state: number for number, state in enumerate(states)}
        self.first, self.table = [numbers[state] for state in self.starts()], []
        for state in states:  # It grows as states are found.
            for action in actions:
                found = list(self.outcomes(state, action))
                for after in (after for _, after, _ in found if after not in numbers):
                    numbers[after] = len(states)
                    states.append(after)
                self.table.append(np.array([(p, numbers[after], r) for p, after, r in found]).reshape(-1, 3).T)
        self.observations = np.array([self.observe(state) for state in states], self.observation_space.dtype)
        self.legal = np.reshape([row.size > 0 for row in self.table], (len(states), -1))
        self._rewards = np.reshape([row[0] @ row[2] for row in self.table], self.legal.shape)
        rows = np.repeat(np.arange(len(self.table)), [row.shape[1] for row in self.table])
        chances, afters, _ = np.concatenate(self.table, axis=1)
        moves = (chances[afters >= 0], (rows[afters >= 0], afters[afters >= 0].astype(int)))
        self._moves = sparse.csr_array(moves, shape=(len(self.table), len(states)))

    def number(self, action: Any) -> Any:
        """Returns the columns of the tables that actions stand for."""
        return (
            action
            if isinstance(self.action_space, Discrete)
            else np.ravel_multi_index(action.T, self.action_space.nvec)
        )

    def _q_values(self, values: np.ndarray) -> np.ndarray:
        return np.where(self.legal, self._rewards + (self._moves @ values).reshape(self.legal.shape), -1e18)

    def value(self, chances: np.ndarray) -> float:
        """Returns the mean return of the policy with these chances of each action in each state."""
        values = np.zeros(len(self.legal))
        for _ in range(self.time_limit):
            values = (chances * self._q_values(values)).sum(axis=1)
        return values[self.first].mean()

    def value_of_actions(self, actions: np.ndarray) -> float:
        return self.value(np.eye(self.legal.shape[1])[self.number(actions)])

    def random_value(self) -> float:
        return self.value(self.legal / self.legal.sum(axis=1, keepdims=True))

    def best_value(self) -> float:
        """The time is not observed, so this is the best return of the policies that are optimal for some discount."""

        def optimal(gamma: float) -> np.ndarray:
            values = np.zeros(len(self.legal))
            for _ in range(int(4 / (1 - gamma))):
                values = self._q_values(gamma * values).max(axis=1)
            return np.eye(self.legal.shape[1])[self._q_values(gamma * values).argmax(axis=1)]

        return max(self.value(optimal(gamma)) for gamma in (0.95, 0.99, 0.997))


class FiniteEnv(gymnasium.Env):
    """Plays a `FiniteTask`."""

    def __init__(self, task: FiniteTask) -> None:
        self._task, self.observation_space, self.action_space = task, task.observation_space, task.action_space

    def _seen(self) -> tuple[Any, dict[str, Any]]:
        task = self._task
        return task.observations[self._state], {"action_mask": task.legal[self._state]} if task.is_masked else {}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._state, self._steps = self._task.first[self.np_random.integers(len(self._task.first))], 0
        return self._seen()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        task = self._task
        chances, afters, rewards = task.table[self._state * task.legal.shape[1] + task.number(action)]
        drawn = chances.cumsum()[:-1].searchsorted(self.np_random.random())
        ends, self._steps = bool(afters[drawn] < 0), self._steps + 1
        self._state = self._state if ends else int(afters[drawn])
        reward = float(rewards[drawn] + task.noise * self.np_random.normal())
        observation, info = self._seen()
        return observation, reward, ends, self._steps >= task.time_limit, info


def _demands(mean: float, most: int) -> list[tuple[int, float]]:
    chances = stats.poisson.pmf(range(most + 1), mean)
    return list(enumerate(chances / chances.sum()))


class Inventory(FiniteTask):
    """Orders arrive a day later, and must fit the store. Demand is higher on two days of the week."""

    observation_space, action_space = Box(0, 30, [3]), Discrete(13)
    is_masked, time_limit = True, 56
    _weekday, _weekend = _demands(3, 9), _demands(7, 14)

    def starts(self) -> list[Any]:
        return [(8, 0, 0)]

    def outcomes(self, state: Any, action: Any) -> Iterable[Outcome]:
        stock, coming, day = state
        for demand, chance in (self._weekend if day > 4 else self._weekday) if stock + coming + action <= 24 else ():
            sold = min(stock, demand)
            profit = 90 * sold - 40 * action - 100 * (action > 0) - 4 * (stock - sold)
            yield chance, (stock - sold + coming, action, (day + 1) % 7), profit


class TwoProducts(FiniteTask):
    """Two order quantities, which share the cost of a delivery."""

    observation_space, action_space = Box(0, 9, [2], np.int64), MultiDiscrete([5, 5])
    time_limit, _pairs = 50, list(itertools.product(_demands(1.5, 4), _demands(2, 5)))

    def starts(self) -> list[Any]:
        return [(3, 3)]

    def outcomes(self, state: Any, action: Any) -> Iterable[Outcome]:
        first, second = (min(have + more, 9) for have, more in zip(state, action, strict=True))
        cost = 2 * action[0] + 1.5 * action[1] + 2 * any(action) + 0.25 * (first + second)
        for (wanted, chance), (also, other) in self._pairs:
            sold = min(first, wanted), min(second, also)
            yield chance * other, (first - sold[0], second - sold[1]), 6 * sold[0] + 4 * sold[1] - cost


class NoisyMdp(FiniteTask):
    """Random transitions, masks and rewards, with noise on the rewards."""

    observation_space, action_space, is_masked, noise, time_limit = Discrete(50), Discrete(6), True, 1.0, 50

    def starts(self) -> list[Any]:
        return list(range(50))

    def outcomes(self, state: Any, action: Any) -> Iterable[Outcome]:
        rng = np.random.default_rng([state, action])
        if action == state % 6 or rng.random() < 0.6:
            yield from zip(rng.dirichlet([1] * 3), rng.integers(50, size=3).tolist(), [rng.normal()] * 3, strict=True)


class NoisyCatch(FiniteTask):
    """A paddle catches a falling ball, and every reward has noise."""

    observation_space, action_space, noise = Box(0, 1, [10, 5]), Discrete(3), 1.0

    def starts(self) -> list[Any]:
        return [(0, column, 2) for column in range(5)]

    def outcomes(self, state: Any, action: Any) -> Iterable[Outcome]:
        row, column, paddle = state[0] + 1, state[1], min(max(state[2] + action - 1, 0), 4)
        yield (1, (row, column, paddle), 0) if row < 9 else (1, None, 1 if column == paddle else -1)

    def observe(self, state: Any) -> Any:
        board = np.zeros([10, 5])
        board[state[:2]] = board[9, state[2]] = 1
        return board


class DeepSea(FiniteTask):
    """Only twelve moves to the right in a row pay, each costs a little, and the two actions swap from cell to cell."""

    observation_space, action_space = Box(0, 1, [12, 12]), Discrete(2)
    _right = np.random.default_rng(0).integers(2, size=(12, 12))

    def starts(self) -> list[Any]:
        return [(0, 0)]

    def outcomes(self, state: Any, action: Any) -> Iterable[Outcome]:
        is_right = action == self._right[state]
        after = (state[0] + 1, max(state[1] + (1 if is_right else -1), 0))
        yield 1, after if after[0] < 12 else None, (after[1] == 12) - is_right * 0.01 / 12

    def observe(self, state: Any) -> Any:
        return np.outer(*np.eye(12)[list(state)])


class NoisyBandit(FiniteTask):
    """Eleven arms that pay from 0 to 1, with noise."""

    observation_space, action_space, noise = Box(0, 1, [1]), Discrete(11), 1.0

    def starts(self) -> list[Any]:
        return [(1,)]

    def outcomes(self, state: Any, action: Any) -> Iterable[Outcome]:
        yield 1, None, (4 * action + 3) % 11 / 10


class Packing(FiniteTask):
    """Twenty parcels come one by one. Each is turned away, or put in one of two vans in which it fits."""

    observation_space, action_space, is_masked = Box(0, 1000, [5]), Discrete(3), True
    _parcels = ((2, 30), (3, 80), (4, 50), (5, 150), (7, 120))

    def starts(self) -> list[Any]:
        return [(12, 9, *parcel, 20) for parcel in self._parcels]

    def outcomes(self, state: Any, action: Any) -> Iterable[Outcome]:
        first, second, weight, fee, left = state
        room = (first - weight * (action == 1), second - weight * (action == 2))
        for parcel in self._parcels if min(room) >= 0 else ():
            yield 1 / len(self._parcels), (*room, *parcel, left - 1) if left > 1 else None, fee * (action > 0)


class Machines(FiniteTask):
    """Three machines wear out. Each is run gently, run hard or repaired, and a second repair at once costs extra."""

    observation_space, action_space, time_limit = MultiDiscrete([4] * 3), MultiDiscrete([3] * 3), 60

    def starts(self) -> list[Any]:
        return [(0, 0, 0)]

    def outcomes(self, state: Any, action: Any) -> Iterable[Outcome]:
        def own(wear: int, choice: int) -> list[tuple[float, int, float]]:
            output, chance = (1.0, 1.5, 0.0)[choice] * (10, 8, 5, 0)[wear], (0.1, 0.45, 0.0)[choice]
            return [(1, 0, -6)] if choice == 2 else [(1 - chance, wear, output), (chance, min(wear + 1, 3), output)]

        for parts in itertools.product(*map(own, state, action, strict=True)):
            chances, after, rewards = zip(*parts, strict=True)
            yield np.prod(chances), after, sum(rewards) - 5 * max(action.count(2) - 1, 0)


class ToyText(FiniteTask):
    """One of Gymnasium's tabular tasks, read from its own transition table. It is trained on as Gymnasium gives it."""

    def __init__(self, env_id: str, time_limit: int) -> None:
        self._env, self.time_limit = gymnasium.make(env_id).unwrapped, time_limit
        self.observation_space, self.action_space = self._env.observation_space, self._env.action_space
        self.is_masked = hasattr(self._env, "action_mask")
        super().__init__()

    def starts(self) -> list[Any]:
        return np.flatnonzero(self._env.initial_state_distrib).tolist()

    def outcomes(self, state: Any, action: Any) -> Iterable[Outcome]:
        if not self.is_masked or self._env.action_mask(state)[action]:
            yield from ((p, None if ends else int(after), r) for p, after, r, ends in self._env.P[state][action])


@functools.cache
def built(kind: Callable[..., FiniteTask], *arguments: Any) -> FiniteTask:
    return kind(*arguments)
