"""Gives a new learner the weights of an exported policy."""

import numpy as np
import tensorflow as tf

from tfq_policies.errors import ConfigError
from tfq_policies.export import signature
from tfq_policies.export.saved_policy import SavedPolicy
from tfq_policies.policies.base import ValuePolicy
from tfq_policies.runs import run_folder
from tfq_policies.training import policy_runner, probe
from tfq_policies.training.learner import Learner


def load(learner: Learner, path: str, exported: ValuePolicy | None = None) -> None:
    """Loads the weights and normalisation of the run or export in `path`, into the target network too.

    `exported` is the learner's policy with its labels, if it has any.
    """
    source = SavedPolicy(run_folder.find_export(path))
    policy = exported or learner.policy
    if not source.takes_mask and not source.labels:
        policy = learner.unmasked_policy()

    def misfit(cause: str) -> ConfigError:
        return ConfigError(f"Cannot start from {path}: {cause}.")

    theirs, ours = (policy_runner.describe_task(each) for each in (source, policy))
    for what in ours:
        if theirs[what] != ours[what]:
            raise misfit(f"{what} was {theirs[what]} and is now {ours[what]}")

    serve, manifest = signature.trace(policy)
    if manifest.labels != source.labels:
        raise misfit("its categories or actions have other labels")
    # An export of release 0.1 holds only the variables that acting reads.
    stored = getattr(source.model, "policy_variables", None)
    values, variables = (stored, policy.variables()) if stored else (source.model.weights, serve.variables)
    sizes = [[variable.shape.as_list() for variable in each] for each in (values, variables)]
    if sizes[0] != sizes[1]:
        counts = [sum(map(int, map(np.prod, each))) for each in sizes]
        raise misfit(f"its {counts[0]:,} weights are not shaped like this network's {counts[1]:,}. Keep its settings")
    for variable, value in zip(variables, values, strict=True):
        variable.assign(tf.cast(value, variable.dtype))

    leaves = tf.nest.flatten(probe.observations(manifest.observation_spec))
    given = dict(zip(manifest.observation_names, leaves, strict=True))
    labelled = (leaf for leaf in source.interface.observations if leaf.labels)
    given |= {leaf.name: np.resize(leaf.labels, len(leaves[0])) for leaf in labelled}
    outputs = [_q_values(function, given) for function in (serve, source.model.signatures["serving_default"])]
    if not probe.agree(*outputs):
        raise misfit("its weights give other Q-values here. Give the same network and preprocessor")
    learner.updater.agent.update_target(tf.constant(1, tf.int64), tau=1.0)


def _q_values(serve: tf.types.experimental.ConcreteFunction, given: dict[str, np.ndarray]) -> np.ndarray:
    """Calls a serving function at the start of an episode."""
    rows = len(next(iter(given.values())))
    inputs = {
        spec.name: tf.cast(given.get(spec.name, np.zeros([rows, *spec.shape[1:]])), spec.dtype)
        for spec in tf.nest.flatten(serve.structured_input_signature)
    }
    outputs = serve(**inputs)
    return np.concatenate([np.ravel(outputs[name]) for name in sorted(outputs) if name.startswith("q_values")])
