"""Independent distributions over a nested action, from one flat network output."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp
from tensorflow_probability import distributions as tfd
from tensorflow_probability.python.internal import tensor_util

from tfq_policies.core import masking, randomness
from tfq_policies.core.specs import Nest
from tfq_policies.distributions import action_leaves
from tfq_policies.errors import SpecError


class MultiActionDistribution(tfd.AutoCompositeTensorDistribution):
    """Splits `inputs` over the leaves of `action_spec`, in the order of `tf.nest.flatten`.

    An integer leaf is one categorical for each element, and a floating-point leaf is a `DiagGaussian`,
    which is not clipped to the leaf's bounds. Samples have the spec's structure. `log_prob`, `entropy`
    and KL are summed over all elements of all leaves, which leaves one number a batch row.
    """

    def __init__(
        self,
        inputs: tf.Tensor,
        action_spec: Nest,
        mask: Nest = None,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "MultiActionDistribution",
    ) -> None:
        """Builds the distribution.

        Args:
            inputs: `[..., input_width(action_spec)]`.
            action_spec: A nest of tensor or array specs. Integer leaves need bounds.
            mask: A nest like `action_spec`, non-zero where an action is legal. A leaf's mask is
                `[..., *leaf shape, largest count]`, or flat like its logits, or None; a dict may leave
                it out. One tensor in the shape of `inputs` also serves for all leaves.
            validate_args: As in TFP.
            allow_nan_stats: As in TFP.
            name: The name scope of the operations.
        """
        parameters = dict(locals())
        self._action_spec = self._no_dependency(tf.nest.map_structure(action_leaves.essentials, action_spec))
        self._inputs = tensor_util.convert_nonref_to_tensor(inputs, dtype_hint=tf.float32)
        shape, width = self._inputs.shape, self.input_width(action_spec)
        if not shape.rank or shape[-1] not in (None, width):
            raise SpecError(f"Inputs of shape {shape} do not fit {action_spec}, which needs a width of {width}.")
        # One flat mask slices and passes through tf.function as `inputs` does.
        self._mask = parameters["mask"] = None if mask is None else self._flatten_mask(mask)
        super().__init__(
            dtype=tf.nest.map_structure(lambda spec: spec.dtype, self._action_spec),
            reparameterization_type=tf.nest.map_structure(_reparameterization, self._action_spec),
            validate_args=validate_args,
            allow_nan_stats=allow_nan_stats,
            parameters=parameters,
            name=name,
        )

    @staticmethod
    def input_width(action_spec: Nest) -> int:
        """Returns how wide `inputs` must be: a logit for each discrete value, two numbers a continuous element."""
        leaves = tf.nest.flatten(action_spec)
        if not leaves:
            raise SpecError(f"The action spec {action_spec!r} has no leaves.")
        return sum(action_leaves.width(action_leaves.essentials(leaf)) for leaf in leaves)

    @classmethod
    def _parameter_properties(cls, dtype: tf.DType, num_classes: int | None = None) -> dict[str, Any]:
        return {
            "inputs": tfp.util.ParameterProperties(event_ndims=1),
            "mask": tfp.util.ParameterProperties(event_ndims=1, is_preferred=False),
        }

    @property
    def inputs(self) -> tf.Tensor:
        """The network output as given."""
        return self._inputs

    @property
    def leaves(self) -> Nest:
        """The leaves' distributions in the spec's structure, as a TF-Agents actor network returns them."""
        return self._pack(self._flat_leaves())

    def _pack(self, leaves: Iterable[Any]) -> Nest:
        return tf.nest.pack_sequence_as(self._action_spec, list(leaves))

    def _split(self, values: tf.Tensor) -> list[tf.Tensor]:
        return tf.split(values, [action_leaves.width(spec) for spec in tf.nest.flatten(self._action_spec)], axis=-1)

    def _flatten_mask(self, mask: Nest) -> tf.Tensor:
        if isinstance(mask, tf.Tensor) and mask.dtype == tf.bool and mask.shape == self._inputs.shape:
            return mask  # Rebuilding a composite tensor must keep its components.
        if tf.nest.is_nested(self._action_spec) and not tf.nest.is_nested(mask):
            return tf.broadcast_to(masking.as_mask(mask, self._inputs), tf.shape(self._inputs))
        masks = _masks_by_leaf(mask, self._action_spec)
        leaves = zip(masks, tf.nest.flatten(self._action_spec), self._split(self._inputs), strict=True)
        return tf.concat([action_leaves.flat_mask(*leaf) for leaf in leaves], axis=-1)

    def _flat_leaves(self) -> list[tfd.Distribution]:
        inputs = self._split(self._inputs)
        masks = [None] * len(inputs) if self._mask is None else self._split(self._mask)
        return list(map(action_leaves.distribution, inputs, tf.nest.flatten(self._action_spec), masks, strict=True))

    def _each(self, statistic: Callable[[tfd.Distribution], Any]) -> Nest:
        return self._pack(map(statistic, self._flat_leaves()))

    def _total(self, per_leaf: Iterable[tf.Tensor]) -> tf.Tensor:
        return tf.cast(sum(tf.cast(term, masking.wide_dtype(self._inputs)) for term in per_leaf), self._inputs.dtype)

    def _event_shape(self) -> Nest:
        return tf.nest.map_structure(lambda spec: spec.shape, self._action_spec)

    def _event_shape_tensor(self) -> Nest:
        return tf.nest.map_structure(lambda spec: tf.constant(spec.shape.as_list(), tf.int32), self._action_spec)

    def _sample_n(self, n: int | tf.Tensor, seed: randomness.Seed = None) -> Nest:
        seed = randomness.as_seed(seed)
        return self._pack(leaf.sample(n, randomness.fold(seed, i)) for i, leaf in enumerate(self._flat_leaves()))

    def _log_prob(self, value: Nest) -> tf.Tensor:
        pairs = zip(self._flat_leaves(), tf.nest.flatten(value), strict=True)
        return self._total(leaf.log_prob(action) for leaf, action in pairs)

    def _entropy(self) -> tf.Tensor:
        return self._total(leaf.entropy() for leaf in self._flat_leaves())

    def _mode(self) -> Nest:
        return self._each(lambda leaf: leaf.mode())

    def _mean(self) -> Nest:
        return self._each(lambda leaf: leaf.mean())

    def _variance(self) -> Nest:
        return self._each(lambda leaf: leaf.variance())

    def _stddev(self) -> Nest:
        return self._each(lambda leaf: leaf.stddev())


def _reparameterization(spec: tf.TensorSpec) -> tfd.ReparameterizationType:
    return tfd.FULLY_REPARAMETERIZED if spec.dtype.is_floating else tfd.NOT_REPARAMETERIZED


def _masks_by_leaf(mask: Nest, spec: Nest) -> list[tf.Tensor | None]:
    """Returns a mask or None for each leaf of `spec`, in the order of `tf.nest.flatten`."""
    if mask is None or not tf.nest.is_nested(spec):
        return [mask] * len(tf.nest.flatten(spec))
    if isinstance(spec, Mapping) and isinstance(mask, Mapping) and set(mask) <= set(spec):
        return [leaf for key in sorted(spec) for leaf in _masks_by_leaf(mask.get(key), spec[key])]
    if isinstance(spec, tuple | list) and isinstance(mask, tuple | list) and len(mask) == len(spec):
        return [leaf for pair in zip(mask, spec, strict=True) for leaf in _masks_by_leaf(*pair)]
    raise SpecError(f"The mask {mask} does not have the structure of the action spec {spec}.")


@tfd.RegisterKL(MultiActionDistribution, MultiActionDistribution)
def _kl_divergence(p: MultiActionDistribution, q: MultiActionDistribution, name: str | None = None) -> tf.Tensor:
    if p.event_shape != q.event_shape:
        raise SpecError(f"KL needs actions of one structure and shape, but got {p.event_shape} and {q.event_shape}.")
    with tf.name_scope(name or "kl_multi_action"):
        return p._total(map(tfd.kl_divergence, p._flat_leaves(), q._flat_leaves(), strict=True))
