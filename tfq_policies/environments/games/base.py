"""The interface to one copy of a turn-based game, and how its views are read."""

import abc
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from tfq_policies.core import specs
from tfq_policies.environments import spaces
from tfq_policies.environments.base import leaf_reader
from tfq_policies.environments.masks import MaskReader
from tfq_policies.errors import EnvironmentFault, SpecError

SEAT, VIEW = "seat", "view"


class Game(abc.ABC):
    """One copy of a game in which the seats, numbered from 0, move one at a time.

    Attributes:
        observation_space: The space of each seat's view, without its mask.
        declared: Those fields of `Traits` that the game states itself.
        mover: The seat whose turn it is.
    """

    seats: int
    observation_space: gymnasium.Space
    action_space: gymnasium.spaces.Discrete
    declared: Mapping[str, bool]
    mover: int
    is_over: bool

    @abc.abstractmethod
    def reset(self, seed: int) -> None:
        """Starts a new game, and plays on to the first decision."""

    @abc.abstractmethod
    def move(self, action: int) -> Sequence[float]:
        """Makes the mover's move, and returns each seat's reward up to the next decision."""

    @abc.abstractmethod
    def view(self, seat: int) -> tuple[Any, Any]:
        """Returns what a seat sees and its action mask, which may be None. The next call may overwrite them."""

    @abc.abstractmethod
    def describe(self, seat: int) -> str:
        """Returns what a seat sees, as text for a person."""

    @abc.abstractmethod
    def open_spiel_state(self) -> Any:
        """Returns the position as a `pyspiel.State`, or None if OpenSpiel is not known to have this game."""

    def is_truncated(self, seat: int) -> bool:
        """Says whether a time limit, and not the rules, ended the game for a seat."""
        return False

    def close(self) -> None:  # noqa: B027
        """Releases what the game holds."""


def simultaneous(name: str, advice: str = "") -> SpecError:
    """Returns the error for a game in which the seats move at once."""
    return SpecError(f"{name} has simultaneous moves, but self-play needs players who take turns.{advice}")


class ViewReader:
    """Turns a seat's view into flattened observation leaves. With `with_seat`, they also say whose view it is."""

    def __init__(self, game: Game, with_seat: bool) -> None:
        """`game` must be under way, so that it shows whether it has masks."""
        space = game.observation_space
        if with_seat:
            space = gymnasium.spaces.Dict({SEAT: gymnasium.spaces.Discrete(game.seats), VIEW: space})
        features, mask = spaces.observation_spec(space), game.view(game.mover)[1]
        self._with_seat, self._every_action = with_seat, np.ones(game.action_space.n, bool)
        self._readers = [(path, leaf_reader(spaces.select(features, path))) for path, _ in spaces.leaves(space)]
        self._masks = None if mask is None else MaskReader(game.action_space, mask)
        self.spec = specs.join_mask(features, self._masks.spec if self._masks else None)

    def __call__(self, game: Game, seat: int) -> list[np.ndarray]:
        view, mask = game.view(seat)
        if self._with_seat:
            view = {SEAT: seat, VIEW: view}
        features = [read(spaces.select(view, path)) for path, read in self._readers]
        if self._masks is None:
            if mask is not None:
                raise EnvironmentFault("The game gives an action mask on a later turn, but none on its first.")
            return features
        return [*self._masks.read(~self._every_action if mask is None else mask), *features]

    def split(self, leaves: Sequence[np.ndarray]) -> tuple[np.ndarray, Sequence[np.ndarray]]:
        """Returns which actions are legal in one view, and its other leaves."""
        return (leaves[0], leaves[1:]) if self._masks else (self._every_action, leaves)
