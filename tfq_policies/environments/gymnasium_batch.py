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
from tfq_policies.environments.base import FIRST, LAST, MID, EnvBatch, env_seeds, guarded, leaf_checker
from tfq_policies.environments.masks import MaskReader
from tfq_policies.errors import EnvironmentFault

MASK_METHOD = "action_masks"

_NUMBERS = (float, int, np.floating, np.integer)
_check_reward = leaf_checker(tf.TensorSpec([], tf.float64, "reward"))


class MaskSource(enum.StrEnum):
    """Where an environment gives its action mask."""

    OBSERVATION = "the observation"
    INFO = "info['action_mask']"
    METHOD = "action_masks()"


class GymnasiumBatch(EnvBatch):
    """What single and vector environments share: their specs, and how a mask is read."""

    def _describe(self, observation_space: Any, action_space: Any, probe: Callable[[], tuple[Any, Any, Any]]) -> None:
        """`probe` resets environment 0, and returns its observation, its info and the method's mask, if any."""
        self.action_spec = spaces.action_spec(action_space)
        self._build_action = spaces.action_builder(action_space)
        has_entry = isinstance(observation_space, gymnasium.spaces.Dict) and ACTION_MASK in observation_space.spaces
        is_pair = has_entry and specs.is_masked(observation_space.spaces)
        features = self._usable(observation_space[OBSERVATION] if is_pair else observation_space)
        feature_spec = spaces.observation_spec(features)
        self._feature_specs = [
            ((OBSERVATION, *path) if is_pair else path, spaces.select(feature_spec, path))
            for path, _ in spaces.leaves(features)
        ]
        self._feature_checkers = [(path, leaf_checker(spec)) for path, spec in self._feature_specs]

        observation, info, method_mask = guarded("in reset", probe)
        masks: dict[str, Any] = {
            MaskSource.OBSERVATION: guarded("in reset", lambda: observation[ACTION_MASK]) if has_entry else None,
            MaskSource.INFO: info.get(ACTION_MASK),
            MaskSource.METHOD: method_mask,
        }
        self.mask_source = next((source for source, mask in masks.items() if mask is not None), "")
        self.observation_spec = feature_spec
        if self.mask_source:
            self._masks = guarded("to give a mask", MaskReader, action_space, masks[self.mask_source])
            self.observation_spec = specs.join_mask(feature_spec, self._masks.spec)

    def _usable(self, space: gymnasium.Space) -> gymnasium.Space:
        """Returns a `Dict` without its mask and its text, if it has anything else."""
        if not isinstance(space, gymnasium.spaces.Dict):
            return space
        usable = [(key, part) for key, part in space.items() if key != ACTION_MASK and not spaces.is_text(part)]
        self.left_out = [key for key, part in space.items() if spaces.is_text(part)]
        return gymnasium.spaces.Dict(usable) if usable else space

    def _read_mask(self, mask: Any, is_last: bool) -> list[np.ndarray]:
        if mask is not None:
            return self._masks.read(mask)
        if is_last:
            return self._masks.all_legal()
        raise EnvironmentFault("The environment gave an action mask at its first reset, but none on a later step.")

    def _refuse_late_mask(self, info: Mapping[str, Any]) -> None:
        if info.get(ACTION_MASK) is not None:
            raise EnvironmentFault("The environment gives info['action_mask'] from step, but not from reset.")


class SerialBatch(GymnasiumBatch):
    """Separate Gymnasium environments, stepped one after another."""

    def __init__(self, envs: Sequence[gymnasium.Env], seed: int | None, owned: Sequence[Any]) -> None:
        super().__init__(len(envs), seed, owned)
        self._envs = envs
        self._ended = [True] * self.size
        self._infos: list[Mapping[str, Any]] = [{}] * self.size
        first = envs[0]
        self.gymnasium_spec = first.unwrapped.spec
        has_method = first.has_wrapper_attr(MASK_METHOD)
        self._mask_methods = [env.get_wrapper_attr(MASK_METHOD) for env in envs if has_method]

        def probe() -> tuple[Any, Any, Any]:
            observation, info = first.reset(seed=env_seeds(seed, 1)[0])
            return observation, dict(info), self._mask_methods[0]() if has_method else None

        self._describe(first.observation_space, first.action_space, probe)
        leaves = tf.nest.flatten(self.observation_spec)
        self._array_types = [((self.size, *leaf.shape), leaf.dtype.as_numpy_dtype) for leaf in leaves]
        self._placed_checkers = list(enumerate(self._feature_checkers, len(leaves) - len(self._feature_checkers)))
        self._plain_shape = self._masks.plain_shape if self.mask_source else None
        self._mid_step = (
            np.full(self.size, MID, np.int32),
            np.zeros(self.size, np.float32),
            np.ones(self.size, np.float32),
        )

    def latest_infos(self) -> list[Mapping[str, Any]]:
        return list(self._infos)

    def _reset(self, seed: int | None) -> list[np.ndarray]:
        self._ended = [True] * self.size
        return self._step((), env_seeds(seed, self.size))

    def _step(self, actions: Sequence[np.ndarray], seeds: Sequence[int | None] = ()) -> list[np.ndarray]:
        # This is the training loop's hot path, so each value is written once, straight into its row of the result.
        step_types, rewards, discounts = map(np.ndarray.copy, self._mid_step)
        leaves = [np.empty(shape, dtype) for shape, dtype in self._array_types]
        ended, build_action, source = self._ended, self._build_action, self.mask_source
        is_asked, is_in_info = source is MaskSource.METHOD, source is MaskSource.INFO
        for index, env in enumerate(self._envs):
            if ended[index]:
                observation, info = env.reset(seed=seeds[index] if seeds else None)
                step_types[index], ended[index], terminated = FIRST, False, False
            else:
                observation, reward, terminated, truncated, info = env.step(build_action(actions, index))
                rewards[index] = reward if isinstance(reward, _NUMBERS) else _check_reward(reward)
                if terminated or truncated:
                    step_types[index], discounts[index], ended[index] = LAST, not terminated, True
            self._infos[index] = info
            for position, (path, check) in self._placed_checkers:
                leaves[position][index] = check(spaces.select(observation, path) if path else observation)
            if is_asked:
                # Nothing follows a terminal state, and an environment may be unable to say what is legal there.
                mask = None if terminated else self._mask_methods[index]()
            elif source:
                mask = (info if is_in_info else observation).get(ACTION_MASK)
            else:
                if info:
                    self._refuse_late_mask(info)
                continue
            if type(mask) is np.ndarray and mask.shape == self._plain_shape and mask.itemsize == 1:
                leaves[0][index] = mask
                continue
            for position, row in enumerate(self._read_mask(mask, ended[index])):
                leaves[position][index] = row
        return [step_types, rewards, discounts, *leaves]

    def _render(self) -> Any:
        return self._envs[0].render()
