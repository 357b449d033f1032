"""The network's output as the action itself."""

from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp
from tensorflow_probability import distributions as tfd


class Deterministic(tfd.VectorDeterministic):
    """Always gives `inputs`, `[..., D]`. `log_prob` is `[...]`: 0 for that vector and `-inf` for any other."""

    def __init__(
        self, inputs: tf.Tensor, validate_args: bool = False, allow_nan_stats: bool = True, name: str = "Deterministic"
    ) -> None:
        parameters = dict(locals())
        super().__init__(inputs, validate_args=validate_args, allow_nan_stats=allow_nan_stats, name=name)
        self._parameters = parameters

    @classmethod
    def _parameter_properties(cls, dtype: tf.DType, num_classes: int | None = None) -> dict[str, Any]:
        return {"inputs": tfp.util.ParameterProperties(event_ndims=1)}

    @property
    def inputs(self) -> tf.Tensor:
        """The network output as given."""
        return self.loc

    def _slack(self, loc: tf.Tensor) -> tf.Tensor:
        # TFP's version looks for tolerances among the constructor's arguments.
        return tf.zeros((), loc.dtype)
