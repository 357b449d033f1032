"""One worker's half of a data-parallel update: the gradient of its share of the batch, and the common step."""

import hashlib

import numpy as np
import tensorflow as tf

from tfq_policies.replay.prioritized import PrioritizedReplayBuffer
from tfq_policies.training.learner import Learner
from tfq_policies.training.updater import first_state

ADVANCE_SPECS = (tf.TensorSpec([], tf.float64), tf.TensorSpec([3], tf.float64))
"""The arguments of `Worker.advance`."""


class Worker:
    """A learner with its own environments, replay and weights, whose clock counts the steps of all the workers."""

    def __init__(self, learner: Learner) -> None:
        self._learner, self._updater, self._counters = learner, learner.updater, learner.counters
        self.agent, self.replay = learner.updater.agent, learner.updater.replay
        self.statistics = list(learner.updater.normalizer.variables)

    def shared_variables(self) -> list[tf.Variable]:
        """Returns what a worker takes from the chief before it starts."""
        inputs = self._learner.policy.preprocessing.variables
        return [*self.agent.learned_variables(), *inputs, *self.statistics, self._counters.values]

    def advance(self, steps: tf.Tensor, totals: tf.Tensor) -> tf.Tensor:
        """Counts the steps and episodes of the other workers, and returns how many updates are due."""
        self._counters.add(steps=steps, episodes=totals[0], returns=totals[1], lengths=totals[2])
        return self._updater.catch_up()

    def digest(self) -> bytes:
        """Returns a checksum of the trained weights and of the normaliser."""
        weights = [*self.agent.q_function.network.trainable_weights, *self.statistics]
        return hashlib.sha256(b"".join(np.asarray(weight).tobytes() for weight in weights)).digest()

    def status(self) -> tf.Tensor:
        """Returns the clock, whether the replay can be sampled, its smallest probability, and the episode totals."""
        is_prioritized = isinstance(self.replay, PrioritizedReplayBuffer)
        smallest = self.replay.smallest_probability() if is_prioritized else 1.0  # type: ignore[attr-defined]
        counts, can_sample = self._counters.read(), self.replay.can_sample(self._updater.window)
        status = (counts.steps, can_sample, smallest, counts.episodes, counts.returns, counts.lengths)
        return tf.stack([tf.cast(value, tf.float64) for value in status])

    def gradient(self, rows: int, share: tf.Tensor, smallest: tf.Tensor) -> tf.Tensor:
        """Returns the loss, TD error and flat gradient of a sample of `rows`, scaled to their `share` of the batch.

        `smallest` is the chance of the least likely transition on any worker. Importance weights are relative to it.
        """
        window, info = self._updater.sample(rows)
        weights = None
        if isinstance(self.replay, PrioritizedReplayBuffer):
            weights = tf.minimum(smallest / (share * info.probabilities), 1.0) ** self._updater.rates.beta()
        update = self.agent.differentiate(window, weights, first_state(window))
        if isinstance(self.replay, PrioritizedReplayBuffer):
            self.replay.update_priorities(info.ids, update.info.extra.td_error)
        variables = self.agent.q_function.network.trainable_weights
        pairs = zip(update.gradients, variables, strict=True)
        figures = [update.info.loss, tf.reduce_mean(tf.abs(update.info.extra.td_error))]
        parts = [*figures, *(tf.zeros_like(variable) if part is None else part for part, variable in pairs)]
        return share * tf.concat([tf.reshape(tf.cast(part, tf.float32), [-1]) for part in parts], axis=0)

    def descend(self, total: tf.Tensor) -> tf.Tensor:
        """Applies the sum of every worker's `gradient`, and says whether it was finite."""
        variables = self.agent.q_function.network.trainable_weights
        loss, error, *parts = tf.split(total, [1, 1, *(variable.shape.num_elements() for variable in variables)])
        pairs = zip(parts, variables, strict=True)
        gradients = [tf.cast(tf.reshape(part, variable.shape), variable.dtype) for part, variable in pairs]
        _, is_finite, norm = self.agent.descend(gradients, tf.math.is_finite(loss[0]))
        return self._updater.count(is_finite, loss[0], error[0], norm)
