"""EnvBatch on a Gymnasium vector environment."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tree
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from tfq_policies.core.specs import ACTION_MASK
from tfq_policies.environments import spaces
from tfq_policies.environments.base import FIRST, IDLE, LAST, MID, env_seeds, guarded, leaf_reader, stack
from tfq_policies.environments.gymnasium_batch import MASK_METHOD, GymnasiumBatch, MaskSource
from tfq_policies.errors import EnvironmentFault

type Info = Mapping[str, Any] | list[Mapping[str, Any]]
"""A vector environment's info, which `DictInfoToList` turns into a list."""


def _autoreset_mode(env: VectorEnv) -> AutoresetMode:
    """Returns how a vector environment starts new episodes."""
    # The attribute comes first: Gymnasium's own vector environments share one metadata dict a class.
    declared = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
    return AutoresetMode(declared or AutoresetMode.NEXT_STEP)


def _row_of(batch: Any, env_index: int) -> Any:
    """Returns one environment's part of a vector environment's observation or info."""
    if isinstance(batch, Mapping):
        # In an info, `_key` says which environments gave `key`.
        keys = [key for key in batch if not (str(key).startswith("_") and key[1:] in batch)]
        return {
            key: _row_of(batch[key], env_index) for key in keys if f"_{key}" not in batch or batch[f"_{key}"][env_index]
        }
    return tuple(_row_of(part, env_index) for part in batch) if isinstance(batch, tuple) else batch[env_index]


def _entry(batch: Info, key: str, env_index: int) -> Any:
    """Returns what one environment gave under `key`, or None."""
    if isinstance(batch, list):
        return batch[env_index].get(key)
    return _row_of({name: batch[name] for name in (key, f"_{key}") if name in batch}, env_index).get(key)


def _ask_worker(env: AsyncVectorEnv, env_index: int, command: str, data: Any) -> Any:
    """Sends a command to one worker. Gymnasium itself only ever asks them all."""
    env.parent_pipes[env_index].send((command, data))
    result, is_well = env.parent_pipes[env_index].recv()
    if not is_well:
        raise env.error_queue.get()[2]
    return result


