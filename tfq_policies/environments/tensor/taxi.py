"""The taxi task (Dietterich, 2000), numbered and masked as Gymnasium's Taxi-v4."""

import numpy as np
import tensorflow as tf
from gymnasium.spaces import Discrete

from tfq_policies.core import randomness, specs
from tfq_policies.core.specs import Nest
from tfq_policies.environments import spaces
from tfq_policies.environments.tensor.base import TensorEnvironment

_SIDE = 5
_STANDS = [(0, 0), (0, 4), (4, 0), (4, 3)]
_ABOARD = len(_STANDS)
_WALL_TO_THE_EAST = {(0, 1), (1, 1), (3, 0), (4, 0), (3, 2), (4, 2)}
_MOVES = [(1, 0), (-1, 0), (0, 1), (0, -1)]
_PICK_UP, _DROP_OFF = 4, 5
_ACTION_COUNT = 6
_FARE = 20
# Row, column, where the passenger is, and where they want to go.
_STATE_SHAPE = (_SIDE, _SIDE, len(_STANDS) + 1, len(_STANDS))


def _outcome(state: tuple[int, ...], action: int) -> tuple[tuple[int, ...], int]:
    """Returns the next state and the reward."""
    row, column, passenger, goal = state
    stand = _STANDS.index((row, column)) if (row, column) in _STANDS else None
    if action == _PICK_UP:
        return ((row, column, _ABOARD, goal), -1) if passenger == stand else (state, -10)
    if action == _DROP_OFF:
        if passenger != _ABOARD or stand is None:
            return state, -10
        return (row, column, stand, goal), _FARE if stand == goal else -1
    new_row, new_column = row + _MOVES[action][0], column + _MOVES[action][1]
    hits_wall = new_column != column and (row, min(column, new_column)) in _WALL_TO_THE_EAST
    can_move = 0 <= new_row < _SIDE and 0 <= new_column < _SIDE and not hits_wall
    return (new_row, new_column, passenger, goal) if can_move else state, -1


class Taxi(TensorEnvironment):
    """Fetches a passenger and takes them to their stand. The state `[B]` is the observation's number."""

    max_episode_steps = 200

    def __init__(self) -> None:
        states = list(np.ndindex(_STATE_SHAPE))
        numbers = {state: number for number, state in enumerate(states)}
        outcomes = [[_outcome(state, action) for action in range(_ACTION_COUNT)] for state in states]
        self._successors = np.array([[numbers[state] for state, _ in row] for row in outcomes], np.int64)
        self._rewards = np.array([[reward for _, reward in row] for row in outcomes], np.float32)
        # An action is legal if it changes something.
        self._masks = self._successors != np.arange(len(states))[:, None]
        self._starts = np.array([numbers[state] for state in states if state[2] not in (_ABOARD, state[3])], np.int64)
        mask_spec = tf.TensorSpec([_ACTION_COUNT], tf.bool, specs.ACTION_MASK)
        self.observation_spec = specs.join_mask(spaces.observation_spec(Discrete(len(states))), mask_spec)
        self.action_spec = spaces.action_spec(Discrete(_ACTION_COUNT))

    def reset(self, batch_size: int, seed: tf.Tensor) -> tf.Tensor:
        return tf.gather(self._starts, randomness.integers([batch_size], seed, len(self._starts)))

    def step(self, state: tf.Tensor, action: tf.Tensor, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        entry = state * _ACTION_COUNT + action
        reward = tf.gather(self._rewards.ravel(), entry)
        return tf.gather(self._successors.ravel(), entry), reward, tf.equal(reward, _FARE)

    def observe(self, state: tf.Tensor) -> Nest:
        return specs.join_mask(state, tf.gather(self._masks, state))
