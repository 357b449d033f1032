"""Priorities, with the sums and minima that make a draw or a change cost O(log N)."""

import math

import numpy as np
import tensorflow as tf

from tfq_policies.core import masking, randomness

_FAN_OUT = 16
_RUNNING_TOTALS = np.triu(np.ones([_FAN_OUT, _FAN_OUT], np.float32))


class PriorityTree(tf.Module):
    """`size` priorities, which start at 0. An item at 0 is never drawn.

    A node has 16 children, which is one cache line and keeps the tree to five levels for a million items.
    A change recomputes each ancestor from its children, so rounding errors do not build up.
    """

    def __init__(self, size: int) -> None:
        super().__init__(name="priority_tree")
        rows = [math.ceil(size / _FAN_OUT)]
        while rows[-1] > 1:
            rows.append(math.ceil(rows[-1] / _FAN_OUT))
        # From the leaves up. A row holds the children of one node.
        self._sums = [tf.Variable(tf.zeros([count, _FAN_OUT]), False, name="sums") for count in rows]
        self._minima = [tf.Variable(tf.zeros([count, _FAN_OUT]), False, name="minima") for count in rows[1:]]

    def clear(self) -> None:
        for level in [*self._sums, *self._minima]:
            level.assign(tf.zeros_like(level))

    @property
    def total(self) -> tf.Tensor:
        return tf.reduce_sum(self._sums[-1])

    @property
    def smallest(self) -> tf.Tensor:
        """The smallest priority above 0."""
        return _smallest_positive([self._sums[0], *self._minima][-1][0])

    def get(self, items: tf.Tensor) -> tf.Tensor:
        return masking.pick(tf.gather(self._sums[0], items // _FAN_OUT), items % _FAN_OUT)

    def set(self, items: tf.Tensor, priorities: tf.Tensor) -> None:
        """Gives `items`, int32 `[N]`, new priorities. An item named twice gets either."""
        sums = minima = priorities
        for level, variable in enumerate(self._sums):
            items, child = items // _FAN_OUT, items % _FAN_OUT
            places = tf.stack([items, child], axis=1)
            variable.scatter_nd_update(places, sums)
            children = tf.gather(variable, items)
            sums = tf.reduce_sum(children, axis=1)
            if level:
                self._minima[level - 1].scatter_nd_update(places, minima)
                children = tf.gather(self._minima[level - 1], items)
            minima = _smallest_positive(children)

    def draw(self, count: int, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns `count` items, each drawn in proportion to its priority, and their priorities."""
        # A fresh number for each level keeps float32 precise however many items there are.
        shares = tf.unstack(randomness.uniform([len(self._sums), count], seed))
        items = tf.zeros([count], tf.int32)
        for level, share in zip(reversed(self._sums), shares, strict=True):
            children = tf.gather(level, items)
            totals = tf.matmul(children, _RUNNING_TOTALS)
            # The last child that begins at or before the point. Rounding can never pick one at 0.
            begins = (totals - children <= share[:, None] * totals[:, -1:]) & (children > 0)
            child = tf.reduce_max(tf.where(begins, tf.range(_FAN_OUT), 0), axis=1)
            items = items * _FAN_OUT + child
        return items, masking.pick(children, child)


def _smallest_positive(values: tf.Tensor) -> tf.Tensor:
    return tf.reduce_min(tf.where(values > 0, values, math.inf), axis=-1)
