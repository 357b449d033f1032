"""Learns from random play what kind of game this is, since PettingZoo has no way to say."""

import collections
import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tfq_policies.environments.games.base import Game, ViewReader
from tfq_policies.errors import EnvironmentFault

_MOVES = 3_000
_ENOUGH_REPEATS = 10
_MOST_CODES = 4


class Traits(NamedTuple):
    """What decides how a game is learned.

    Attributes:
        negamax: Whether two seats have opposed rewards and see the whole position, so that their values are opposite.
        needs_seat: Whether a view leaves out whose it is, although that matters.
        is_shared: Whether all seats get the same return.
        total: The sum of the returns, if `negamax` was inferred from its being always the same.
        length: The mean number of moves in a random game.
        complexity: The mean logarithm of the product of the numbers of legal moves in one.
        stake: The mean of half the gap between the best and the worst return, in the random games that have one.
        seat_planes: The axis and the two planes of the seats' pieces, if both see one board and add a piece in turn.
    """

    negamax: bool
    needs_seat: bool
    is_shared: bool
    total: float | None
    length: float
    complexity: float
    stake: float
    seat_planes: tuple[int, int, int] | None


class _Turn(NamedTuple):
    """One random move. Views are flat, `other` is the next seat's view, and `result` is what the move led to."""

    seat: int
    view: np.ndarray
    other: np.ndarray | None
    choices: int
    action: int
    rewards: Sequence[float]
    result: tuple
    ends: bool


def probe(game: Game) -> Traits:
    """Plays the same few thousand random moves on each call, and returns what they show or the game declares."""
    if unknown := set(game.declared) - {"negamax", "needs_seat"}:
        raise EnvironmentFault(f"metadata['self_play'] takes 'negamax' and 'needs_seat', but has {sorted(unknown)}.")
    turns = list(_random_turns(game))
    ends = [index for index, turn in enumerate(turns) if turn.ends]
    returns = np.diff(np.cumsum([turn.rewards for turn in turns], axis=0)[ends], axis=0, prepend=0)
    totals, gaps = returns.sum(axis=1), np.ptp(returns, axis=1)
    is_opposed = game.seats == 2 and gaps.any() and np.allclose(totals, totals[0], atol=1e-5)
    negamax = game.declared.get("negamax", is_opposed and _hides_nothing(turns))
    if negamax and game.seats != 2:
        raise EnvironmentFault(f"negamax is for two seats, but the game has {game.seats}.")
    games = max(len(ends), 1)
    return Traits(
        negamax=bool(negamax),
        needs_seat=game.declared.get("needs_seat", game.seats > 1 and _needs_seat(turns)),
        is_shared=game.seats == 1 or bool(returns.any() and not gaps.any()),
        total=float(totals[0]) if negamax and "negamax" not in game.declared else None,
        length=len(turns) / games,
        complexity=sum(math.log(turn.choices) for turn in turns) / games,
        stake=float(gaps[gaps > 0].mean() / 2) if gaps.any() else 1.0,
        seat_planes=_seat_planes(turns, game.observation_space.shape) if negamax else None,
    )


def _random_turns(game: Game) -> Iterator[_Turn]:
    generator = np.random.default_rng(0)

    def look(seat: int) -> tuple[np.ndarray, np.ndarray]:
        legal, leaves = reader.split(reader(game, seat))
        return np.flatnonzero(legal), np.concatenate([leaf.ravel() for leaf in leaves], dtype=np.float32)

    game.reset(0)
    reader = ViewReader(game, with_seat=False)
    legal, view = look(game.mover)
    for _ in range(_MOVES):
        seat, other = game.mover, None
        if not legal.size:
            raise EnvironmentFault(f"The game gives seat {seat} its turn, but no legal action, not even a pass.")
        with contextlib.suppress(Exception):  # A game need not show anything to a seat that waits, or is out.
            other = look((seat + 1) % game.seats)[1]
        action = int(generator.choice(legal) + game.action_space.start)
        rewards = game.move(action)
        if ends := game.is_over:
            game.reset(int(generator.integers(2**31)))
        before, (legal, view) = (seat, view, other, legal.size, action, rewards), look(game.mover)
        yield _Turn(*before, (rewards[seat], None if ends else (game.mover == seat, view.tobytes())), ends)


def _hides_nothing(turns: Sequence[_Turn]) -> bool:
    """Says whether views came up again, and the opponent's view was then always the same too."""
    seen = collections.defaultdict(list)
    for turn in turns:
        if turn.other is not None:
            seen[turn.seat, turn.view.tobytes()].append(turn.other.tobytes())
    repeats = sum(len(others) - 1 for others in seen.values())
    return repeats >= _ENOUGH_REPEATS and all(len(set(others)) == 1 for others in seen.values())


def _needs_seat(turns: Sequence[_Turn]) -> bool:
    """An export should take the game's own observation, so the seat is added only if nothing speaks against it."""
    return not (_has_own_views(turns) or _is_impartial(turns) or _shows_mover(turns))


def _has_own_views(turns: Sequence[_Turn]) -> bool:
    return any(turn.other is not None and not np.array_equal(turn.view, turn.other) for turn in turns)


def _seat_planes(turns: Sequence[_Turn], shape: tuple[int, ...] | None) -> tuple[int, int, int] | None:
    if shape is None or len(shape) != 3 or _has_own_views(turns):
        return None
    boards, seats = np.reshape([turn.view for turn in turns], (-1, *shape)), [turn.seat for turn in turns]
    for axis in (0, 2):
        pieces = np.moveaxis(boards, 1 + axis, 0).sum(axis=(2, 3))
        for first, second in itertools.permutations(range(len(pieces)), 2):
            if any(seats) and np.array_equal(pieces[first] - pieces[second], seats):
                return axis, first, second
    return None


def _is_impartial(turns: Sequence[_Turn]) -> bool:
    """Says whether different seats made the same move in the same view, and always with the same result, as in Nim."""
    seats, results = collections.defaultdict(set), collections.defaultdict(set)
    for turn in turns:
        move = (turn.view.tobytes(), turn.action)
        seats[move].add(turn.seat)
        results[move].add(turn.result)
    common = [move for move in seats if len(seats[move]) > 1]
    return bool(common) and all(len(results[move]) == 1 for move in common)


def _shows_mover(turns: Sequence[_Turn]) -> bool:
    """Says whether a linear fit reads the mover from the view, as from a flag or from the counts of the pieces."""
    views, seats = np.array([turn.view for turn in turns]), np.array([turn.seat for turn in turns])
    if not np.isfinite(views).all():
        raise EnvironmentFault("The game gave an observation that is NaN or infinite.")
    codes = np.unique(views)
    columns = [views == code for code in codes[1:]] if codes.size <= _MOST_CODES else [views]
    inputs = np.concatenate([np.ones((len(views), 1)), *columns], axis=1)
    is_tested = np.arange(len(views)) >= 0.8 * len(views)
    weights = np.linalg.lstsq(inputs[~is_tested], np.eye(seats.max() + 1)[seats[~is_tested]])[0]
    return bool(np.mean((inputs[is_tested] @ weights).argmax(axis=1) == seats[is_tested]) > 0.99)
