"""How one leaf of an action spec reads its slice of a flat network output."""

import math
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.specs import BoundedTensorSpec, from_spec

from tfq_policies.core import masking, specs
from tfq_policies.distributions.diag_gaussian import DiagGaussian
from tfq_policies.distributions.shifted_categorical import ShiftedCategorical
from tfq_policies.errors import SpecError


class _DiscreteSpec(BoundedTensorSpec):
    """Can be part of a composite tensor's type, which TensorFlow fails to compare if it holds arrays."""

    def _serialize(self) -> tuple[Any, ...]:
        return self.shape, self.dtype, self.minimum.tolist(), self.maximum.tolist(), self.name


def essentials(spec: Any) -> tf.TensorSpec:
    """Returns what the distribution needs of a tensor or array spec."""
    spec = from_spec(spec)
    if spec.dtype.is_floating or not isinstance(spec, BoundedTensorSpec):
        return tf.TensorSpec.from_spec(spec)
    return _DiscreteSpec(spec.shape, spec.dtype, spec.minimum, spec.maximum, spec.name)


def width(spec: tf.TensorSpec) -> int:
    """Returns one logit for each value of each discrete element, or two numbers for each continuous one."""
    if not spec.shape.is_fully_defined():
        raise SpecError(f"An action spec needs a known shape, but got {spec}.")
    return 2 * math.prod(spec.shape) if spec.dtype.is_floating else int(specs.value_counts(spec).sum())


def _existing(spec: tf.TensorSpec) -> np.ndarray:
    """Returns which entries of `[*spec.shape, largest count]` are actions, and not padding."""
    counts = specs.value_counts(spec)
    return np.arange(counts.max()) < counts[..., None]


def flat_mask(mask: tf.Tensor | None, spec: tf.TensorSpec, inputs: tf.Tensor) -> tf.Tensor:
    """Returns a leaf's mask, `[..., *spec.shape, largest count]` or flat, in the shape of its `inputs`."""
    if mask is None:
        return tf.ones_like(inputs, tf.bool)
    if spec.dtype.is_floating:
        raise SpecError(f"A continuous action takes no mask, but {spec} was given one.")
    mask, exists = tf.convert_to_tensor(mask), _existing(spec)
    if exists.ndim > 1 and mask.shape[-exists.ndim :] == exists.shape and not _is_flat(mask, inputs):
        mask = tf.reshape(mask, tf.concat([tf.shape(mask)[: -exists.ndim], [exists.size]], axis=0))
        mask = tf.gather(mask, np.flatnonzero(exists), axis=-1)
    return tf.broadcast_to(masking.as_mask(mask, inputs, f"The mask of {spec}"), tf.shape(inputs))


def _is_flat(mask: tf.Tensor, inputs: tf.Tensor) -> bool:
    return mask.shape.rank <= inputs.shape.rank and mask.shape[-1] == inputs.shape[-1]


def distribution(inputs: tf.Tensor, spec: tf.TensorSpec, mask: tf.Tensor | None) -> tfp.distributions.Distribution:
    """Returns the distribution whose samples fit `spec`, from `inputs` and `mask` of shape `[..., width]`.

    Every tensor among its parameters starts with `[...]`, because stock PPO stores them step by step.
    """
    if spec.dtype.is_floating:
        return DiagGaussian(tf.cast(inputs, spec.dtype), tuple(spec.shape))
    exists = _existing(spec)
    if spec.shape.rank:
        positions = np.cumsum(exists).reshape(exists.shape) - 1
        inputs = tf.gather(inputs, positions, axis=-1)
        mask = None if mask is None else tf.gather(mask, positions, axis=-1)
    if not exists.all():
        # Padding repeats an element's last entry, so it cannot make an empty mask look occupied.
        mask = tf.broadcast_to(exists if mask is None else masking.playable(mask) & exists, tf.shape(inputs))
    first = np.asarray(spec.minimum)
    shift = (
        int(first.min())
        if first.min() == first.max()
        else tf.broadcast_to(first.astype(np.int64), tf.shape(inputs)[:-1])
    )
    elements = ShiftedCategorical(inputs, dtype=spec.dtype, shift=shift, mask=mask)
    return tfp.distributions.Independent(elements, spec.shape.rank) if spec.shape.rank else elements
