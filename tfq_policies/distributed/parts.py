"""What the roles share: a description of the task, and a stream of seeds for each process."""

import numpy as np
import tensorflow as tf

from tfq_policies.environments.sources import EnvBatch, Source, can_copy
from tfq_policies.errors import ConfigError
from tfq_policies.training import policy_runner


def derived_seed(*numbers: int) -> int:
    return int(np.random.default_rng(numbers).integers(2**31))


def describe_task(env_batch: EnvBatch) -> dict[str, str]:
    """Returns, in words, what every process of a run must have in common."""
    observation_spec, action_spec = env_batch.observation_spec, env_batch.action_spec
    types = ", ".join(leaf.dtype.name for leaf in tf.nest.flatten((observation_spec, action_spec)))
    return {
        "the observation": policy_runner.describe_observation(observation_spec),
        "the action": policy_runner.describe(action_spec, with_bounds=True),
        "their types": types,
        "the number of copies": str(env_batch.size),
    }


def require_copies(env: Source) -> None:
    if not can_copy(env):
        raise ConfigError("A distributed run needs the environment's id, or a function that makes it.")
