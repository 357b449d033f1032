"""OpenSpiel's games."""

import difflib
import random
from typing import Any

import gymnasium
import numpy as np
import pyspiel
from open_spiel.python import observation

from tfq_policies.environments.games.base import Game, simultaneous
from tfq_policies.errors import EnvironmentFault, SpecError

_Type = pyspiel.GameType


class OpenSpielGame(Game):
    """A `pyspiel.Game`. A seat sees its observation tensor, or its information state if something is hidden."""

    @staticmethod
    def load(name: str, /, **arguments: Any) -> pyspiel.Game:
        """Loads a game. Its parameters may also follow its name, as in `connect_four(rows=5)`."""
        parameters = pyspiel.game_parameters_from_string(name)
        stem, known = parameters.pop("name", name), pyspiel.registered_names()
        if stem not in known:
            nearest = difflib.get_close_matches(stem, known)
            suggestion = f" Did you mean {' or '.join(nearest)}?" if nearest else ""
            raise EnvironmentFault(f"OpenSpiel has no game {stem!r}.{suggestion}")
        return pyspiel.load_game(stem, parameters | arguments)

    def __init__(self, game: pyspiel.Game) -> None:
        kind = game.get_type()
        if kind.dynamics != _Type.Dynamics.SEQUENTIAL:
            raise simultaneous(kind.short_name)
        self._game, self.seats = game, game.num_players()
        self._is_open = kind.information == _Type.Information.PERFECT_INFORMATION
        is_opposed = kind.utility in (_Type.Utility.ZERO_SUM, _Type.Utility.CONSTANT_SUM)
        self.declared = {"negamax": self.seats == 2 and is_opposed and self._is_open}
        if kind.provides_information_state_tensor and not (self._is_open and kind.provides_observation_tensor):
            shape, recall = game.information_state_tensor_shape(), observation.INFO_STATE_OBS_TYPE
        elif kind.provides_observation_tensor:
            shape, recall = game.observation_tensor_shape(), None
        else:
            raise SpecError(f"{kind.short_name} gives no tensor for a network to read.")
        # An observer writes into one array, which is ten times as fast as the list that a state gives.
        self._observer = observation.make_observation(game, recall)
        self._tensor = self._observer.tensor.reshape(shape)
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, shape)
        self.action_space = gymnasium.spaces.Discrete(game.num_distinct_actions())
        self._has_chance, self._chance = kind.chance_mode != _Type.ChanceMode.DETERMINISTIC, random.Random()

    def reset(self, seed: int) -> None:
        if self._has_chance:
            self._chance.seed(seed)
        self.is_over, self._returns = True, [0.0] * self.seats
        while self.is_over:  # A deal may leave nothing to decide.
            self._state = self._game.new_initial_state()
            self._find_mover()

    def move(self, action: int) -> list[float]:
        self._state.apply_action(action)
        self._find_mover()
        before, self._returns = self._returns, self._state.returns()
        return [now - then for now, then in zip(self._returns, before, strict=True)]

    def _find_mover(self) -> None:
        state = self._state
        while self._has_chance and state.is_chance_node():
            outcomes, probabilities = zip(*state.chance_outcomes(), strict=True)
            state.apply_action(self._chance.choices(outcomes, probabilities)[0])
        self.is_over = state.is_terminal()
        if not self.is_over:
            self.mover = state.current_player()

    def view(self, seat: int) -> tuple[np.ndarray, np.ndarray]:
        self._observer.set_from(self._state, seat)
        mask = np.zeros(self.action_space.n, bool)
        mask[self._state.legal_actions(seat)] = True
        return self._tensor, mask

    def describe(self, seat: int) -> str:
        if self._is_open or self.is_over:
            return str(self._state)
        return self._observer.string_from(self._state, seat) or str(self.view(seat)[0])

    def open_spiel_state(self) -> pyspiel.State:
        return self._state
