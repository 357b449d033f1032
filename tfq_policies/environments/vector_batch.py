"""EnvBatch on a Gymnasium vector environment."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from tfq_policies.core.specs import ACTION_MASK
from tfq_policies.environments import spaces
from tfq_policies.environments.base import FIRST, IDLE, LAST, MID, env_seeds, leaf_reader, stack
from tfq_policies.environments.gymnasium_batch import MASK_METHOD, GymnasiumBatch, MaskSource
from tfq_policies.errors import EnvironmentFault


def _autoreset_mode(env: VectorEnv) -> AutoresetMode:
    """Returns how a vector environment starts new episodes."""
    # The attribute comes first: Gymnasium's own vector environments share one metadata dict a class.
    declared = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
    return AutoresetMode(declared or AutoresetMode.NEXT_STEP)


def _row_of(batch: Any, env_index: int) -> Any:
    """Returns one environment's part of a vector environment's observation or info."""
    if isinstance(batch, Mapping):
        # In an info, `_key` says which environments gave `key`.
        given = [key for key in batch if f"_{key}" not in batch or batch[f"_{key}"][env_index]]
        return {key: _row_of(batch[key], env_index) for key in given}
    return tuple(_row_of(part, env_index) for part in batch) if isinstance(batch, tuple) else batch[env_index]


def _mask_entry(batch: Mapping[str, Any], env_index: int) -> Any:
    entry = {key: batch[key] for key in (ACTION_MASK, f"_{ACTION_MASK}") if key in batch}
    return _row_of(entry, env_index).get(ACTION_MASK)


class VectorBatch(GymnasiumBatch):
    """A Gymnasium vector environment, in any autoreset mode.

    Only `NEXT_STEP` lets one environment start while the others step. In the other modes, the call after a
    `LAST` returns `FIRST` for the finished environments and `IDLE` for the rest.
    """

    def __init__(self, env: VectorEnv, seed: int | None, owned: Sequence[Any]) -> None:
        super().__init__(env.num_envs, seed, owned)
        self._env: Any = env
        self._mode = _autoreset_mode(env)
        self._ended = np.zeros(self.size, bool)
        self._latest: list[np.ndarray] = []
        self._call: Any = getattr(env.unwrapped, "call", None)

        def probe() -> tuple[Any, Any, Any]:
            observation, info = self._reset_all(seed)
            has_method = self._call and self._call("has_wrapper_attr", MASK_METHOD)[0]
            method_mask = self._call(MASK_METHOD)[0] if has_method else None
            return _row_of(observation, 0), {ACTION_MASK: _mask_entry(info, 0)}, method_mask

        self._describe(env.single_observation_space, env.single_action_space, probe)
        self._batch_readers = [(path, leaf_reader(spec, self.size)) for path, spec in self._feature_specs]

    @property
    def may_idle(self) -> bool:
        """Says whether a step can leave environments `IDLE`."""
        return self.size > 1 and self._mode is not AutoresetMode.NEXT_STEP

    def _reset_all(self, seed: int | None) -> tuple[Any, Any]:
        # Given one seed, these two count up from it, so that runs with nearby seeds would share environments.
        takes_a_list = isinstance(self._env.unwrapped, SyncVectorEnv | AsyncVectorEnv)
        seeds = env_seeds(seed, self.size)
        return self._env.reset(seed=seeds if takes_a_list and seed is not None else seeds[0])

    def _reset(self, seed: int | None) -> list[np.ndarray]:
        self._ended = np.zeros(self.size, bool)
        observation, info = self._reset_all(seed)
        return self._start(np.full(self.size, True), self._read(observation, info, self._ended))

    def _step(self, actions: Sequence[np.ndarray]) -> list[np.ndarray]:
        starting = self._ended
        if self._mode is not AutoresetMode.NEXT_STEP and starting.any():
            return self._start_finished_envs()
        observation, reward, terminated, truncated, info = self._env.step(self._build_action(actions, slice(None)))
        terminated = np.asarray(terminated, bool) & ~starting
        self._ended = terminated | (np.asarray(truncated, bool) & ~starting)
        leaves = self._read(observation, info, self._ended)
        if self._mode is not AutoresetMode.NEXT_STEP and self._ended.any():
            self._latest = [leaf.copy() for leaf in leaves]
            if self._mode is AutoresetMode.SAME_STEP:
                self._restore_final_steps(leaves, info, terminated)
        step_type = np.where(starting, FIRST, np.where(self._ended, LAST, MID)).astype(np.int32)
        return [step_type, np.where(starting, 0, reward).astype(np.float32), (~terminated).astype(np.float32), *leaves]

    def _start_finished_envs(self) -> list[np.ndarray]:
        starting, self._ended = self._ended, np.zeros(self.size, bool)
        if self._mode is AutoresetMode.DISABLED:
            observation, info = self._env.reset(options={"reset_mask": starting.copy()})
            for latest, fresh in zip(self._latest, self._read(observation, info, ~starting), strict=True):
                latest[starting] = fresh[starting]
        return self._start(starting, self._latest)

    def _start(self, starting: np.ndarray, leaves: list[np.ndarray]) -> list[np.ndarray]:
        step_type = np.where(starting, FIRST, IDLE).astype(np.int32)
        return [step_type, np.zeros(self.size, np.float32), np.ones(self.size, np.float32), *leaves]

    def _read(self, observation: Any, info: Mapping[str, Any], may_lack_mask: np.ndarray) -> list[np.ndarray]:
        leaves = [read(spaces.select(observation, path)) for path, read in self._batch_readers]
        if not self._mask_source:
            self._refuse_late_mask(info)
            return leaves
        if self._mask_source is MaskSource.METHOD:
            masks = self._call(MASK_METHOD)
        else:
            holder = info if self._mask_source is MaskSource.INFO else observation
            masks = [_mask_entry(holder, env_index) for env_index in range(self.size)]
        return stack([self._read_mask(*pair) for pair in zip(masks, may_lack_mask, strict=True)]) + leaves

    def _restore_final_steps(self, leaves: list[np.ndarray], info: Mapping[str, Any], terminated: np.ndarray) -> None:
        """Overwrites the first observations of new episodes with the last ones of those that ended."""
        for env_index in np.flatnonzero(self._ended):
            observation = info["final_obs"][env_index]
            row = [read(spaces.select(observation, path)) for path, read in self._feature_readers]
            if self._mask_source is MaskSource.OBSERVATION:
                row = self._read_mask(observation[ACTION_MASK], True) + row
            elif self._mask_source is MaskSource.INFO:
                row = self._read_mask(_mask_entry(info["final_info"], env_index), True) + row
            elif self._mask_source and terminated[env_index]:
                row = self._masks.all_legal() + row
            elif self._mask_source:
                raise EnvironmentFault(
                    "A SAME_STEP vector environment resets before action_masks() can give the last mask of a "
                    "truncated episode. Put the mask in info['action_mask'], or use another autoreset mode."
                )
            for leaf, final in zip(leaves, row, strict=True):
                leaf[env_index] = final

    def _render(self) -> Any:
        return (self._env.render() or [None])[0]