def _reuses_buffers(env: SyncVectorEnv | AsyncVectorEnv) -> bool:
    """Says whether a new copy of the environment hands out the same dict or memory on two resets."""
    with contextlib.closing(env.env_fns[0]()) as copy:
        (first, first_info), (second, second_info) = copy.reset(), copy.reset()
    pairs = zip(
        *map(tree.flatten, ((first, first_info.get(ACTION_MASK)), (second, second_info.get(ACTION_MASK)))), strict=True
    )
    shares = any(isinstance(one, np.ndarray) and np.may_share_memory(one, other) for one, other in pairs)
    return shares or (isinstance(first, dict | list) and first is second)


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
        base: Any = env.unwrapped
        self._base, self.gymnasium_spec = base, base.spec
        self._info: Info = []
        self._previous: list[np.ndarray] = []
        self._is_gymnasiums = isinstance(base, SyncVectorEnv | AsyncVectorEnv)
        is_same_step = self._is_gymnasiums and self._mode is AutoresetMode.SAME_STEP
        self._may_lose_final = is_same_step and guarded("in reset", _reuses_buffers, base)

        def probe() -> tuple[Any, Any, Any]:
            observation, info = self._reset_all(seed)
            has_method = hasattr(base, "call") and base.call("has_wrapper_attr", MASK_METHOD)[0]
            method_mask = base.call(MASK_METHOD)[0] if has_method else None
            return _row_of(observation, 0), {ACTION_MASK: _entry(info, ACTION_MASK, 0)}, method_mask

        self._describe(env.single_observation_space, env.single_action_space, probe)
        self._batch_readers = [(path, leaf_reader(spec, self.size)) for path, spec in self._feature_specs]

    @property
    def may_idle(self) -> bool:
        """Says whether a step can leave environments `IDLE`."""
        return self.size > 1 and self._mode is not AutoresetMode.NEXT_STEP

    def latest_infos(self) -> list[Mapping[str, Any]]:
        info = self._info
        return info if isinstance(info, list) else [_row_of(info, env_index) for env_index in range(self.size)]

    def close(self) -> None:
        with contextlib.suppress(OSError, EOFError, AttributeError):  # A worker that has failed has no pipe.
            self._clear_autoresets()
        super().close()

    def _clear_autoresets(self) -> None:
        """Without shared memory, Gymnasium's workers restart a finished episode on the next step even after a reset."""
        ended, self._ended = self._ended, np.zeros(self.size, bool)
        if (
            isinstance(self._base, AsyncVectorEnv)
            and not self._base.shared_memory
            and self._mode is AutoresetMode.NEXT_STEP
        ):
            for env_index in np.flatnonzero(ended).tolist():
                _ask_worker(self._base, env_index, "step", None)

    def _reset_all(self, seed: int | None) -> tuple[Any, Any]:
        self._clear_autoresets()
        seeds = env_seeds(seed, self.size)
        # Given one seed, Gymnasium counts up from it, so that runs with nearby seeds would share environments.
        observation, self._info = self._env.reset(seed=seeds if self._is_gymnasiums and seed is not None else seeds[0])
        return observation, self._info

    def _reset(self, seed: int | None) -> list[np.ndarray]:
        observation, info = self._reset_all(seed)
        return self._start(np.full(self.size, True), self._read(observation, info, self._ended))

    def step(self, actions: Sequence[np.ndarray]) -> list[np.ndarray]:
        return self._remembered(super().step(actions))

    def reset(self, seed: int | None = None) -> list[np.ndarray]:
        return self._remembered(super().reset(seed))

    def _remembered(self, step: list[np.ndarray]) -> list[np.ndarray]:
        if self._may_lose_final:
            self._previous = [leaf.copy() for leaf in step[3:]]
        return step

    def _step(self, actions: Sequence[np.ndarray]) -> list[np.ndarray]:
        starting = self._ended
        if self._mode is not AutoresetMode.NEXT_STEP and starting.any():
            return self._start_finished_envs()
        observation, reward, terminated, truncated, info = self._env.step(self._build_action(actions, slice(None)))
        terminated = np.asarray(terminated, bool) & ~starting
        self._ended = terminated | (np.asarray(truncated, bool) & ~starting)
        self._info = info
        # In SAME_STEP mode, an environment that has terminated has already started again.
        is_terminal = None if self._mode is AutoresetMode.SAME_STEP else terminated
        leaves = self._read(observation, info, self._ended, is_terminal)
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

    def _read(
        self, observation: Any, info: Info, may_lack_mask: np.ndarray, is_terminal: np.ndarray | None = None
    ) -> list[np.ndarray]:
        leaves = [read(spaces.select(observation, path)) for path, read in self._batch_readers]
        if not self.mask_source:
            for own_info in info if isinstance(info, list) else [info]:
                self._refuse_late_mask(own_info)
            return leaves
        if self.mask_source is MaskSource.METHOD:
            masks = self._method_masks(is_terminal)
        else:
            holder = info if self.mask_source is MaskSource.INFO else observation
            masks = [_entry(holder, ACTION_MASK, env_index) for env_index in range(self.size)]
        return stack([self._read_mask(*pair) for pair in zip(masks, may_lack_mask, strict=True)]) + leaves

    def _method_masks(self, is_terminal: np.ndarray | None) -> Sequence[Any]:
        """Calls `action_masks()` on each environment that is not in a terminal state, where it may have no answer."""
        if is_terminal is None or not is_terminal.any() or not self._is_gymnasiums:
            return self._base.call(MASK_METHOD)

        def ask(env_index: int) -> Any:
            if isinstance(self._base, AsyncVectorEnv):
                return _ask_worker(self._base, env_index, "_call", (MASK_METHOD, (), {}))
            return self._base.envs[env_index].get_wrapper_attr(MASK_METHOD)()

        return [None if is_terminal[env_index] else ask(env_index) for env_index in range(self.size)]

    def _restore_final_steps(self, leaves: list[np.ndarray], info: Info, terminated: np.ndarray) -> None:
        """Overwrites the first observations of new episodes with the last ones of those that ended."""
        for env_index in np.flatnonzero(self._ended).tolist():
            observation = _entry(info, "final_obs", env_index)
            row = [check(spaces.select(observation, path)) for path, check in self._feature_checkers]
            if self.mask_source is MaskSource.METHOD and not terminated[env_index]:
                raise EnvironmentFault(
                    "A SAME_STEP vector environment resets before action_masks() can give the last mask of a "
                    "truncated episode. Put the mask in info['action_mask'], or use another autoreset mode."
                )
            if self.mask_source:
                is_observed = self.mask_source is MaskSource.OBSERVATION
                holder = observation if is_observed else _entry(info, "final_info", env_index) or {}
                row = self._read_mask(holder.get(ACTION_MASK), True) + row
            if self._may_lose_final and not terminated[env_index]:
                self._refuse_lost_final(row, leaves, env_index)
            for leaf, final in zip(leaves, row, strict=True):
                leaf[env_index] = final

    def _refuse_lost_final(self, final: list[np.ndarray], first: list[np.ndarray], env_index: int) -> None:
        for last, new, previous in zip(final, first, self._previous, strict=True):
            is_like_new = np.array_equal(np.asarray(last, new.dtype), new[env_index])
            if is_like_new and not np.array_equal(new[env_index], previous[env_index]):
                raise EnvironmentFault(
                    "The environment reuses the array of its observation or mask, so in SAME_STEP mode its reset "
                    "overwrites the last step of an episode. Return a copy, or use another autoreset mode."
                )

    def _render(self) -> Any:
        return (self._env.render() or [None])[0]
