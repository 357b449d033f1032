"""EnvBatch on TF-Agents environments, tensor environments included."""

import contextlib
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tree
from tf_agents.environments import BatchedPyEnvironment, ParallelPyEnvironment, PyEnvironment, TFEnvironment
from tf_agents.environments.atari_wrappers import AtariTimeLimit
from tf_agents.environments.wrappers import PyEnvironmentBaseWrapper
from tf_agents.specs import tensor_spec

from tfq_policies.core import specs
from tfq_policies.core.specs import ACTION_MASK, Nest
from tfq_policies.environments import nesting, spaces
from tfq_policies.environments.base import FIRST, LAST, EnvBatch, env_seeds, leaf_reader, stack
from tfq_policies.environments.tensor.base import TensorTFEnvironment
from tfq_policies.errors import EnvironmentFault, SpecError
from tfq_policies.xla.direct_call import DirectCall

_HEADER_SPECS = [
    tf.TensorSpec([], tf.int32, "step_type"),
    tf.TensorSpec([], tf.float32, "reward"),
    tf.TensorSpec([], tf.float32, "discount"),
]


def _split(observation: Nest) -> tuple[Nest, Nest]:
    """Returns the features and the mask, which may be one entry among several."""
    if not specs.is_masked(observation) and isinstance(observation, Mapping) and set(observation) > {ACTION_MASK}:
        return {key: part for key, part in observation.items() if key != ACTION_MASK}, observation[ACTION_MASK]
    return specs.split_mask(observation)


def _mask_spec(path: spaces.Path, spec: tf.TensorSpec) -> tf.TensorSpec:
    tells_form = spec.name in (specs.MASK_ROWS, specs.MASK_COMBINATIONS)
    return tf.TensorSpec(spec.shape, tf.bool, spec.name if tells_form else spaces.path_name(ACTION_MASK, path))


def _lives_counter(env: Any) -> AtariTimeLimit | None:
    """Returns the wrapper that says whether a game goes on after a `LAST` step, at which only a life was lost."""
    return next((layer for layer in nesting.layers(env) if isinstance(layer, AtariTimeLimit)), None)


