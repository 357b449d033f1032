"""EnvBatch on Gymnasium environments."""

import enum
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
import tensorflow as tf

from tfq_policies.core import specs
from tfq_policies.core.specs import ACTION_MASK, OBSERVATION
from tfq_policies.environments import spaces
from tfq_policies.environments.base import FIRST, LAST, MID, EnvBatch, env_seeds, guarded, leaf_reader, stack
from tfq_policies.environments.masks import MaskReader
from tfq_policies.errors import EnvironmentFault

MASK_METHOD = "action_masks"

_EnvStep = tuple[int, float, bool, list[np.ndarray]]
"""One environment's step type, reward, whether it terminated, and its observation leaves."""

_STEP_TYPES = {step_type: np.array([step_type], np.int32) for step_type in (FIRST, MID, LAST)}
_DISCOUNTS = {False: np.ones(1, np.float32), True: np.zeros(1, np.float32)}
_NO_REWARD = np.zeros(1, np.float32)
_read_reward = leaf_reader(tf.TensorSpec([], tf.float64, "reward"))


class MaskSource(enum.Enum):
    """Where an environment gives its action mask."""

    OBSERVATION = enum.auto()
    INFO = enum.auto()
    METHOD = enum.auto()


class GymnasiumBatch(EnvBatch):
    """What single and vector environments share: their specs, and how one environment's step is read."""

    def _describe(self, observation_space: Any, action_space: Any, probe: Callable[[], tuple[Any, Any, Any]]) -> None:
        """`probe` resets environment 0, and returns its observation, its info and the method's mask, if any."""
        self.action_spec = spaces.action_spec(action_space)
        self._build_action = spaces.action_builder(action_space)
        features = observation_space
        prefix: spaces.Path = ()
        has_entry = isinstance(features, gymnasium.spaces.Dict) and ACTION_MASK in features.spaces
        if has_entry and specs.is_masked(features.spaces):
            features, prefix = features[OBSERVATION], (OBSERVATION,)
        elif has_entry and len(features) > 1:
            features = gymnasium.spaces.Dict({key: part for key, part in features.items() if key != ACTION_MASK})
        feature_spec = spaces.observation_spec(features)
        self._feature_specs = [
            ((*prefix, *path), spaces.select(feature_spec, path)) for path, _ in spaces.leaves(features)
        ]
        self._feature_readers = [(path, leaf_reader(spec)) for path, spec in self._feature_specs]

        observation, info, method_mask = guarded("in reset", probe)
        masks = {
            MaskSource.OBSERVATION: guarded("in reset", lambda: observation[ACTION_MASK]) if has_entry else None,
            MaskSource.INFO: info.get(ACTION_MASK),
            MaskSource.METHOD: method_mask,
        }
        self._mask_source = next((source for source, mask in masks.items() if mask is not None), None)
        self.observation_spec = feature_spec
        if self._mask_source:
            self._masks = guarded("to give a mask", MaskReader, action_space, masks[self._mask_source])
            self.observation_spec = specs.join_mask(feature_spec, self._masks.spec)

    def _read_mask(self, mask: Any, is_last: bool) -> list[np.ndarray]:
        if mask is not None:
            return self._masks.read(mask)
        if is_last:
            return self._masks.all_legal()
        raise EnvironmentFault("The environment gave an action mask at its first reset, but none on a later step.")

    def _refuse_late_mask(self, info: Mapping[str, Any]) -> None:
        if info.get(ACTION_MASK) is not None:
            raise EnvironmentFault("The environment gives info['action_mask'] from step, but not from reset.")


def _join(steps: Sequence[_EnvStep]) -> list[np.ndarray]:
    step_types, rewards, terminated, rows = zip(*steps, strict=True)
    discounts = np.logical_not(terminated).astype(np.float32)
    return [np.array(step_types, np.int32), np.array(rewards, np.float32), discounts, *stack(rows)]


class SerialBatch(GymnasiumBatch):
    """One Gymnasium environment an environment."""

    def __init__(self, envs: Sequence[gymnasium.Env], seed: int | None, owned: Sequence[Any]) -> None:
        super().__init__(len(envs), seed, owned)
        self._envs = envs
        self._ended = [True] * self.size
        first = envs[0]
        has_method = first.has_wrapper_attr(MASK_METHOD)
        self._mask_methods = [env.get_wrapper_attr(MASK_METHOD) for env in envs if has_method]

        def probe() -> tuple[Any, Any, Any]:
            observation, info = first.reset(seed=env_seeds(seed, 1)[0])
            return observation, dict(info), self._mask_methods[0]() if has_method else None

        self._describe(first.observation_space, first.action_space, probe)

    def _reset(self, seed: int | None) -> list[np.ndarray]:
        return _join([self._start_env(*pair) for pair in enumerate(env_seeds(seed, self.size))])

    def _step(self, actions: Sequence[np.ndarray]) -> list[np.ndarray]:
        if self.size > 1:
            return _join([self._step_env(actions, env_index) for env_index in range(self.size)])
        # The training loop's hot path: copying a ready array is several times quicker than building one.
        step_type, reward, terminated, leaves = self._step_env(actions, 0)
        rewards = _NO_REWARD.copy()
        rewards[0] = reward
        step = [_STEP_TYPES[step_type].copy(), rewards, _DISCOUNTS[terminated].copy()]
        for leaf in leaves:
            step.append(leaf[None])
        return step

    def _start_env(self, env_index: int, seed: int | None) -> _EnvStep:
        observation, info = self._envs[env_index].reset(seed=seed)
        self._ended[env_index] = False
        return FIRST, 0.0, False, self._read_env(env_index, observation, info)

    def _step_env(self, actions: Sequence[np.ndarray], env_index: int) -> _EnvStep:
        if self._ended[env_index]:
            return self._start_env(env_index, None)
        observation, reward, terminated, truncated, info = self._envs[env_index].step(
            self._build_action(actions, env_index)
        )
        ended = self._ended[env_index] = bool(terminated or truncated)
        if type(reward) is not float:
            reward = float(reward if type(reward) is int else _read_reward(reward))
        return LAST if ended else MID, reward, bool(terminated), self._read_env(env_index, observation, info)

    def _read_env(self, env_index: int, observation: Any, info: Mapping[str, Any]) -> list[np.ndarray]:
        if self._mask_source:
            leaves = self._read_mask(self._find_mask(env_index, observation, info), self._ended[env_index])
        else:
            leaves = []
            if info:
                self._refuse_late_mask(info)
        for path, read in self._feature_readers:
            leaves.append(read(spaces.select(observation, path) if path else observation))
        return leaves

    def _find_mask(self, env_index: int, observation: Any, info: Mapping[str, Any]) -> Any:
        if self._mask_source is MaskSource.METHOD:
            return self._mask_methods[env_index]()
        return (info if self._mask_source is MaskSource.INFO else observation).get(ACTION_MASK)

    def _render(self) -> Any:
        return self._envs[0].render()
