"""What the roles share: a learner that leaves its updates to others, and a stream of seeds for each process."""

import numpy as np
import tensorflow as tf

from tfq_policies.core.specs import Nest
from tfq_policies.environments.lanes import Source, can_copy
from tfq_policies.errors import ConfigError
from tfq_policies.training import players
from tfq_policies.training.learner import Learner


class Collector(Learner):
    """A learner whose ticks only store and act, so that either ordinary loop collects experience with it."""

    def _learn(self) -> tf.Tensor:
        return tf.constant(True)

    def episode_totals(self) -> tf.Tensor:
        """Returns the number of finished episodes, and the sums of their returns and of their lengths."""
        ledger = self.ledger
        return tf.stack([ledger.episodes, ledger.returns, ledger.lengths])

    def advance(self, steps: tf.Tensor, episode_totals: tf.Tensor) -> tf.Tensor:
        """Counts what other processes have played, and returns the number of updates that have fallen due."""
        self._count(steps=steps, episodes=episode_totals[0], returns=episode_totals[1], lengths=episode_totals[2])
        return self._catch_up()


ADVANCE_SPECS = (tf.TensorSpec([], tf.float64), tf.TensorSpec([3], tf.float64))
"""The arguments of `Collector.advance`."""


def derived_seed(*numbers: int) -> int:
    return int(np.random.default_rng(numbers).integers(2**31))


def describe_task(observation_spec: Nest, action_spec: Nest) -> dict[str, str]:
    """Returns, in words, what every process of a run must have in common."""
    types = ", ".join(leaf.dtype.name for leaf in tf.nest.flatten((observation_spec, action_spec)))
    return {
        "the observation": players.describe_observation(observation_spec),
        "the action": players.describe(action_spec, with_bounds=True),
        "their types": types,
    }


def require_copies(env: Source) -> None:
    if not can_copy(env):
        raise ConfigError("A distributed run needs the environment's id, or a function that makes it.")
