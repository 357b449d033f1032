"""Copies of a game as an `EnvBatch`, with a row for each game or a row for each seat."""

import math
import random
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, Self

import numpy as np

from tfq_policies.environments import spaces
from tfq_policies.environments.base import FIRST, IDLE, LAST, MID, EnvBatch, guarded
from tfq_policies.environments.games.base import Game, ViewReader
from tfq_policies.environments.games.traits import Traits
from tfq_policies.errors import EnvironmentFault


class GameBatch(EnvBatch):
    """`count` games from `make_game`. This is what the two kinds of row share."""

    mask_source = "the game's legal moves"

    def __init__(self, make_game: Callable[[], Game], count: int, traits: Traits, seed: int | None) -> None:
        self.games = games = [make_game() for _ in range(count)]
        self.make_game, self.traits, self.seats = make_game, traits, games[0].seats
        super().__init__(size := count * self._rows_of_a_game(), seed, games)
        guarded("in reset", games[0].reset, 0)
        self._read = ViewReader(games[0], traits.needs_seat)
        self.observation_spec, self.action_spec = self._read.spec, spaces.action_spec(games[0].action_space)
        # A row that has nothing new to show keeps its last view, so each starts with a possible one.
        self._views = [np.repeat(leaf[None], size, axis=0) for leaf in self._read(games[0], games[0].mover)]
        self._seeds = random.Random()

    def resized(self, count: int, seed: int | None) -> Self:
        """Closes these games, and returns `count` others."""
        self.close()
        return type(self)(self.make_game, count, self.traits, seed)

    def _rows_of_a_game(self) -> int:
        return 1

    def legal_actions(self, row: int) -> np.ndarray:
        """Returns the actions that are legal in a row's latest view."""
        legal = self._read.split([leaf[row] for leaf in self._views])[0]
        return np.flatnonzero(legal) + self.games[0].action_space.start

    def _show(self, row: int, game: Game, seat: int) -> None:
        for leaves, leaf in zip(self._views, self._read(game, seat), strict=True):
            leaves[row] = leaf

    def _deal(self, game: Game) -> None:
        # Each game gets a seed, since many an environment draws from the system's entropy without one.
        game.reset(self._seeds.getrandbits(31))

    def _time_step(self, step_types: Any, rewards: Any, discounts: Any) -> list[np.ndarray]:
        fields = np.array(step_types, np.int32), np.array(rewards, np.float32), np.array(discounts, np.float32)
        return [*fields, *(leaves.copy() for leaves in self._views)]

    def _reseed(self, seed: int | None) -> None:
        if seed is not None:
            self._seeds.seed(int(seed))

    def _render(self) -> NoReturn:
        raise EnvironmentFault("A turn-based game cannot be recorded. Watch it with the play command.")


class NegamaxBatch(GameBatch):
    """A row for each game of two opposed seats. It shows the view of whoever is to move, and the last mover's reward.

    The discount is -1 when the turn passes and 1 when the same seat moves again. Any return that multiplies by
    the discounts is therefore a negamax return, with no further change to the target.
    """

    def _reset(self, seed: int | None) -> list[np.ndarray]:
        self._reseed(seed)
        self._totals = [0.0] * self.size
        return self._time_step(*zip(*map(self._start, range(self.size)), strict=True))

    def _step(self, actions: Sequence[np.ndarray]) -> list[np.ndarray]:
        outcomes = [self._move(row, action) for row, action in enumerate(actions[0].tolist())]
        return self._time_step(*zip(*outcomes, strict=True))

    def _start(self, row: int) -> tuple[int, float, float]:
        game, self._totals[row] = self.games[row], 0.0
        self._deal(game)
        self._show(row, game, game.mover)
        return FIRST, 0.0, 1.0

    def _move(self, row: int, action: int) -> tuple[int, float, float]:
        game = self.games[row]
        if game.is_over:
            return self._start(row)
        seat = game.mover
        rewards = game.move(action)
        self._totals[row] += sum(rewards)
        # Half the difference is the mover's own reward if they sum to 0, and also suits 1 for a win and 0 for a loss.
        reward = (rewards[seat] - rewards[1 - seat]) / 2
        if game.is_over and not game.is_truncated(game.mover):
            self._check_total(self._totals[row])
            return LAST, reward, 0.0
        self._show(row, game, game.mover)
        return LAST if game.is_over else MID, reward, 1.0 if game.mover == seat else -1.0

    def _check_total(self, total: float) -> None:
        expected = self.traits.total
        if expected is not None and not math.isclose(total, expected, abs_tol=1e-4):
            raise EnvironmentFault(
                f"The two returns summed to {expected:g} in random play, but to {total:g} in a later game. Set its "
                "metadata['self_play'] to {'negamax': False}, or to {'negamax': True} to play for the difference."
            )


class SeatBatch(GameBatch):
    """A row for each seat of each game, which is `IDLE` while others move. Row `r` is seat `r % seats`.

    A seat's reward is all that it got since its last move. Unless the batch `repeats`, a finished game stays idle.

    Attributes:
        returns: Each seat's return in the present games, `[games, seats]`.
    """

    repeats = True

    def _rows_of_a_game(self) -> int:
        return self.seats

    def _reset(self, seed: int | None) -> list[np.ndarray]:
        self._reseed(seed)
        self.returns = np.zeros((len(self.games), self.seats))
        self._reported, self._has_moved = np.zeros(self.size), np.zeros(self.size, bool)
        return self._advance(None)

    def _step(self, actions: Sequence[np.ndarray]) -> list[np.ndarray]:
        return self._advance(actions[0].tolist())

    def _advance(self, actions: list[int] | None) -> list[np.ndarray]:
        """Makes one move in each game. Without `actions`, it starts them all."""
        step_types, discounts = np.full(self.size, IDLE), np.ones(self.size)
        for index, game in enumerate(self.games):
            rows = range(index * self.seats, (index + 1) * self.seats)
            if actions is not None and not game.is_over:
                self._has_moved[rows[game.mover]] = True
                self.returns[index] += game.move(actions[rows[game.mover]])
            elif actions is None or self.repeats:
                self._deal(game)
                self.returns[index], self._has_moved[rows] = 0, False
            else:
                continue
            if not game.is_over:
                row = rows[game.mover]
                step_types[row] = MID if self._has_moved[row] else FIRST
                self._show(row, game, game.mover)
                continue
            for seat, row in enumerate(rows):
                if self._has_moved[row]:
                    step_types[row], discounts[row] = LAST, game.is_truncated(seat)
                    if discounts[row]:
                        self._show(row, game, seat)
        returns = self.returns.ravel()
        rewards = np.where((step_types == MID) | (step_types == LAST), returns - self._reported, 0)
        self._reported = np.where(step_types == IDLE, self._reported, returns)
        return self._time_step(step_types, rewards, discounts)
