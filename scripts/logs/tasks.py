"""Small masked tasks whose policies can be evaluated exactly, and logs of them. This needs only NumPy and Gymnasium."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable

import gymnasium
import numpy as np

NOISE = {"noisy": 0.3, "good": 0.1, "narrow": 0.0}
"""The share of random legal actions in each quality of log. `good` follows the optimum, and the others the rule."""

END = None
_DRAWS_OF_CLUTTER = 8


@dataclasses.dataclass
class Task:
    """A finite task.

    `outcomes(state, action)` yields the probability, the reward and the next state, or nothing if the action is
    illegal. `rule(state)` is a mediocre choice. An observation is the state, and then `clutter` random numbers.
    """

    states: list
    actions: int
    horizon: int
    starts: list
    outcomes: Callable[..., Iterable[tuple]]
    rule: Callable[..., int]
    clutter: int = 0

    def __post_init__(self):
        number = {state: index for index, state in enumerate([*self.states, END])}
        table = [[list(self.outcomes(state, action)) for action in range(self.actions)] for state in self.states]
        shape = (len(self.states), self.actions, max(len(cell) for row in table for cell in row))
        self.chances, self.rewards, self.successors = np.zeros(shape), np.zeros(shape), np.zeros(shape, int)
        for state, action in np.ndindex(shape[:2]):
            for index, (chance, reward, successor) in enumerate(table[state][action]):
                place = state, action, index
                self.chances[place], self.rewards[place], self.successors[place] = chance, reward, number[successor]
        self.masks = self.chances.sum(axis=-1) > 0
        self.first = np.array([number[state] for state in self.starts])

    def _q_values(self, values):
        return (self.chances * (self.rewards + np.append(values, 0)[self.successors])).sum(axis=-1)

    def value(self, policy):
        """Returns the exact mean return of the probabilities `[states, actions]`."""
        values = np.zeros(len(self.states))
        for _ in range(self.horizon):
            values = (policy * self._q_values(values)).sum(axis=-1)
        return values[self.first].mean()

    @functools.cached_property
    def optimal(self):
        """The best policy that does not count its steps, by value iteration at a discount of 0.995."""
        values = np.zeros(len(self.states))
        for _ in range(1500):
            q_values = np.where(self.masks, self._q_values(0.995 * values), -np.inf)
            values = q_values.max(axis=-1)
        return np.eye(self.actions)[q_values.argmax(axis=-1)]

    @property
    def random(self):
        return self.masks / self.masks.sum(axis=-1, keepdims=True)

    def score(self, mean_return):
        """Returns 0 for the return of random legal actions, and 1 for the optimum."""
        low, high = self.value(self.random), self.value(self.optimal)
        return float((mean_return - low) / (high - low))

    def logged_policy(self, quality):
        rule = np.eye(self.actions)[[self.rule(state) for state in self.states]]
        return (1 - NOISE[quality]) * (self.optimal if quality == "good" else rule) + NOISE[quality] * self.random

    def observe(self, states, rng):
        seen = np.array(self.states)[states]
        if seen.ndim == 1:
            return seen
        return np.hstack([seen, rng.normal(size=(len(seen), self.clutter))]).astype(np.float32)

    def policy_of(self, act):
        """Returns the probabilities of `act(observations, masks)`, over some draws of the clutter."""
        states = np.tile(np.arange(len(self.states)), _DRAWS_OF_CLUTTER if self.clutter else 1)
        actions = act(self.observe(states, np.random.default_rng(0)), self.masks[states])
        assert self.masks[states, actions].all(), "The policy took an illegal action."
        return np.eye(self.actions)[actions].reshape(-1, *self.masks.shape).mean(axis=0)

    def log(self, quality, steps=50_000, seed=0):
        """Returns the arrays of a log, and its `states`."""
        rng, policy = np.random.default_rng(seed), self.logged_policy(quality).cumsum(axis=-1)
        chances, rows, age, state = self.chances.cumsum(axis=-1), [], 0, rng.choice(self.first)
        for draws in rng.uniform(0, 1 - 1e-6, (steps, 2)):
            action = policy[state].searchsorted(draws[0], "right")
            place = state, action, chances[state, action].searchsorted(draws[1], "right")
            age, terminated = age + 1, self.successors[place] == len(self.states)
            rows.append((state, action, self.rewards[place], terminated, age == self.horizon and not terminated))
            age, state = (0, rng.choice(self.first)) if any(rows[-1][3:]) else (age, self.successors[place])
        states, *columns = map(np.array, zip(*rows, strict=True))
        arrays = dict(zip(("actions", "rewards", "terminations", "truncations"), columns, strict=True))
        return arrays | {
            "observations": self.observe(states, rng),
            "action_masks": self.masks[states],
            "states": states,
        }


def _poisson(mean, most):
    chances = [math.exp(-mean) * mean**count / math.factorial(count) for count in range(most)]
    return enumerate([*chances, 1 - sum(chances)])


def inventory():
    """Order lots of 3 for a shelf of 20, under a demand that moves between three levels."""

    def outcomes(state, lots):
        stock, season = state[0] + 3 * lots, state[1]
        for demand, chance in _poisson((1.5, 4, 7)[season], 12) if stock <= 20 else ():
            sold = min(stock, demand)
            reward = 5 * sold - 6 * lots - 6 * (lots > 0) - 0.4 * (stock - sold)
            yield 0.85 * chance, reward, (stock - sold, season)
            yield 0.15 * chance, reward, (stock - sold, (season + 1) % 3)

    states = list(itertools.product(range(21), range(3)))
    return Task(states, 6, 50, states[:15], outcomes, lambda state: 2 * (state[0] < 7))


def dispatch():
    """Serve one of three queues that is not empty. They differ in arrivals, speed and the cost of waiting."""

    def outcomes(queues, served):
        if not queues[served] and (served or any(queues)):
            return
        for *arrivals, done in itertools.product((0, 1), repeat=4):
            odds = zip((*arrivals, done), (0.2, 0.2, 0.15, (0.5, 0.9, 0.7)[served]), strict=True)
            after = [length + new for length, new in zip(queues, arrivals, strict=True)]
            after[served] -= done * (queues[served] > 0)
            cost = np.dot(queues, (1, 2, 4)) + 10 * sum(length > 6 for length in after)
            yield math.prod(p if did else 1 - p for did, p in odds), -cost, tuple(min(length, 6) for length in after)

    states = list(itertools.product(range(7), repeat=3))
    return Task(
        states,
        3,
        100,
        [(1, 1, 1), (3, 0, 2), (0, 4, 1)],
        outcomes,
        lambda queues: int(np.argmax(np.sqrt(queues) * (1, 2, 1.5))),
    )


def pricing():
    """Sell 20 seats in 25 days. The lowest price is not allowed for the last 5 seats."""

    def outcomes(state, choice):
        (seats, days), price = state, (40, 70, 100, 140, 200)[choice]
        mean = 3 * math.exp(-price / (45 + 3.5 * (25 - days)))
        for demand, chance in _poisson(mean, 6) if choice or seats > 5 else ():
            sold = min(seats, demand)
            yield chance, price * sold, (seats - sold, days - 1) if seats > sold and days > 1 else END

    states = list(itertools.product(range(1, 21), range(1, 26)))
    return Task(states, 5, 25, [(20, 25), (14, 25)], outcomes, lambda state: 2 if state[0] < state[1] else 1)


def maintenance():
    """Run, service or replace a machine whose failure is rare and dear. Eight of its ten readings mean nothing."""

    def outcomes(state, action):
        wear, load = state
        for next_load in range(3):
            share = 0.8 if next_load == load else 0.1
            if action == 0:
                risk = 0.5 * (wear / 29) ** 3 * (1 + load) / 3
                yield share * risk, -120, (0, next_load)
                for more in (0, 1 + load):
                    yield share * (1 - risk) / 2, (3 + 2 * load) * (1 - wear / 40), (min(wear + more, 29), next_load)
            elif wear >= 3 and (action == 2 or load < 2):
                yield share, (-4, -25)[action - 1], (max(wear - 6, 0) if action == 1 else 0, next_load)

    states = list(itertools.product(range(30), range(3)))
    return Task(states, 3, 100, states[:30], outcomes, lambda state: 2 * (state[0] >= 22), clutter=8)


def taxi():
    """Gymnasium's Taxi, whose observation is one of 500 categories. The rule is lost in a fifth of them."""
    env = gymnasium.make("Taxi-v4").unwrapped

    def outcomes(state, action):
        if env.action_mask(state)[action]:
            yield from (
                (chance, reward, END if done else after) for chance, after, reward, done in env.P[state][action]
            )

    def rule(state):
        is_lost = np.random.default_rng(state).random() < 0.2
        return int(np.argmax(env.action_mask(state)) if is_lost else task.optimal[state].argmax())

    task = Task(list(range(500)), 6, 200, np.flatnonzero(env.initial_state_distrib).tolist(), outcomes, rule)
    return task