class TfAgentsBatch(EnvBatch):
    """Several unbatched `PyEnvironment`s, or one batched `PyEnvironment` or `TFEnvironment`."""

    def __init__(self, envs: Sequence[PyEnvironment | TFEnvironment], seed: int | None, owned: Sequence[Any]) -> None:
        if type(envs[0]) is BatchedPyEnvironment and _lives_counter(envs[0]):
            envs = envs[0].envs  # Each of them must be asked whether its game is over.
        first = envs[0]
        self._lives_counters = [_lives_counter(env) for env in envs]
        self._is_batched = first.batched
        super().__init__(int(first.batch_size) if self._is_batched else len(envs), seed, owned)
        self._envs = envs
        self._ended = np.zeros(self.size, bool)
        reward_spec = first.time_step_spec().reward
        if tf.nest.is_nested(reward_spec) or len(reward_spec.shape):
            raise SpecError(f"Q-learning needs one reward a step, but the reward spec is {reward_spec}.")
        features, mask = _split(tensor_spec.from_spec(first.observation_spec()))
        self.observation_spec = specs.join_mask(
            spaces.with_kinds(features), None if mask is None else tree.map_structure_with_path(_mask_spec, mask)
        )
        self._own_action_spec = tensor_spec.from_spec(first.action_spec())
        self._action_dtypes = [spec.dtype.as_numpy_dtype for spec in tf.nest.flatten(self._own_action_spec)]
        self.action_spec = tf.nest.map_structure(lambda spec: spaces.renamed(spec, spec.name), self._own_action_spec)
        outer = [self.size] if self._is_batched else []
        self._readers = [leaf_reader(spec, *outer) for spec in _HEADER_SPECS + tf.nest.flatten(self.observation_spec)]
        # Paths, unlike tf.nest.flatten, leave an observation that is given as a list in one piece.
        paths = tree.map_structure_with_path(lambda path, _: lambda: path, first.observation_spec())
        self._paths = [path() for path in tf.nest.flatten(specs.join_mask(*_split(paths)))]

    def _reset(self, seed: int | None) -> list[np.ndarray]:
        if seed is not None:
            for env, own_seed in zip(self._envs, env_seeds(seed, len(self._envs)), strict=True):
                _seed(env, own_seed)
        return self._collect([self._read(env.reset()) for env in self._envs])

    def _step(self, actions: Sequence[np.ndarray]) -> list[np.ndarray]:
        starting = self._ended
        if self._is_batched:
            env = self._envs[0]
            rows = [self._read(env.reset() if starting.all() else env.step(self._action(actions, slice(None))))]
        else:
            rows = [
                self._read(
                    self._restart(env_index) if starting[env_index] else env.step(self._action(actions, env_index))
                )
                for env_index, env in enumerate(self._envs)
            ]
        leaves = self._collect(rows)
        if self._is_batched and (leaves[0][starting] != FIRST).any():
            raise EnvironmentFault("A batched environment must start a new episode on the step after a LAST one.")
        return leaves

    def _restart(self, env_index: int) -> Any:
        env, counter = self._envs[env_index], self._lives_counters[env_index]
        if counter is None or counter.game_over or env.should_reset(env.current_time_step()):
            return env.reset()
        return FIRST, 0.0, 1.0, env.current_time_step().observation

    def _action(self, actions: Sequence[np.ndarray], rows: int | slice) -> Nest:
        leaves = [np.array(leaf[rows], dtype) for leaf, dtype in zip(actions, self._action_dtypes, strict=True)]
        if isinstance(self._envs[0], TFEnvironment):
            leaves = [tf.constant(leaf) for leaf in leaves]
        is_leaf = isinstance(self._own_action_spec, tf.TensorSpec)
        return leaves[0] if is_leaf else tf.nest.pack_sequence_as(self._own_action_spec, leaves)

    def _read(self, time_step: Any) -> list[np.ndarray]:
        values = [*time_step[:3], *(spaces.select(time_step[3], path) for path in self._paths)]
        return [read(value) for read, value in zip(self._readers, values, strict=True)]

    def _collect(self, rows: list[list[np.ndarray]]) -> list[np.ndarray]:
        leaves = rows[0] if self._is_batched else stack(rows)
        self._ended = leaves[0] == LAST
        return leaves

    def _render(self) -> Any:
        frame = self._envs[0].render()
        return frame[0] if np.ndim(frame) == 4 else frame


def _seed(env: PyEnvironment | TFEnvironment, seed: int | None) -> None:
    """Seeds an environment, if it offers a way to."""
    while env.batched and isinstance(env, PyEnvironmentBaseWrapper):
        env = env.wrapped_env()
    if isinstance(env, ParallelPyEnvironment):
        # A worker whose environment takes no seed dies of being asked.
        return
    # BatchedPyEnvironment.seed would give all its environments the same episodes.
    parts = env.envs if isinstance(env, BatchedPyEnvironment) else [env]
    for part, own_seed in zip(parts, env_seeds(seed, len(parts)), strict=True):
        if isinstance(part, PyEnvironment):
            with contextlib.suppress(NotImplementedError):
                part.seed(own_seed)


class TensorBatch(EnvBatch):
    """A tensor environment, stepped from the host. It compiles on first use."""

    tensor_environment: TensorTFEnvironment

    def __init__(self, env: TensorTFEnvironment, seed: int | None) -> None:
        super().__init__(env.batch_size, seed, owned=())
        self.tensor_environment = env
        self.observation_spec = env.observation_spec()
        self.action_spec = env.action_spec()
        self._action_readers = [leaf_reader(spec, self.size) for spec in tf.nest.flatten(self.action_spec)]

    @functools.cached_property
    def _compiled_step(self) -> DirectCall:
        return DirectCall(self.tensor_environment.step, [specs.batched(self.action_spec, self.size)])

    def _reset(self, seed: int | None) -> list[np.ndarray]:
        if seed is not None:
            self.tensor_environment.seed(seed)
        return [leaf.numpy() for leaf in tf.nest.flatten(self.tensor_environment.reset())]

    def _step(self, actions: Sequence[np.ndarray]) -> list[np.ndarray]:
        leaves = self._compiled_step([read(leaf) for read, leaf in zip(self._action_readers, actions, strict=True)])
        # A result can share its memory with a state variable, which XLA updates in place.
        return [np.array(leaf) for leaf in leaves]

    def _render(self) -> Any:
        raise EnvironmentFault("A tensor environment has no picture to render.")
