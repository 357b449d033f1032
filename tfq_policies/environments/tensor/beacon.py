"""Select a unit, then move it to a beacon: a small task in the form of StarCraft II's."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tf_agents.specs import BoundedTensorSpec

from tfq_policies.action_values.function_table import FUNCTION, PREVIOUS_FUNCTION, FunctionTable
from tfq_policies.core import randomness, specs
from tfq_policies.core.specs import Nest
from tfq_policies.environments.tensor.base import TensorEnvironment
from tfq_policies.errors import ConfigError

NO_OP, SELECT, MOVE = range(3)
GROUND, OWN, BEACON, ENEMY = range(4)
_COMMANDS = 32
_RADIUS = 2.5
_APART = 6  # Discs whose centres are this far apart do not touch.
_MINIMAP_SCALE = 4


class State(NamedTuple):
    """The centres `(x, y)`, `[B, 2]`; whether the unit is selected; the function that waits for a point, or -1."""

    unit: tf.Tensor
    beacon: tf.Tensor
    enemy: tf.Tensor
    is_selected: tf.Tensor
    waiting: tf.Tensor


class Beacon(TensorEnvironment):
    """A step is a function with its point. Moving is available only once a click on the unit has selected it.

    A move onto the beacon earns 1, drops the selection, and places the beacon and an idle enemy anew. So
    the 32 steps of an episode earn at most 16, which `scripted_action` does.
    """

    max_episode_steps = _COMMANDS

    def __init__(self, height: int = 32, width: int = 32) -> None:
        if min(height, width) <= 2 * _APART:
            raise ConfigError(f"The screen's sides must be over {2 * _APART}, but are {height} and {width}.")
        self._sides = np.array([width, height], np.int32)
        self.function_table = FunctionTable({"screen": (height, width)}, {FUNCTION: 3}, [[], ["screen"], ["screen"]])
        self.action_spec = self.function_table.action_spec()
        minimap = [-(-side // _MINIMAP_SCALE) for side in (height, width)]
        features = {
            "screen": {"owner": _category([height, width], ENEMY), "selected": _category([height, width], 1)},
            "minimap": {"owner": _category(minimap, ENEMY)},
            "selected_units": _category([], 1),
        }
        self.observation_spec = specs.join_mask(features, tf.TensorSpec([3], tf.bool, specs.ACTION_MASK))

    def reset(self, batch_size: int, seed: tf.Tensor) -> State:
        unit = randomness.integers([batch_size, 2], randomness.fold(seed, 0), self._sides)
        return State(unit, *self._place(unit, seed), tf.zeros([batch_size], tf.bool), tf.fill([batch_size], -1))

    def _place(self, unit: tf.Tensor, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns a beacon that is clear of the unit, and an enemy anywhere."""
        counts = self._sides - [2 * _APART - 1, 0]
        offset = tf.constant([_APART, 0]) + randomness.integers(tf.shape(unit), randomness.fold(seed, 1), counts)
        beacon = (unit + offset) % self._sides
        return beacon, randomness.integers(tf.shape(unit), randomness.fold(seed, 2), self._sides)

    def step(self, state: State, action: Nest, seed: tf.Tensor) -> tuple[State, tf.Tensor, tf.Tensor]:
        function, point = action[FUNCTION], action["screen"]
        moves = tf.equal(function, MOVE) & state.is_selected
        scores = moves & _covers(state.beacon, point)
        is_selected = (state.is_selected | (tf.equal(function, SELECT) & _covers(state.unit, point))) & ~scores
        unit = specs.where_rows(moves, point, state.unit)
        beacon, enemy = specs.where_rows(scores, self._place(unit, seed), (state.beacon, state.enemy))
        return State(unit, beacon, enemy, is_selected, state.waiting), tf.cast(scores, tf.float32), tf.zeros_like(moves)

    def observe(self, state: State) -> Nest:
        points = np.stack(np.meshgrid(*(np.arange(side, dtype=np.int32) for side in self._sides)), axis=-1)
        unit, beacon, enemy = (_covers(centre[:, None, None], points) for centre in state[:3])
        owner = tf.where(unit, OWN, tf.where(beacon, BEACON, tf.where(enemy, ENEMY, GROUND)))
        features = {
            "screen": {"owner": owner, "selected": unit & state.is_selected[:, None, None]},
            "minimap": {"owner": owner[:, ::_MINIMAP_SCALE, ::_MINIMAP_SCALE]},
            "selected_units": state.is_selected,
        }
        return specs.join_mask(features, state.is_selected[:, None] | (np.arange(3) != MOVE))

    def scripted_action(self, observation: Nest) -> Nest:
        """Returns an optimal action for a batch of observations."""
        features = observation[specs.OBSERVATION]
        is_selected = features["selected_units"] > 0
        goal = tf.where(is_selected, BEACON, OWN)[:, None, None]
        is_goal = tf.equal(tf.cast(features["screen"]["owner"], tf.int32), goal)
        place = tf.argmax(tf.cast(specs.reshape_inner(is_goal, 1, [int(self._sides.prod())]), tf.int32), axis=1)
        return {
            FUNCTION: tf.where(is_selected, MOVE, SELECT),
            "screen": self.function_table.to_argument("screen", place),
        }


class BeaconAlternatives(Beacon):
    """The same task, in which a step is one alternative: a function, and on the next step its point."""

    max_episode_steps = 2 * _COMMANDS

    def __init__(self, height: int = 32, width: int = 32) -> None:
        super().__init__(height, width)
        self.action_spec = self.function_table.flat_action_spec()
        self.observation_spec[specs.OBSERVATION][PREVIOUS_FUNCTION] = _category([], MOVE, first=-1)

    def step(self, state: State, action: Nest, seed: tf.Tensor) -> tuple[State, tf.Tensor, tf.Tensor]:
        chosen = self.function_table.decode(action)
        is_point = chosen.x >= 0
        call = {FUNCTION: tf.where(is_point, state.waiting, NO_OP), "screen": tf.stack([chosen.x, chosen.y], axis=-1)}
        state, reward, terminated = super().step(state, call, seed)
        return (
            state._replace(waiting=tf.where(~is_point & (chosen.value > NO_OP), chosen.value, -1)),
            reward,
            terminated,
        )

    def observe(self, state: State) -> Nest:
        observation = super().observe(state)
        observation[specs.OBSERVATION][PREVIOUS_FUNCTION] = state.waiting
        return observation

    def scripted_action(self, observation: Nest) -> Nest:
        call = super().scripted_action(observation)
        function, point = (self.function_table.encode(name, call[name]) for name in (FUNCTION, "screen"))
        return tf.where(observation[specs.OBSERVATION][PREVIOUS_FUNCTION] < 0, function, point)


def _category(shape: list[int], last: int, first: int = 0) -> BoundedTensorSpec:
    dtype = tf.int32 if first < 0 else tf.uint8
    return BoundedTensorSpec(shape, dtype, first, last, specs.Kind.CATEGORICAL.label(specs.OBSERVATION))


def _covers(centre: tf.Tensor, point: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.square(point - centre), axis=-1) <= int(_RADIUS**2)
