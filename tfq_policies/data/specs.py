"""A log in the terms of TF-Agents: its own specs, and its frames as a policy or an environment wants them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf
import tree
from gymnasium.spaces import Discrete
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import StepType, Trajectory

from tfq_policies.core import specs
from tfq_policies.core.specs import Nest
from tfq_policies.data.log import Arrays, Labels, Log, flat_rows, key, select, space_leaves
from tfq_policies.environments import spaces
from tfq_policies.errors import DataError


def own_specs(log: Log) -> tuple[Nest, Nest]:
    """Returns the specs of a log's observation, with its mask, and of its action."""
    mask = log.action_masks
    if mask is not None:
        mask = tree.map_structure(lambda leaf: tf.TensorSpec(leaf.shape[1:], tf.bool, specs.ACTION_MASK), mask)
    return specs.join_mask(spaces.observation_spec(log.observation_space), mask), spaces.action_spec(log.action_space)


def conformed(log: Log, observation_spec: Nest, action_spec: Nest, labels: Labels) -> Log:
    """Returns the log nested, shaped and numbered as the specs and their `labels` are.

    An action that they lack is out of their bounds. Without masks in the log, every action is legal.
    """
    feature_spec, mask_spec = specs.split_mask(tensor_spec.from_spec(observation_spec))
    action_spec = tensor_spec.from_spec(action_spec)
    observations = _arranged("observations", log.observations, feature_spec, log.labels, labels)
    for (path, leaf), spec in zip(tree.flatten_with_path(observations), tree.flatten(feature_spec), strict=True):
        if specs.kind_of(spec) is specs.Kind.CATEGORICAL:
            check_bounds(key("observations", path), leaf, spec)
    masks = None if mask_spec is None else _masks(log, mask_spec, action_spec, labels)
    actions = _arranged("actions", log.actions, action_spec, log.labels, labels)
    return log.replace(observations=observations, action_masks=masks, actions=actions, labels=labels)


def check_bounds(name: str, values: np.ndarray, spec: tf.TensorSpec) -> None:
    if (outside := values[(values < spec.minimum) | (values > spec.maximum)]).size:
        raise DataError(f"The log's {name} hold {outside[0]}, but must be from {spec.minimum} to {spec.maximum}.")


def _arranged(root: str, arrays: Arrays, spec: Nest, own: Labels, wanted: Labels) -> Arrays:
    given, needed = tree.flatten_with_path(arrays), tree.flatten_with_path(spec)
    sizes = [leaf.shape.num_elements() for _, leaf in needed]
    if len(given) == 1 < len(needed) and given[0][1][0].size == sum(sizes):
        parts = np.split(flat_rows(arrays), np.cumsum(sizes)[:-1], axis=1)
        given = [(path, part) for (path, _), part in zip(needed, parts, strict=True)]
    has_other_keys = isinstance(arrays, Mapping) and isinstance(spec, Mapping) and set(arrays) != set(spec)
    if has_other_keys or [leaf[0].size for _, leaf in given] != sizes:
        shapes = (
            tree.map_structure(lambda leaf: leaf.shape[1:], arrays),
            tree.map_structure(lambda x: (*x.shape,), spec),
        )
        raise DataError(f"The log's {root} have the shape {shapes[0]}, but must have {shapes[1]}.")
    leaves = [
        _recoded(key(root, path), leaf, own.get(key(root, own_path)), wanted.get(key(root, path)))
        for (own_path, leaf), (path, _) in zip(given, needed, strict=True)
    ]
    return tree.unflatten_as(
        spec, [leaf.reshape(-1, *part.shape) for leaf, (_, part) in zip(leaves, needed, strict=True)]
    )


def _recoded(name: str, codes: np.ndarray, own: Sequence[Any] | None, wanted: Sequence[Any] | None) -> np.ndarray:
    if own == wanted:
        return codes
    values = codes if own is None else np.array(own)[codes]
    if wanted is None:
        if values.dtype.kind == "U":
            raise DataError(f"The log's {name} are text, such as {values.flat[0].item()!r}, but must be numbers.")
        return values
    if isinstance(wanted[0], str):
        # A category that looks like a number has been read as one.
        values = values if values.dtype.kind == "U" else np.char.mod("%.15g", values)
    known = pd.Index(wanted).append(pd.Index(np.unique(values))).unique()
    if len(known) > len(wanted) and name.startswith("observations"):
        raise DataError(f"The log's {name} hold {known[len(wanted)]!r}, which the policy has never seen.")
    return known.get_indexer(values.ravel()).reshape(values.shape)


def _masks(log: Log, mask_spec: Nest, action_spec: Nest, labels: Labels) -> Arrays:
    if log.action_masks is None:
        return tree.map_structure(lambda leaf: np.broadcast_to(True, (len(log), *leaf.shape)), mask_spec)
    masks, heads = tree.flatten(log.action_masks), space_leaves(log.action_space)
    needed = tree.flatten_with_path(action_spec)
    if len(masks) == len(heads) == len(needed) and all(isinstance(head, Discrete) for head in heads):
        # The log need not know the same actions, nor list them in the same order.
        for index, (own_path, _) in enumerate(tree.flatten_with_path(log.actions)):
            (path, spec), head = needed[index], heads[index]
            own = log.labels.get(key("actions", own_path)) or range(head.start, head.start + head.n)
            wanted = labels.get(key("actions", path)) or range(int(spec.minimum), int(spec.maximum) + 1)
            places = pd.Index(own).get_indexer(pd.Index(wanted))
            masks[index] = masks[index].reshape(len(log), -1)[:, places] & (places >= 0)
    return _arranged("action_masks", tuple(masks), mask_spec, {}, {})


def trajectory(log: Log, frames: np.ndarray, observation_spec: Nest, action_spec: Nest) -> Trajectory:
    """Returns the `frames`, an array of any shape, of a log that conforms to the specs."""

    def read(arrays: Arrays, spec: Nest) -> Arrays:
        pairs = zip(tree.flatten(select(arrays, frames)), tree.flatten(tensor_spec.from_spec(spec)), strict=True)
        return tree.unflatten_as(spec, [leaf.astype(part.dtype.as_numpy_dtype, copy=False) for leaf, part in pairs])

    is_step, terminations = log.is_step[frames], log.terminations[frames]
    is_ending = terminations | ~log.is_step[(frames + 1) % len(log)]
    return Trajectory(
        np.where(is_step, np.where(log.is_first[frames], StepType.FIRST, StepType.MID), StepType.LAST),
        read(specs.join_mask(log.observations, log.action_masks), observation_spec),
        () if action_spec is None else read(log.actions, action_spec),
        (),
        np.where(is_step, np.where(is_ending, StepType.LAST, StepType.MID), StepType.FIRST),
        log.rewards[frames],
        (~terminations).astype(np.float32),
    )
