"""Discrete Q-values for a continuous action."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.specs import BoundedTensorSpec
from tf_agents.utils import nest_utils

from tfq_policies.action_values.base import ActionValue
from tfq_policies.action_values.recoded import RecodedActionValue
from tfq_policies.core.specs import UNBOUNDED, Nest
from tfq_policies.distributions.binned import bin_value, nearest_bin
from tfq_policies.errors import SpecError


def index_spec(action_spec: Nest, bins: int) -> Nest:
    """Returns `action_spec` with the index of a bin in place of each continuous element."""
    if not any(leaf.dtype.is_floating for leaf in tf.nest.flatten(action_spec)):
        raise SpecError(f"Bins are for a continuous action, but it is {action_spec}.")

    def convert(leaf: tf.TensorSpec) -> tf.TensorSpec:
        if not leaf.dtype.is_floating:
            return leaf
        if not hasattr(leaf, "minimum") or max(np.abs(leaf.minimum).max(), np.abs(leaf.maximum).max()) > UNBOUNDED:
            raise SpecError(f"Bins need finite bounds on the action, but it is {leaf}.")
        return BoundedTensorSpec(leaf.shape, tf.int32, 0, bins - 1, leaf.name)

    return tf.nest.map_structure(convert, action_spec)


class BinnedActionValue(RecodedActionValue):
    """Each continuous element takes one of `bins` evenly spaced values, and `indices` values their numbers.

    An action between two of the values counts as the nearer.
    """

    def __init__(self, indices: ActionValue, action_spec: Nest, bins: int) -> None:
        super().__init__(indices)
        self.indices = indices
        self.action_spec = action_spec
        self.bins = bins

    def map_continuous(self, function: Callable[..., Any], leaves: Nest) -> Nest:
        """Applies `function(leaf, low, high, bins)` to the continuous leaves of a nest like the action."""
        flat = nest_utils.flatten_up_to(self.action_spec, leaves, check_types=False)
        mapped = [
            function(leaf, spec.minimum, spec.maximum, self.bins) if spec.dtype.is_floating else leaf
            for leaf, spec in zip(flat, tf.nest.flatten(self.action_spec), strict=True)
        ]
        return tf.nest.pack_sequence_as(self.action_spec, mapped)

    def decode(self, indices: Nest) -> Nest:
        """Returns the actions that `indices` number."""
        return self.map_continuous(bin_value, indices)

    def encode(self, actions: Nest) -> Nest:
        """Returns the numbers of the bins nearest to `actions`."""
        return self.map_continuous(nearest_bin, actions)

    def __getitem__(self, index: Any) -> BinnedActionValue:
        return BinnedActionValue(self.indices[index], self.action_spec, self.bins)
