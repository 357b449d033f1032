"""One worker's half of a data-parallel update: the gradient of its share of the batch, and the common step."""

import hashlib

import numpy as np
import tensorflow as tf

from tfq_policies.distributed.parts import Collector
from tfq_policies.replay.prioritized import PrioritizedReplayBuffer
from tfq_policies.training import assembly, learner


class Worker(Collector):
    """Has its own environments, replay and copy of the weights. Its clock counts the steps of all the workers."""

    def shared_variables(self) -> list[tf.Variable]:
        """Returns what a worker takes from the chief before it starts."""
        return [*self.agent.learned_variables(), *self.preprocessing.variables, self._ledger]

    def digest(self) -> bytes:
        """Returns a checksum of the trained weights."""
        weights = self.agent.q_function.network.trainable_weights
        return hashlib.sha256(b"".join(np.asarray(weight).tobytes() for weight in weights)).digest()

    def status(self) -> tf.Tensor:
        """Returns the clock, whether the replay can be sampled, its smallest probability, and the episode totals."""
        is_prioritized = isinstance(self.replay, PrioritizedReplayBuffer)
        smallest = self.replay.smallest_probability() if is_prioritized else 1.0  # type: ignore[attr-defined]
        first = [tf.cast(value, tf.float64) for value in (self.clock(), self.replay.can_sample(self._window), smallest)]
        return tf.concat([first, self.episode_totals()], axis=0)

    def gradient(self, rows: int, share: tf.Tensor, smallest: tf.Tensor) -> tf.Tensor:
        """Returns the loss and then the flat gradient of a sample of `rows`, scaled to their `share` of the batch.

        `smallest` is the chance of the least likely transition on any worker. Importance weights are relative to it.
        """
        window, info = self._sample(rows)
        weights = None
        if isinstance(self.replay, PrioritizedReplayBuffer):
            beta = assembly.scheduled(self.config.priority_beta, self.clock())
            weights = tf.minimum(smallest / (share * info.probabilities), 1.0) ** beta
        update = self.agent.differentiate(window, weights, learner.first_state(window))
        if isinstance(self.replay, PrioritizedReplayBuffer):
            self.replay.update_priorities(info.ids, update.info.extra.td_error)
        variables = self.agent.q_function.network.trainable_weights
        pairs = zip(update.gradients, variables, strict=True)
        parts = [update.info.loss, *(tf.zeros_like(variable) if part is None else part for part, variable in pairs)]
        return share * tf.concat([tf.reshape(tf.cast(part, tf.float32), [-1]) for part in parts], axis=0)

    def descend(self, total: tf.Tensor) -> tf.Tensor:
        """Applies the sum of every worker's `gradient`, and says whether it was finite."""
        variables = self.agent.q_function.network.trainable_weights
        loss, *parts = tf.split(total, [1, *(variable.shape.num_elements() for variable in variables)])
        pairs = zip(parts, variables, strict=True)
        gradients = [tf.cast(tf.reshape(part, variable.shape), variable.dtype) for part, variable in pairs]
        is_finite = self.agent.descend(gradients, tf.math.is_finite(loss[0]))[1]
        return self._count_update(loss[0], is_finite)
