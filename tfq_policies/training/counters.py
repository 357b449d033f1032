"""The clock of a run, and the totals behind its rows of metrics."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf


class Counts(NamedTuple):
    """The first four only grow. The rest are totals since the statistics were last taken.

    Attributes:
        steps: Environment steps. An episode's start is not a step.
        batches: How often the collector has acted, which seeds its next draw.
        q_values: The sum, over finished episodes, of the greedy value that was predicted at their start.
    """

    steps: tf.Tensor
    batches: tf.Tensor
    rounds: tf.Tensor
    target_updates: tf.Tensor
    episodes: tf.Tensor
    returns: tf.Tensor
    lengths: tf.Tensor
    updates: tf.Tensor
    losses: tf.Tensor
    q_values: tf.Tensor
    discounted_returns: tf.Tensor
    td_errors: tf.Tensor
    gradient_norms: tf.Tensor


_CLOCKS, _NAMED = Counts._fields.index("episodes"), len(Counts._fields)


class Counters(tf.Module):
    """`Counts`, then how often each of `actions` was taken. They share a variable, since a call pays for each."""

    def __init__(self, actions: int = 0) -> None:
        super().__init__(name="counters")
        self.values = tf.Variable(tf.zeros([_NAMED + actions], tf.float64), False, name="counts")

    def read(self) -> Counts:
        return Counts(*tf.unstack(self.values[:_NAMED]))

    def steps(self) -> tf.Tensor:
        """Returns the number of environment steps so far, which every schedule follows."""
        return tf.cast(self.values[0], tf.int64)

    def add(self, actions: tf.Tensor | None = None, **amounts: tf.Tensor | int) -> None:
        # A sum of one-hot vectors is one XLA kernel, where a stack would be one an entry.
        places = dict(zip(Counts._fields, np.eye(_NAMED, self.values.shape[0]), strict=True))
        total = sum(tf.cast(amount, tf.float64) * places[name] for name, amount in amounts.items())
        self.values.assign_add(
            total if actions is None else total + tf.pad(tf.cast(actions, tf.float64), [[_NAMED, 0]])
        )

    def without_totals(self) -> tf.Tensor:
        """Returns `values` with only the counts that never start again."""
        return tf.where(np.arange(self.values.shape[0]) < _CLOCKS, self.values, 0)

    def take(self) -> tuple[Counts, np.ndarray]:
        """Returns the counts as floats and the actions' as an array, and starts the totals again."""
        values = self.values.numpy()
        self.values.assign(self.without_totals())
        return Counts(*values[:_NAMED].tolist()), values[_NAMED:]
