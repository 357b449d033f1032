"""An action of many discrete parts, with a Q-value for each combination."""

import math
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.utils import nest_utils

from tfq_policies.action_values.discrete import DiscreteActionValue
from tfq_policies.action_values.recoded import RecodedActionValue
from tfq_policies.core import masking, specs
from tfq_policies.core.specs import Nest


def element_counts(action_spec: Nest) -> list[int]:
    """Returns how many values each element of an action takes, in `tf.nest` and then row-major order."""
    return [count for leaf in tf.nest.flatten(action_spec) for count in specs.value_counts(leaf).ravel().tolist()]


class JointActionValue(RecodedActionValue):
    """`flat` has an action for each combination in `action_spec`, numbered so that the last element runs fastest."""

    def __init__(self, flat: DiscreteActionValue, action_spec: Nest, marginal: bool = False) -> None:
        super().__init__(flat)
        self.flat = flat
        self.action_spec, self.marginal = action_spec, marginal
        counts = element_counts(action_spec)
        strides = iter(math.prod(counts[element + 1 :]) for element in range(len(counts)))
        self._leaves = [
            (leaf, np.fromiter(strides, np.int64, leaf.shape.num_elements()).reshape(leaf.shape))
            for leaf in tf.nest.flatten(action_spec)
        ]

    def decode(self, index: tf.Tensor) -> Nest:
        """Returns the actions that `index`, `[...]`, numbers."""
        leaves = []
        for leaf, strides in self._leaves:
            # LiteRT divides int32, but not int64.
            position = tf.cast(index, tf.int32)[(..., *[None] * leaf.shape.rank)] // strides % specs.value_counts(leaf)
            leaves.append(specs.to_action(position, leaf.minimum, leaf.dtype))
        return tf.nest.pack_sequence_as(self.action_spec, leaves)

    def encode(self, actions: Nest) -> tf.Tensor:
        """Returns the numbers `[...]` of `actions`, and -1 for one that is out of bounds."""
        index, inside = tf.constant(0, tf.int64), tf.constant(True)
        given = nest_utils.flatten_up_to(self.action_spec, actions, check_types=False)
        for (leaf, strides), action in zip(self._leaves, given, strict=True):
            position, axes = specs.to_index(action, leaf.minimum), list(range(-leaf.shape.rank, 0))
            index += tf.reduce_sum(position * strides, axes)
            inside &= tf.reduce_all((position >= 0) & (position < specs.value_counts(leaf)), axes)
        return tf.where(inside, index, tf.constant(-1, tf.int64))

    @property
    def q_values(self) -> Nest:
        """`[..., combinations]` or, if `marginal`, a nest like the action of `[..., *leaf shape, A]`.

        Each of those is the best legal combination that gives an element that value, or the worst of all if none does.
        """
        q_values = self.flat.q_values
        if not self.marginal:
            return q_values
        worst = tf.reduce_min(q_values, axis=-1, keepdims=True)
        legal = q_values if self.flat.mask is None else tf.where(masking.playable(self.flat.mask), q_values, worst)
        leaves = []
        for leaf, strides in self._leaves:
            counts = specs.value_counts(leaf)
            positions = np.arange(q_values.shape[-1]) // strides.reshape(-1, 1) % counts.reshape(-1, 1)
            has_value = (positions[:, None] == np.arange(counts.max())[:, None]).reshape(-1, q_values.shape[-1])
            best = tf.reduce_max(tf.where(has_value, legal[..., None, :], worst[..., None]), axis=-1)
            leaves.append(specs.reshape_inner(best, q_values.shape.rank - 1, [*leaf.shape, int(counts.max())]))
        return tf.nest.pack_sequence_as(self.action_spec, leaves)

    def __getitem__(self, index: Any) -> JointActionValue:
        return JointActionValue(self.flat[index], self.action_spec, self.marginal)
