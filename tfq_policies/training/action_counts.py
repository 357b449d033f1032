"""Counts how often each value of a discrete action is taken."""

import numpy as np
import tensorflow as tf
import tree

from tfq_policies.core import specs
from tfq_policies.core.specs import Nest

_MOST_VALUES = 64


class ActionCounts:
    """Has a name for each value of each element of an action. A continuous or a large action has none.

    Attributes:
        names: Such as `2` for a scalar action, and `move=2` or `order/1=2` for a part of one.
    """

    def __init__(self, action_spec: Nest) -> None:
        leaves = tree.flatten_with_path(action_spec)
        is_discrete = all(spec.dtype.is_integer for _, spec in leaves)
        if not is_discrete or sum(specs.value_counts(spec).sum() for _, spec in leaves) > _MOST_VALUES:
            leaves = []
        elements = [
            ("/".join(map(str, (*path, *index))), int(np.broadcast_to(spec.minimum, spec.shape)[index]), int(count))
            for path, spec in leaves
            for index, count in np.ndenumerate(specs.value_counts(spec))
        ]
        self._elements = [place for place, (_, _, count) in enumerate(elements) for _ in range(count)]
        self._values = np.array([low + offset for _, low, count in elements for offset in range(count)], np.int64)
        labels = [elements[place][0] for place in self._elements]
        self.names = [f"{label}={value}".removeprefix("=") for label, value in zip(labels, self._values, strict=True)]

    def __call__(self, action: Nest, counted: tf.Tensor) -> tf.Tensor | None:
        """Returns `[names]` for the actions `[B]` that are `counted`."""
        if not self.names:
            return None
        rows = tf.concat(
            [tf.reshape(tf.cast(leaf, tf.int64), [counted.shape[0], -1]) for leaf in tf.nest.flatten(action)], 1
        )
        rows = rows if rows.shape[1] == 1 else tf.gather(rows, self._elements, axis=1)
        return tf.reduce_sum(tf.cast(tf.equal(rows, self._values) & counted[:, None], tf.float32), axis=0)

    def shares(self, counts: np.ndarray) -> dict[str, float] | None:
        """Returns the share of the steps on which each value was taken."""
        steps = counts[np.equal(self._elements, 0)].sum()
        return dict(zip(self.names, (counts / steps).round(4).tolist(), strict=True)) if steps else None
