"""Ways to explore around a greedy continuous action `[..., D]`, inside the box from `low` to `high`."""

import math
from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp

from tfq_policies.core import randomness

_Properties = tfp.util.ParameterProperties


class _AroundGreedy(tfp.distributions.AutoCompositeTensorDistribution):
    """A distribution over vectors whose mode is `greedy`."""

    def __init__(self, parameters: dict[str, Any]) -> None:
        self.greedy = tf.convert_to_tensor(parameters["greedy"], dtype_hint=tf.float32)
        self.low: tf.Tensor
        self.high: tf.Tensor
        self.low, self.high = (
            None if parameters[bound] is None else tf.cast(parameters[bound], self.greedy.dtype)
            for bound in ("low", "high")
        )
        super().__init__(
            dtype=self.greedy.dtype,
            reparameterization_type=tfp.distributions.NOT_REPARAMETERIZED,
            validate_args=False,
            allow_nan_stats=True,
            parameters=parameters,
            name=parameters["name"],
        )

    def _event_shape(self) -> tf.TensorShape:
        return self.greedy.shape[-1:]

    def _event_shape_tensor(self) -> tf.Tensor:
        return tf.shape(self.greedy)[-1:]

    def _mode(self) -> tf.Tensor:
        return self.greedy

    def _clip(self, actions: tf.Tensor) -> tf.Tensor:
        actions = actions if self.low is None else tf.maximum(actions, self.low)
        return actions if self.high is None else tf.minimum(actions, self.high)


class EpsilonUniform(_AroundGreedy):
    """A uniform draw in the box with probability `epsilon`, `[...]`, else the greedy action.

    `prob` is the mass `1 - epsilon` at the greedy action, and the density `epsilon / volume` elsewhere.
    """

    def __init__(
        self, greedy: tf.Tensor, epsilon: tf.Tensor, low: tf.Tensor, high: tf.Tensor, name: str = "EpsilonUniform"
    ) -> None:
        self.epsilon = tf.cast(epsilon, tf.float32)
        super().__init__({"greedy": greedy, "epsilon": epsilon, "low": low, "high": high, "name": name})

    @classmethod
    def _parameter_properties(cls, dtype: tf.DType, num_classes: int | None = None) -> dict[str, Any]:
        vector = _Properties(event_ndims=1)
        return {"greedy": vector, "epsilon": _Properties(), "low": vector, "high": vector}

    def draw(self, count: int | tf.Tensor, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns actions `[count, ..., D]` and which of them are random, `[count, ...]`."""
        shape = tf.shape(self.greedy)
        draws = randomness.uniform(tf.concat([[count], shape[:-1], shape[-1:] + 1], axis=0), seed)
        explored = draws[..., 0] < self.epsilon
        share = tf.cast(draws[..., 1:], self.dtype)
        random = self._clip(self.low * (1 - share) + self.high * share)
        return tf.where(explored[..., None], random, self.greedy), explored

    def _sample_n(self, n: tf.Tensor, seed: randomness.Seed = None) -> tf.Tensor:
        return self.draw(n, randomness.as_seed(seed))[0]

    def _log_prob(self, value: tf.Tensor) -> tf.Tensor:
        epsilon = tf.cast(self.epsilon, self.dtype)
        log_volume = tf.reduce_sum(tf.math.log(self.high - self.low) + tf.zeros_like(self.greedy), axis=-1)
        inside = tf.reduce_all(tf.equal(value, self._clip(value)), axis=-1)
        density = tf.where(inside, tf.math.log(epsilon) - log_volume, tf.constant(-math.inf, self.dtype))
        return tf.where(tf.reduce_all(tf.equal(value, self.greedy), axis=-1), tf.math.log1p(-epsilon), density)


class ClippedGaussian(_AroundGreedy):
    """A Gaussian around the greedy action of covariance `temperature * inverse(precision)`, clipped to the box.

    With a bound it has no `log_prob`: the mass that clipping moves to an edge has no closed form.
    """

    def __init__(
        self,
        greedy: tf.Tensor,
        precision: tf.Tensor,
        temperature: tf.Tensor,
        low: tf.Tensor | None = None,
        high: tf.Tensor | None = None,
        name: str = "ClippedGaussian",
    ) -> None:
        self.precision = tf.convert_to_tensor(precision, dtype_hint=tf.float32)
        self.temperature = tf.cast(temperature, self.precision.dtype)
        shape = {"greedy": greedy, "precision": precision, "temperature": temperature}
        super().__init__({**shape, "low": low, "high": high, "name": name})

    @classmethod
    def _parameter_properties(cls, dtype: tf.DType, num_classes: int | None = None) -> dict[str, Any]:
        vector, matrix = _Properties(event_ndims=1), _Properties(event_ndims=2)
        return {"greedy": vector, "precision": matrix, "temperature": _Properties(), "low": vector, "high": vector}

    def _sample_n(self, n: tf.Tensor, seed: randomness.Seed = None) -> tf.Tensor:
        shape = tf.concat([[n], tf.shape(self.greedy), [1]], axis=0)
        noise = tf.cast(randomness.normal(shape, randomness.as_seed(seed)), self.dtype)
        spread = tf.linalg.triangular_solve(tf.linalg.cholesky(self.precision), noise, adjoint=True)[..., 0]
        return self._clip(self.greedy + tf.sqrt(self.temperature)[..., None] * spread)

    def _log_prob(self, value: tf.Tensor) -> tf.Tensor:
        if self.low is not None or self.high is not None:
            raise NotImplementedError("Boltzmann exploration of a bounded continuous action has no log-probability.")
        factor = tf.linalg.cholesky(self.precision / self.temperature[..., None, None])
        noise = tf.linalg.matvec(factor, value - self.greedy, transpose_a=True)
        log_densities = tf.math.log(tf.linalg.diag_part(factor)) - 0.5 * (tf.square(noise) + math.log(2 * math.pi))
        return tf.reduce_sum(log_densities, axis=-1)