def crossing():
    """Cross a slippery 12 by 12 field with pits, for a prize that only the far corner pays."""
    pits = {(row, column) for row, column in np.ndindex(12, 12) if (3 * row + 5 * column) % 13 == 4 and 0 < row < 11}

    def moved(state, action):
        return tuple(np.clip(np.add(state, ((0, 1), (1, 0), (0, -1), (-1, 0))[action]), 0, 11).tolist())

    def outcomes(state, action):
        for turn, chance in ((0, 0.9), (1, 0.05), (3, 0.05)) if moved(state, action) != state else ():
            after = moved(state, (action + turn) % 4)
            yield chance, float(after == (11, 11)), END if after in pits or after == (11, 11) else after

    def rule(state):
        ahead = [action for action in (0, 1) if moved(state, action) != state]
        return min(ahead, key=lambda action: (moved(state, action) in pits, state[1 - action]))

    states = [state for state in np.ndindex(12, 12) if state not in pits and state != (11, 11)]
    return Task(states, 4, 100, [(0, 0), (0, 1), (1, 0)], outcomes, rule)


TUNED_ON = (inventory, maintenance, taxi, crossing)
SET_ASIDE = (dispatch, pricing)
TASKS = {make.__name__: functools.cache(make) for make in (*TUNED_ON, *SET_ASIDE)}
