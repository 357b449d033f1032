"""Matches between a policy and an opponent, in which the policy takes each seat in turn."""

import dataclasses
import math
from collections.abc import Callable
from typing import Protocol, Self

import numpy as np

from tfq_policies.environments.base import FIRST, IDLE, MID
from tfq_policies.environments.games.batches import GameBatch, SeatBatch
from tfq_policies.errors import EnvironmentFault
from tfq_policies.training.evaluation import Evaluation

_MOST_GAMES_AT_ONCE = 100


class Player(Protocol):
    """Chooses an action for each row of a flattened time step. Only those of `FIRST` and `MID` rows are used."""

    def start(self, seed: int) -> None: ...

    def __call__(self, leaves: list[np.ndarray], /) -> list[np.ndarray]: ...


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Match(Evaluation):
    """The policy's return in each game, its seat, and its result: the sign of its lead over the best other seat."""

    seats: tuple[int, ...]
    results: tuple[int, ...]

    @property
    def wins(self) -> int:
        return self.results.count(1)

    @property
    def draws(self) -> int:
        return self.results.count(0)

    @property
    def losses(self) -> int:
        return self.results.count(-1)

    @property
    def score(self) -> float:
        """The share of the points, at 1 for a win and a half for a draw."""
        return (self.wins + self.draws / 2) / self.count

    def tally(self, seat: int | None = None) -> dict[str, int]:
        """Returns the wins, draws and losses, in all or from one seat."""
        results = [result for result, own in zip(self.results, self.seats, strict=True) if seat in (None, own)]
        return {"wins": results.count(1), "draws": results.count(0), "losses": results.count(-1)}

    def summary(self) -> str:
        """Returns the results in words: a line for all the games, and one for each seat."""

        def counts(seat: int | None) -> str:
            return ", ".join(f"{count} {name}" for name, count in self.tally(seat).items())

        overall = f"{counts(None)} in {self.count} games: score {self.score:.1%}, mean return {self.mean:.2f}"
        return "\n".join([overall, *(f"  from seat {seat}: {counts(seat)}" for seat in sorted(set(self.seats)))])

    def __add__(self, other: Self) -> Self:
        names = ("returns", "lengths", "cut_short", "seats", "results")
        return type(self)(**{name: getattr(self, name) + getattr(other, name) for name in names})

    def __repr__(self) -> str:
        return f"Match(wins={self.wins}, draws={self.draws}, losses={self.losses}, mean={self.mean:g})"


class MatchBatch(SeatBatch):
    """Copies of the game of `like`, as many as make a match of `games` cheapest."""

    repeats = False

    def __init__(self, like: GameBatch, games: int) -> None:
        rounds = math.ceil(games / _MOST_GAMES_AT_ONCE)
        super().__init__(like.make_game, math.ceil(games / rounds), like.traits, None)

    @property
    def opening(self) -> int:
        """The random moves with which two opposed policies begin, since they would otherwise repeat one game."""
        return 0 if self.traits.is_shared else min(round(self.traits.length / 5), 8)

    def play(
        self,
        player: Player,
        opponent: Player,
        games: int,
        seeds: np.random.Generator,
        max_moves: int,
        opening: int = 0,
        first_seat: int = 0,
        on_step: Callable[[], None] = lambda: None,
    ) -> Match:
        """Plays so many games, with `opponent` in every other seat. A game counts as it stands after `max_moves`."""
        at_once, rounds = len(self.games), []
        for played in range(0, games, at_once):
            seats = (first_seat + played + np.arange(at_once)) % self.seats
            is_own = np.arange(self.seats) == seats[:, None]
            lengths = self._play_round(
                {player: is_own.ravel(), opponent: ~is_own.ravel()}, seeds, max_moves, opening, on_step
            )
            own = self.returns[is_own]
            others = self.returns.max(axis=1, where=~is_own, initial=-np.inf) if self.seats > 1 else own
            is_cut_short = [not game.is_over for game in self.games]
            rounds.append([own, lengths, is_cut_short, seats, np.sign(own - others).astype(int)])
        returns, moves, cut_short, own_seats, results = (
            tuple(np.concatenate(column)[:games].tolist()) for column in zip(*rounds, strict=True)
        )
        return Match(returns, moves, sum(cut_short), seats=own_seats, results=results)

    def _play_round(
        self,
        rows_of: dict[Player, np.ndarray],
        seeds: np.random.Generator,
        max_moves: int,
        opening: int,
        on_step: Callable[[], None],
    ) -> np.ndarray:
        """Plays each game once, and returns their lengths."""
        lengths, actions = np.zeros(len(self.games), int), np.zeros(self.size, int)
        for player in rows_of:
            player.start(int(seeds.integers(2**31)))
        step_types, *rest = self.reset(int(seeds.integers(2**31)))
        for move in range(max_moves):
            is_to_move = (step_types == FIRST) | (step_types == MID)
            if not is_to_move.any():
                break
            for player, is_own in rows_of.items():
                if (is_own & is_to_move).any():
                    actions = np.where(is_own, player([np.where(is_own, step_types, IDLE), *rest])[0], actions)
            for row in np.flatnonzero(is_to_move).tolist():
                legal = self.legal_actions(row)
                if move < opening and legal.size:
                    actions[row] = seeds.choice(legal)
                if actions[row] not in legal:
                    raise EnvironmentFault(f"In a match, {actions[row]} was played where {legal.tolist()} are legal.")
                lengths[row // self.seats] += 1
            step_types, *rest = self.step([actions])
            on_step()
        if not np.isfinite(self.returns).all():
            raise EnvironmentFault("In a match, the game gave a reward that is NaN or infinite.")
        return lengths
