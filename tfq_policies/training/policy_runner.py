"""Lets any policy choose the actions of `EnvBatch`."""

from collections.abc import Callable, Mapping
from typing import TypeAlias

import numpy as np
import tensorflow as tf
import tree
from tf_agents.policies import py_policy, tf_policy
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import TimeStep

from tfq_policies.core import specs
from tfq_policies.core.specs import ACTION_MASK, Nest
from tfq_policies.environments.base import IDLE, EnvBatch
from tfq_policies.errors import SpecError
from tfq_policies.export.litert import LiteRtPolicy
from tfq_policies.policies.compiled import CompiledPolicy

# `isinstance` does not take what a `type` statement makes.
Policy: TypeAlias = tf_policy.TFPolicy | py_policy.PyPolicy | LiteRtPolicy  # noqa: UP040


def takes_batches(policy: Policy) -> bool:
    """Says whether a policy is known to act on any batch. Many a `PyPolicy` takes one time step alone."""
    return isinstance(policy, tf_policy.TFPolicy | CompiledPolicy | LiteRtPolicy)


def describe(spec: Nest, with_bounds: bool = False) -> str:
    """Returns the shapes of a nest of specs, and perhaps their bounds, as short text."""

    def leaf(part: tf.TensorSpec) -> str:
        shape = f"shape {part.shape.as_list()}"
        if not (with_bounds and hasattr(part, "minimum")):
            return shape
        bounds = (part.minimum, part.maximum)
        low, high = (bound.flat[0].item() if len(np.unique(bound)) == 1 else bound.tolist() for bound in bounds)
        return f"{shape} from {low} to {high}"

    return ", ".join(map(leaf, tf.nest.flatten(tensor_spec.from_spec(spec))))


def describe_observation(spec: Nest) -> str:
    """Returns the shapes of an observation, and the bounds of its categories, which decide their encoding."""
    leaves = tf.nest.flatten(tensor_spec.from_spec(spec))
    return ", ".join(describe(leaf, specs.kind_of(leaf) is specs.Kind.CATEGORICAL) for leaf in leaves)


def describe_task(policy: Policy) -> dict[str, str]:
    """Returns, in words, what a policy observes and does."""
    return {
        "the observation": describe_observation(policy.time_step_spec.observation),
        "the action": describe(policy.action_spec, with_bounds=True),
    }


class PolicyRunner:
    """Maps the flattened time steps of `env_batch` to flattened actions, and keeps the policy's state in between."""

    def __init__(self, policy: Policy, env_batch: EnvBatch) -> None:
        self._policy = CompiledPolicy(policy) if isinstance(policy, tf_policy.TFPolicy) else policy
        self._batch_size = env_batch.size if takes_batches(policy) or env_batch.size > 1 else None
        self._read_observation = _observation_reader(policy, env_batch)
        self._size, self._action_specs = env_batch.size, tf.nest.flatten(env_batch.action_spec)
        self.start(0)

    def start(self, seed: int) -> None:
        """Forgets the episodes under way. `seed` serves a stochastic policy of this package."""
        self._state = self._policy.get_initial_state(self._batch_size)
        self._actions = [np.zeros([self._size, *spec.shape], spec.dtype.as_numpy_dtype) for spec in self._action_specs]
        self._seed = [seed, 0] if getattr(self._policy, "takes_seed", False) else None

    def __call__(self, leaves: list[np.ndarray]) -> list[np.ndarray]:
        is_idle = leaves[0] == IDLE
        if self._batch_size is None:
            leaves = [leaf[0] for leaf in leaves]
        time_step = TimeStep(*leaves[:3], self._read_observation(leaves[3:]))
        if self._seed:
            self._seed[1] += 1
        step = self._policy.action(time_step, self._state, self._seed)
        chosen = zip(tf.nest.flatten(step.action), self._action_specs, strict=True)
        actions = [np.reshape(action, (len(is_idle), *spec.shape)) for action, spec in chosen]
        if is_idle.any():
            self._actions, self._state = _where_rows(is_idle, (self._actions, self._state), (actions, step.state))
        else:
            self._actions, self._state = actions, step.state
        return self._actions


def _observation_reader(policy: Policy, env_batch: EnvBatch) -> Callable[[list[np.ndarray]], Nest]:
    """Returns a function from the observation leaves of `env_batch` to the policy's observation, if the two fit."""
    given = tf.nest.flatten(env_batch.observation_spec)
    layout = tf.nest.pack_sequence_as(env_batch.observation_spec, range(len(given)))
    wanted = getattr(policy.time_step_spec, "observation", None)
    # A scripted or random policy may declare no observation.
    wanted = (
        env_batch.observation_spec if wanted is None or not tf.nest.flatten(wanted) else tensor_spec.from_spec(wanted)
    )
    features, mask = specs.split_mask(layout)
    if (
        mask is not None
        and isinstance(features, Mapping)
        and isinstance(wanted, Mapping)
        and not specs.is_masked(wanted)
    ):
        layout = {**features, ACTION_MASK: mask}  # A batch moves a mask that is one entry among several.
    positions, leaf_specs = tf.nest.flatten(layout), tf.nest.flatten(wanted)
    in_words = describe_observation if specs.Kind.CATEGORICAL in map(specs.kind_of, leaf_specs) else describe
    for what, own, other in (
        ("observations", in_words(leaf_specs), in_words([given[position] for position in positions])),
        ("actions", describe(policy.action_spec, True), describe(env_batch.action_spec, True)),
    ):
        if own != other:
            raise SpecError(f"The policy is for {what} of {own}, but the environment has {other}.")
    dtypes = {position: spec.dtype.as_numpy_dtype for position, spec in zip(positions, leaf_specs, strict=True)}
    return lambda leaves: tree.map_structure(lambda position: np.asarray(leaves[position], dtypes[position]), layout)


def _where_rows(rows: np.ndarray, chosen: Nest, other: Nest) -> Nest:
    return tf.nest.map_structure(
        lambda first, second: np.where(rows.reshape(-1, *[1] * (np.ndim(second) - 1)), first, second), chosen, other
    )
