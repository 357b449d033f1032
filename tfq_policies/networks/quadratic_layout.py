"""How a network's numbers form the quadratic action value of NAF."""

import numpy as np
import tensorflow as tf

from tfq_policies.action_values.base import ActionValue
from tfq_policies.action_values.quadratic import QuadraticActionValue
from tfq_policies.core.specs import UNBOUNDED, Nest
from tfq_policies.errors import SpecError
from tfq_policies.networks.heads import Head
from tfq_policies.networks.layouts import Layout

_LEAST_RAW_DIAGONAL = -10.0  # Keeps the curvature invertible.


class _Interior(QuadraticActionValue):
    """A quadratic whose `mu` is inside the bounds, so that there is nothing to solve."""

    @property
    def greedy_actions(self) -> tf.Tensor:
        return self.mu


class QuadraticLayout(Layout):
    """Reads the output that `QuadraticHead` describes.

    Attributes:
        width: The size of that output.
    """

    def __init__(self, action_spec: Nest, head: Head) -> None:
        if tf.nest.is_nested(action_spec) or not action_spec.dtype.is_floating or action_spec.shape.rank != 1:
            raise SpecError(f"NAF needs one continuous action of shape [D], but the action is {action_spec}.")
        self.head = head
        self._size = size = action_spec.shape[0]
        self._low, self._high = (
            np.broadcast_to(np.asarray(getattr(action_spec, name, np.inf), action_spec.dtype.as_numpy_dtype), [size])
            for name in ("minimum", "maximum")
        )
        if not (np.abs([self._low, self._high]) < UNBOUNDED).all():
            raise SpecError(f"NAF needs finite bounds on its action, but it is {action_spec}.")
        rows, columns = np.tril_indices(size, -1)
        self._places = np.eye(size * size)[np.concatenate([np.arange(size) * (size + 1), rows * size + columns])]
        self.width = 1 + size + len(self._places)

    def action_value(self, outputs: Nest, mask: Nest, batch_rank: int) -> ActionValue:
        if mask is not None:
            raise SpecError("A continuous action cannot have an action mask.")
        shape = tf.nest.map_structure(lambda output: output.shape[batch_rank:], outputs)
        if tf.nest.is_nested(outputs) or not shape.is_compatible_with([self.width]):
            raise SpecError(f"The network's output has shape {shape}, but a QuadraticHead needs ({self.width},).")
        size = self._size
        value, centre, diagonal, lower = tf.split(tf.cast(outputs, self._low.dtype), [1, size, size, -1], axis=-1)
        middle, radius = (self._high + self._low) / 2, (self._high - self._low) / 2
        # The usual tanh saturates, and an action that early training drives to a bound then never comes back.
        mu = tf.clip_by_value(middle + radius * tf.sin(centre), self._low, self._high)
        entries = tf.concat([tf.nn.softplus(tf.maximum(diagonal, _LEAST_RAW_DIAGONAL)), lower], axis=-1)
        # Dividing by the radius makes the curvature independent of the action's units.
        places = self._places.reshape(-1, size, size) / np.where(radius > 0, radius, 1)[:, None]
        factor = tf.tensordot(entries, tf.constant(places, entries.dtype), 1)
        mat = tf.reduce_sum(factor[..., :, None, :] * factor[..., None, :, :], axis=-1)
        return _Interior(mu, mat, value, self._low, self._high)
