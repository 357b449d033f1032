"""One leaf of an action that is drawn whole, from a table of combinations."""

import math
from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp

from tfq_policies.core import masking, randomness
from tfq_policies.distributions.shifted_categorical import ShiftedCategorical


class JointLeaf(tfp.distributions.AutoCompositeTensorDistribution):
    """The row of `table`, `[N, *leaf shape]`, that a draw from `logits`, `[..., N]`, names.

    The leaves of one action share their logits, so they agree on a combination in `mode()`, and in
    `sample()` when given the same stateless seed. `log_prob` is the leaf's marginal.
    """

    def __init__(self, logits: tf.Tensor, table: tf.Tensor, name: str = "JointLeaf") -> None:
        self.logits, self.table = tf.convert_to_tensor(logits), tf.convert_to_tensor(table)
        super().__init__(
            dtype=self.table.dtype,
            reparameterization_type=tfp.distributions.NOT_REPARAMETERIZED,
            validate_args=False,
            allow_nan_stats=True,
            parameters={"logits": logits, "table": table, "name": name},
            name=name,
        )

    @classmethod
    def _parameter_properties(cls, dtype: tf.DType, num_classes: int | None = None) -> dict[str, Any]:
        return {
            "logits": tfp.util.ParameterProperties(event_ndims=1),
            "table": tfp.util.ParameterProperties(event_ndims=lambda self: self.table.shape.rank),
        }

    @property
    def combination(self) -> ShiftedCategorical:
        """The distribution of the row's number."""
        return ShiftedCategorical(self.logits)

    def matches(self, value: tf.Tensor) -> tf.Tensor:
        """Returns which combinations, `[..., N]`, give this leaf `value`."""
        rank = self.table.shape.rank - 1
        return tf.reduce_all(tf.equal(tf.expand_dims(value, -1 - rank), self.table), axis=list(range(-rank, 0)))

    def log_mass(self, combinations: tf.Tensor) -> tf.Tensor:
        """Returns the log-probability `[...]` of drawing one of the marked `combinations`."""
        log_probs = masking.masked_log_softmax(self.logits)
        return tf.reduce_logsumexp(tf.where(combinations, log_probs, tf.constant(-math.inf, log_probs.dtype)), axis=-1)

    def _event_shape(self) -> tf.TensorShape:
        return self.table.shape[1:]

    def _event_shape_tensor(self) -> tf.Tensor:
        return tf.shape(self.table)[1:]

    def _mode(self) -> tf.Tensor:
        return tf.gather(self.table, self.combination.mode())

    def _sample_n(self, n: tf.Tensor, seed: randomness.Seed = None) -> tf.Tensor:
        return tf.gather(self.table, self.combination.sample(n, seed))

    def _log_prob(self, value: tf.Tensor) -> tf.Tensor:
        return self.log_mass(self.matches(value))
