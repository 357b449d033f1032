"""Estimates what any policy, run or export would earn, from a log alone."""

import dataclasses
import logging
import numbers
import os
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import tree
from tf_agents.policies import tf_policy
from tf_agents.trajectories import TimeStep

from tfq_policies.data import fqe, sources
from tfq_policies.data import specs as log_specs
from tfq_policies.data.columns import Columns
from tfq_policies.data.estimates import Estimate
from tfq_policies.data.log import Arrays, Labels, Log, key, select
from tfq_policies.errors import ConfigError, SpecError
from tfq_policies.export.loading import load_policy
from tfq_policies.policies.compiled import CompiledPolicy
from tfq_policies.runs import run_folder
from tfq_policies.training import policy_runner
from tfq_policies.training.policy_runner import Policy

_BATCH_SIZE, _STREAMS = 1024, 64

_log = logging.getLogger(__name__)


def estimate(
    policy: Policy | Callable[..., Any] | str | os.PathLike[str],
    data: sources.Data,
    *,
    horizon: int | None = None,
    **columns: Any,
) -> Estimate:
    """Estimates a policy's mean return by fitted Q evaluation, with an interval, and says if the log covers it.

    Args:
        policy: Anything that `evaluate` takes, or a function from all the observations and masks to the actions.
        data: Anything that `fit` takes.
        horizon: The most steps in an episode. By default it is the length of the longest that was logged.
        **columns: The columns of a table, as for `fit`. By default they are those that the run was fitted to.

    Raises:
        TfqError: The log cannot be read, or does not fit the policy.
    """
    named, rest = Columns.split(columns)
    if rest:
        raise ConfigError(f"estimate has no argument {next(iter(rest))!r}.")
    if horizon is not None and not (isinstance(horizon, numbers.Integral) and 1 <= horizon <= fqe.MOST_FRAMES):
        raise ConfigError(f"horizon must be a whole number from 1 to {fqe.MOST_FRAMES:,}, but is {horizon!r}.")
    if isinstance(policy, str | os.PathLike):
        export, folder = run_folder.find_export(policy), run_folder.run_of(policy)
        named = named.over(folder.path) if folder else named
        policy = load_policy(export)
    whole = sources.read_log(data, named).cut(fqe.LONGEST_EPISODE)
    log = whole.take(whole.shuffled_episodes(0) < fqe.most_frames(whole))
    if isinstance(policy, Policy):
        labels = getattr(policy, "labels", {})
        seen = log_specs.conformed(log, policy.time_step_spec.observation, policy.action_spec, labels)
        policy = CompiledPolicy(policy) if isinstance(policy, tf_policy.TFPolicy) else policy
        log, actions = log.replace(actions=seen.actions), actions_of(policy, seen)
    elif callable(policy):
        actions = policy(_decoded("observations", log.observations, log.labels), log.action_masks)
        actions = _encoded(tree.map_structure_up_to(log.actions, np.asarray, actions), log.labels)
    else:
        raise SpecError(f"estimate needs a policy, a function or a folder, but got a {type(policy).__name__}.")
    result = fqe.FittedQ(log, horizon).estimate(actions)
    result = dataclasses.replace(result, logged_return=float(whole.returns.mean()))
    _log.log(logging.INFO if result.is_covered else logging.WARNING, result.summary())
    return result


def actions_of(policy: Policy, log: Log) -> Arrays:
    """Returns the code of a policy's action in each frame of a log that conforms to it."""
    is_batched = policy_runner.takes_batches(policy)
    if not is_batched or tree.flatten(policy.get_initial_state(1)):
        frames = log.streams(_STREAMS if is_batched else 1)
    else:
        frames = np.pad(np.arange(len(log)), (0, -len(log) % _BATCH_SIZE), constant_values=-1).reshape(-1, _BATCH_SIZE)
    log = log.replace(observations=_decoded("observations", log.observations, log.labels))
    state, chosen = policy.get_initial_state(frames.shape[1] if is_batched else None), []
    for rows in frames if is_batched else frames[:, 0]:
        frame = log_specs.trajectory(log, rows, policy.time_step_spec.observation, None)
        time_step = TimeStep(frame.step_type, np.zeros_like(frame.reward), frame.discount, frame.observation)
        action, state, _ = policy.action(time_step, state)
        chosen.append(action)
    places = np.argsort(frames.ravel())[-len(log) :]
    join = np.concatenate if is_batched else np.stack
    return _encoded(select(tree.map_structure(lambda *leaves: join(leaves), *chosen), places), log.labels)


def _decoded(root: str, arrays: Arrays, labels: Labels) -> Arrays:
    def values(path: tuple[Any, ...], codes: np.ndarray) -> np.ndarray:
        return np.array(labels[key(root, path)], object)[codes] if key(root, path) in labels else codes

    return tree.map_structure_with_path(values, arrays)


def _encoded(actions: Arrays, labels: Labels) -> Arrays:
    def codes(path: tuple[Any, ...], values: np.ndarray) -> np.ndarray:
        if (names := labels.get(key("actions", path))) is None:
            return values
        found = [value.decode() if isinstance(value, bytes) else value for value in values.ravel().tolist()]
        return pd.Index(names).get_indexer(found).reshape(values.shape)

    return tree.map_structure_with_path(codes, actions)
