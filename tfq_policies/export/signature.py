"""A policy as one function from named batches of tensors to named batches of tensors."""

import collections
import functools
import math
import re
from typing import Any

import tensorflow as tf
import tree
from tf_agents.trajectories import StepType, TimeStep

from tfq_policies.action_values.base import ActionValue
from tfq_policies.action_values.binned import BinnedActionValue
from tfq_policies.action_values.discrete import DiscreteActionValue
from tfq_policies.action_values.factored import FactoredActionValue
from tfq_policies.action_values.function_call import FunctionCallActionValue
from tfq_policies.action_values.joint import JointActionValue
from tfq_policies.core import specs
from tfq_policies.core.specs import Nest
from tfq_policies.errors import SpecError
from tfq_policies.export.interface import SEED, Interface, Leaf
from tfq_policies.export.manifest import Manifest
from tfq_policies.policies.base import ValuePolicy
from tfq_policies.policies.labelled import LabelledPolicy

STARTED = "state_started"
"""0 on an episode's first step. With it, zeros start an episode whatever the policy's own initial state."""


@functools.singledispatch
def q_values(value: Any) -> Nest:
    """Returns what an export gives as `q_values`. A new type of action value may register its own."""
    return value.max if isinstance(value, ActionValue) else ()


q_values.register(DiscreteActionValue, lambda value: value.q_values)
q_values.register(FactoredActionValue, lambda value: tf.nest.map_structure(q_values, value.branches))
q_values.register(JointActionValue, lambda value: value.q_values)
q_values.register(BinnedActionValue, lambda value: q_values(value.indices))
q_values.register(FunctionCallActionValue, lambda value: value.q_values)


