"""A game between a person at the terminal and a policy."""

import contextlib
import sys

import numpy as np
import typer

from tfq_policies.environments.games.base import Game
from tfq_policies.environments.games.batches import GameBatch
from tfq_policies.environments.sources import Source, open_batch
from tfq_policies.errors import ConfigError
from tfq_policies.training.matches import MatchBatch
from tfq_policies.training.opponents import ScriptedPlayer
from tfq_policies.training.policy_runner import Policy, PolicyRunner

_VERDICTS = {1: "You win.", 0: "It is a draw.", -1: "You lose."}


class _Person(ScriptedPlayer):
    def choose(self, game: Game, legal: list[int]) -> int:
        state = game.open_spiel_state()
        moves = [str(move) if state is None else f"{move} = {state.action_to_string(move)}" for move in legal]
        print(f"\n{game.describe(game.mover).rstrip()}\nLegal moves: {', '.join(moves)}")
        while (answer := typer.prompt("Your move", type=int)) not in legal:
            print(f"{answer} is not a legal move.")
        return answer


def play(policy: Policy, env: Source, seat: int, seed: int | None) -> None:
    """Plays one game, with `policy` in every seat but the person's, and prints how it ended."""
    with contextlib.closing(open_batch(env)) as like:
        if not isinstance(like, GameBatch):
            raise ConfigError("play needs a turn-based game of PettingZoo or OpenSpiel. Use evaluate for other tasks.")
        if seat >= like.seats:
            raise ConfigError(f"The game has seats 0 to {like.seats - 1}, but --seat is {seat}.")
        with contextlib.closing(MatchBatch(like, 1)) as batch:
            players, seeds = (_Person(batch), PolicyRunner(policy, batch)), np.random.default_rng(seed)
            result = batch.play(*players, 1, seeds, sys.maxsize, first_seat=seat)
            verdict = "" if like.traits.is_shared else f"{_VERDICTS[result.results[0]]} "
            print(f"\n{batch.games[0].describe(seat).rstrip()}\n{verdict}Your return is {result.mean:g}.")
