"""A pysc2 environment as a TF-Agents one."""

from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.environments import PyEnvironment
from tf_agents.specs import BoundedTensorSpec, tensor_spec
from tf_agents.trajectories import StepType, TimeStep

from tfq_policies.action_values.function_table import FUNCTION, PREVIOUS_FUNCTION
from tfq_policies.core import specs
from tfq_policies.core.specs import Nest
from tfq_policies.errors import SpecError
from tfq_policies.sc2.interface import Interface

# A mini-game reports that its time is up as a victory, which pysc2 cannot tell from a true end. These are the game
# loops, at 16 a second, from which an end is the clock's. A map with 0 can end in no other way.
_TIME_LIMITS = {
    "BuildMarines": 0,
    "CollectMineralShards": 0,
    "CollectMineralsAndGas": 0,
    "DefeatRoaches": 120 * 16,
    "DefeatZerglingsAndBanelings": 120 * 16,
    "FindAndDefeatZerglings": 180 * 16,
    "MoveToBeacon": 0,
}


class Environment(PyEnvironment):
    """Plays the one agent of a pysc2 environment, which `close` closes.

    Args:
        env: An `SC2Env`, or anything with its interface.
        alternatives: Whether a step gives one entry of the call: a function, then each of its arguments in
            turn. The game moves on only when the call is complete, and the mask says which entry is next.
        time_limit: The game loop at which the map's own clock ends an episode. An end from then on is a truncation,
            as is one by `game_steps_per_episode`. It is known for pysc2's mini-games.
        **entries: Which `screen`, `minimap` and `structured` features to keep, as for `Interface`.
    """

    def __init__(self, env: Any, alternatives: bool = False, *, time_limit: int | None = None, **entries: Any) -> None:
        super().__init__(handle_auto_reset=True)
        self.interface = Interface(env.observation_spec(), env.action_spec(), **entries)
        self.function_table = table = self.interface.function_table
        self._env, self._alternatives, self._time_limit = env, alternatives, time_limit
        self._call: dict[str, Any] = {}
        self._features: dict[str, Nest] = {}
        observation, action = self.interface.observation_spec, self.interface.action_spec
        if alternatives:
            waiting = BoundedTensorSpec([], tf.int32, -1, table.size(FUNCTION) - 1)
            turns = {name: tf.TensorSpec([], tf.bool) for name in table.names}
            observation = specs.join_mask({**observation, PREVIOUS_FUNCTION: waiting}, turns)
            action = table.flat_action_spec()
        self._observation_spec, self._action_spec = map(tensor_spec.to_nest_array_spec, (observation, action))

    def observation_spec(self) -> Nest:
        return self._observation_spec

    def action_spec(self) -> Nest:
        return self._action_spec

    def close(self) -> None:
        self._env.close()

    def _reset(self) -> TimeStep:
        return self._observe(*self._env.reset())

    def _step(self, action: Nest) -> TimeStep:
        if self._alternatives:
            self._add_to_call(action)
            if self._next_entry():
                return self._time_step(StepType.MID, 0.0, 1.0)
            action = self._call
        return self._observe(*self._env.step([self.interface.function_call(action)]))

    def _next_entry(self) -> str | None:
        """Returns the entry that the call needs next, or None if it is complete."""
        if not self._call:
            return FUNCTION
        missing = (name for name in self.function_table.arguments[self._call[FUNCTION]] if name not in self._call)
        return next(missing, None)

    def _add_to_call(self, action: np.ndarray) -> None:
        table, name = self.function_table, self._next_entry() or FUNCTION
        start, size = table.start(name), table.size(name)
        if not start <= int(action) < start + size:
            raise SpecError(
                f"The entry {name!r} is next, with actions {start} to {start + size - 1}, but got {action}."
            )
        index = int(action) - start
        self._call[name] = divmod(index, table.shape(name)[1])[::-1] if name in table.spatial else index

    def _observe(self, step: Any) -> TimeStep:
        self._call, self._features = {}, self.interface.observation(step.observation)
        # pysc2 gives a first step the discount 0, and TF-Agents gives it 1.
        goes_on = step.first() or (step.last() and self._is_out_of_time(step.observation))
        return self._time_step(step.step_type, step.reward, 1.0 if goes_on else step.discount)

    def _is_out_of_time(self, observation: Any) -> bool:
        known = _TIME_LIMITS.get(getattr(self._env, "map_name", ""))
        limit = known if self._time_limit is None else self._time_limit
        return limit is not None and observation["game_loop"][0] >= limit

    def _time_step(self, step_type: int, reward: float, discount: float) -> TimeStep:
        observation = self._features
        if self._alternatives:
            turn, waiting = self._next_entry(), np.array(self._call.get(FUNCTION, -1), np.int32)
            turns = {name: np.array(name == turn) for name in self.function_table.names}
            observation = specs.join_mask({**observation, PREVIOUS_FUNCTION: waiting}, turns)
        numbers = (np.array(number, np.float32) for number in (reward, discount))
        return TimeStep(np.array(step_type, np.int32), *numbers, observation)