def trace(policy: ValuePolicy) -> tuple[tf.types.experimental.ConcreteFunction, Manifest]:
    """Returns the serving function of `policy`, at its present epsilon or temperature, and its description."""
    observation_spec, state_spec = policy.time_step_spec.observation, tf.nest.flatten(policy.policy_state_spec)
    # A state starts as zeros, which TensorFlow does not take for bools.
    numeric = [tf.TensorSpec(leaf.shape, tf.int32) if leaf.dtype == tf.bool else leaf for leaf in state_spec]
    named_state = {f"state_{index}": leaf for index, leaf in enumerate(numeric)}
    manifest = Manifest(
        observation_spec,
        _observation_names(policy),
        policy.action_spec,
        list(_named("action", policy.action_spec)),
        {**named_state, STARTED: tf.TensorSpec([], tf.int32)} if named_state else {},
        policy.is_stochastic,
        policy.jit_compile,
        dict(policy.labels) if isinstance(policy, LabelledPolicy) else {},
    )
    inputs, rate = input_specs(manifest), tf.get_static_value(policy.rate()) if policy.rates else None

    def serve(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
        given = dict(zip(inputs, tensors, strict=True))
        leaves = zip(manifest.observation_names, tf.nest.flatten(observation_spec), strict=True)
        observation = [tf.cast(given[name], leaf.dtype) for name, leaf in leaves]
        batch_size = tf.shape(observation[0])[0]
        is_first = tf.equal(given[STARTED], 0) if named_state else tf.fill([batch_size], False)
        time_step = TimeStep(
            tf.where(is_first, StepType.FIRST, StepType.MID),
            specs.zeros(policy.time_step_spec.reward, batch_size),
            tf.ones([batch_size, *policy.time_step_spec.discount.shape]),
            tf.nest.pack_sequence_as(observation_spec, observation),
        )
        state = [tf.cast(given[name], leaf.dtype) for name, leaf in zip(named_state, state_spec, strict=True)]
        state = tf.nest.pack_sequence_as(policy.policy_state_spec, state)
        step, value = policy.decide(time_step, state, given.get(SEED), None if rate is None else tf.constant(rate))
        checks = [_is_sound(given[leaf.name], leaf) for leaf in Interface(manifest.to_json()).observations]
        checks.append(value.has_legal_action if isinstance(value, ActionValue) else None)
        outputs = _named("action", step.action) | _named("q_values", _nan_unless(checks, q_values(value)))
        if named_state:
            for (name, spec), leaf in zip(named_state.items(), tf.nest.flatten(step.state), strict=True):
                outputs[name] = tf.cast(leaf, spec.dtype)
            outputs[STARTED] = tf.ones_like(given[STARTED])
        return outputs

    return tf.function(serve, autograph=False).get_concrete_function(*inputs.values()), manifest


def _is_sound(batch: tf.Tensor, leaf: Leaf) -> tf.Tensor | None:
    """Says of each row whether its numbers are finite and its categories known, or is None if all must be."""
    if batch.dtype.is_floating:
        is_sound = tf.abs(tf.cast(batch, tf.float32)) <= tf.float32.max
    elif leaf.labels:
        is_sound = tf.reduce_any(tf.equal(batch[..., None], leaf.labels), -1)
    elif leaf.bounds:
        is_sound = (tf.cast(batch, tf.int64) >= leaf.bounds[0]) & (tf.cast(batch, tf.int64) <= leaf.bounds[1])
    else:
        return None
    return tf.reduce_all(is_sound, list(range(1, batch.shape.rank))) if leaf.shape else is_sound


def _nan_unless(checks: list[tf.Tensor | None], values: Nest) -> Nest:
    """Marks the rows that fail a check, since neither XLA nor LiteRT can raise an error."""
    made = [check for check in checks if check is not None and check.shape.rank == 1]
    if not made:
        return values
    blank = tf.where(functools.reduce(tf.logical_and, made), 0.0, math.nan)
    return tf.nest.map_structure(
        lambda leaf: leaf + tf.cast(tf.reshape(blank, [-1] + [1] * (leaf.shape.rank - 1)), leaf.dtype), values
    )


def input_specs(manifest: Manifest) -> dict[str, tf.TensorSpec]:
    """Returns the signature's inputs by name."""
    leaves = dict(zip(manifest.observation_names, tf.nest.flatten(manifest.observation_spec), strict=True))
    inputs = {}
    for name, leaf in {**leaves, **manifest.state_spec}.items():
        # Gymnasium's masks are int8 and JSON's are numbers, and TensorFlow takes neither for a bool.
        is_boolean_mask = name.startswith(specs.ACTION_MASK) and leaf.dtype == tf.bool
        inputs[name] = tf.TensorSpec([None, *leaf.shape], tf.int8 if is_boolean_mask else leaf.dtype, name)
    return {**inputs, SEED: tf.TensorSpec([2], tf.int64, SEED)} if manifest.is_stochastic else inputs


def _observation_names(policy: ValuePolicy) -> list[str]:
    """Names each leaf by its place in the features or the mask, if the splitter only sorts leaves into the two."""
    spec = policy.time_step_spec.observation
    splitter = specs.split_mask if specs.is_masked(spec) else policy.observation_and_action_constraint_splitter
    names = list(_named(specs.OBSERVATION, spec))
    if splitter is None:
        return names

    def split(*leaves: tf.Tensor) -> None:
        features, mask = splitter(tf.nest.pack_sequence_as(spec, leaves))
        parts = {**_named(specs.ACTION_MASK, () if mask is None else mask), **_named(specs.OBSERVATION, features)}
        places = {id(tensor): name for name, tensor in parts.items()}
        if all(id(leaf) in places for leaf in leaves):
            names[:] = [places[id(leaf)] for leaf in leaves]

    tf.function(split, autograph=False).get_concrete_function(*tf.nest.flatten(specs.batched(spec, None)))
    return names


def _named(root: str, nest: Nest) -> dict[str, Any]:
    """Returns the leaves of `nest` under names such as `observation_position`, which are valid as keywords."""
    leaves = tree.flatten_with_path(nest)
    names = [re.sub(r"\W", "_", "_".join([root, *map(str, path)]), flags=re.ASCII) for path, _ in leaves]
    for name, count in collections.Counter(names).items():
        if count > 1:
            paths = [path for (path, _), other in zip(leaves, names, strict=True) if other == name]
            raise SpecError(f"The entries {paths} of the {root} would all be exported as {name!r}. Rename them.")
    return {name: leaf for name, (_, leaf) in zip(names, leaves, strict=True)}
