"""The players of a match that have no network."""

import abc
import importlib
import random

import numpy as np

from tfq_policies.environments.base import FIRST, MID
from tfq_policies.environments.games.base import Game
from tfq_policies.environments.games.batches import SeatBatch
from tfq_policies.errors import ConfigError, EnvironmentFault

_UCT_EXPLORATION = 2.0  # As in OpenSpiel's own example.
_SEARCH_MEGABYTES = 1_000


class ScriptedPlayer(abc.ABC):
    """Chooses its moves in the games of `batch`, one game at a time."""

    def __init__(self, batch: SeatBatch) -> None:
        self._batch = batch

    def start(self, seed: int) -> None:
        self._random = random.Random(seed)

    def __call__(self, leaves: list[np.ndarray]) -> list[np.ndarray]:
        batch, actions = self._batch, np.zeros(self._batch.size, int)
        for row in np.flatnonzero((leaves[0] == FIRST) | (leaves[0] == MID)).tolist():
            if not (legal := batch.legal_actions(row).tolist()):
                raise EnvironmentFault("In a match, the game gave a seat its turn, but no legal action.")
            actions[row] = self.choose(batch.games[row // batch.seats], legal)
        return [actions]

    @abc.abstractmethod
    def choose(self, game: Game, legal: list[int]) -> int:
        """Returns one of the `legal` moves of the seat whose turn it is."""


class RandomPlayer(ScriptedPlayer):
    """Takes each legal move with the same probability."""

    def choose(self, game: Game, legal: list[int]) -> int:
        return self._random.choice(legal)


class MctsPlayer(ScriptedPlayer):
    """OpenSpiel's Monte Carlo tree search, with one random rollout in each simulation and its solver turned on."""

    def __init__(self, batch: SeatBatch, simulations: int) -> None:
        super().__init__(batch)
        state = batch.games[0].open_spiel_state()
        if state is None:
            raise ConfigError(
                "MCTS needs OpenSpiel (pip install open_spiel), and one of its games or PettingZoo's tic-tac-toe or "
                "Connect Four."
            )
        self._pyspiel, self._game, self._simulations = importlib.import_module("pyspiel"), state.get_game(), simulations
        kind = self._game.get_type()
        if kind.information != kind.Information.PERFECT_INFORMATION:
            raise ConfigError(f"MCTS would see what {kind.short_name} hides from its players. Choose another opponent.")
        if kind.reward_model != kind.RewardModel.TERMINAL:
            raise ConfigError(f"MCTS needs a game that pays only at its end, which {kind.short_name} does not.")

    def start(self, seed: int) -> None:
        rollouts = self._pyspiel.RandomRolloutEvaluator(1, seed)
        self._bot = self._pyspiel.MCTSBot(
            self._game, rollouts, _UCT_EXPLORATION, self._simulations, _SEARCH_MEGABYTES, True, seed, False
        )

    def choose(self, game: Game, legal: list[int]) -> int:
        return self._bot.step(game.open_spiel_state())
