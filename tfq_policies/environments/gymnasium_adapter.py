"""A Gymnasium environment as a TF-Agents `PyEnvironment`."""

from typing import Any

import gymnasium
import numpy as np
import tensorflow as tf
from gymnasium.vector import AsyncVectorEnv, VectorEnv
from tf_agents.environments import PyEnvironment
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import TimeStep
from tf_agents.utils import nest_utils

from tfq_policies.core.specs import Nest
from tfq_policies.environments import nesting, registry, spaces
from tfq_policies.environments.sources import batch_of
from tfq_policies.environments.vector_batch import VectorBatch
from tfq_policies.errors import EnvironmentFault, SpecError


def from_gymnasium(env_or_id: str | gymnasium.Env | VectorEnv) -> PyEnvironment:
    """Returns a TF-Agents environment for a Gymnasium environment, vector environment, id or `module:Id`.

    An episode that terminates ends with discount 0, and one that is truncated with discount 1. If the task
    gives a mask, in `info["action_mask"]`, an `action_mask` observation entry or an `action_masks()` method,
    observations are `{"observation": ..., "action_mask": ...}`. To find out, this resets the environment once.
    """
    env = registry.make(env_or_id) if isinstance(env_or_id, str) else env_or_id
    if not isinstance(env, gymnasium.Env | VectorEnv):
        raise EnvironmentFault(f"{env_or_id!r} is not a Gymnasium environment. `train` takes other kinds as they are.")
    return GymnasiumEnvironment(env)


class GymnasiumEnvironment(PyEnvironment):
    """What `from_gymnasium` returns. `gymnasium_env` is the environment inside, which `close` closes."""

    def __init__(self, env: gymnasium.Env | VectorEnv) -> None:
        super().__init__()
        self.gymnasium_env = env
        self._env_batch = batch_of([env])
        if self._env_batch.left_out:
            # Here nothing would tell the user of an entry that is left out, so it is refused by name.
            spaces.observation_spec(
                env.single_observation_space if isinstance(env, VectorEnv) else env.observation_space
            )
        if isinstance(self._env_batch, VectorBatch) and self._env_batch.may_idle:
            raise SpecError(
                "In its autoreset mode, this vector environment cannot give TF-Agents both the last step of an "
                "episode and the first of the next. Use NEXT_STEP, or pass it straight to `train`."
            )
        self._observation_spec = tensor_spec.to_nest_array_spec(self._env_batch.observation_spec)
        self._action_spec = tensor_spec.to_nest_array_spec(self._env_batch.action_spec)
        self._flat_action_specs = tf.nest.flatten(self._action_spec)
        self._next_seed: int | None = None

    @property
    def batched(self) -> bool:
        return isinstance(self.gymnasium_env, VectorEnv)

    @property
    def batch_size(self) -> int | None:
        return self._env_batch.size if self.batched else None

    def observation_spec(self) -> Nest:
        return self._observation_spec

    def action_spec(self) -> Nest:
        return self._action_spec

    def seed(self, seed: int) -> None:
        """Seeds the next `reset`."""
        self._next_seed = seed

    def render(self, mode: str = "rgb_array") -> Any:
        """Returns a frame, or one for each environment. One that was made with a `render_mode` keeps it."""
        env: Any = self.gymnasium_env
        if env.render_mode is not None:
            frames = env.render()
            return np.stack(frames) if self.batched and env.render_mode == "rgb_array" else frames
        if mode not in env.metadata.get("render_modes", ()) or isinstance(env.unwrapped, AsyncVectorEnv):
            raise EnvironmentFault(f"The environment cannot render. Make it with render_mode={mode!r}.")
        # The mode is set for this call only, since some environments draw on every step once they have one.
        bases = [layer for layer in nesting.layers(env) if layer is layer.unwrapped]
        try:
            for base in bases:
                base.render_mode = mode
            return self.render(mode)
        finally:
            for base in bases:
                base.render_mode = None

    def get_info(self) -> Any:
        """Returns the latest `info`, or a list with that of each environment."""
        infos = self._env_batch.latest_infos()
        return infos if self.batched else infos[0]

    def close(self) -> None:
        self.gymnasium_env.close()

    def _reset(self) -> TimeStep:
        seed, self._next_seed = self._next_seed, None
        return self._time_step(self._env_batch.reset(seed))

    def _step(self, action: Nest) -> TimeStep:
        leaves = nest_utils.flatten_up_to(self._action_spec, action)
        pairs = zip(leaves, self._flat_action_specs, strict=True)
        actions = [np.asarray(leaf, spec.dtype).reshape(self._env_batch.size, *spec.shape) for leaf, spec in pairs]
        return self._time_step(self._env_batch.step(actions))

    def _time_step(self, leaves: list[np.ndarray]) -> TimeStep:
        if not self.batched:
            leaves = [leaf[0, ...] for leaf in leaves]
        is_leaf = not tf.nest.is_nested(self._observation_spec)
        return TimeStep(
            *leaves[:3], leaves[3] if is_leaf else tf.nest.pack_sequence_as(self._observation_spec, leaves[3:])
        )
