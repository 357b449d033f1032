"""A Keras layer from an embedding to a `DuelingCategorical`."""

import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfq_policies.core import masking
from tfq_policies.distributions.dueling_categorical import DuelingCategorical
from tfq_policies.errors import ConfigError, SpecError
from tfq_policies.xla import compilation, type_specs

type_specs.add_shape_and_dtype(DuelingCategorical, "advantages")


@tf.keras.utils.register_keras_serializable("tfq_policies")
class DuelingCategoricalLayer(tf.keras.layers.Layer):
    """Projects an embedding `[B, ...]` to a distribution of batch shape `[B, *action_shape]`.

    Without its batch axis, the embedding is one of:

    - `[E]`, which all elements of the action share;
    - `[*action_shape, E]`, of rank 2 or 3, one for each element;
    - `[*action_shape[:-1], E]`, of rank 2 or 3, one for each row of elements.
    """

    def __init__(
        self,
        num_actions: int,
        action_shape: Sequence[int] = (),
        dueling: bool = True,
        temperature: float = 1.0,
        shift: int = 0,
        action_dtype: tf.DType | str = tf.int32,
        summarize: bool = False,
        **layer_options: Any,
    ) -> None:
        """Builds the layer.

        Args:
            num_actions: How many values each element of the action takes.
            action_shape: The shape of one action.
            dueling: Whether to project a state value too.
            temperature: The temperature of a call that gives none.
            shift: The first action.
            action_dtype: The type of the samples.
            summarize: Whether each call outside XLA writes the mean probability of each action to the
                default summary writer, as `NAME/probability/ACTION`.
            **layer_options: Those of every Keras layer, such as `name`.
        """
        super().__init__(**layer_options)
        if num_actions < 1:
            raise ConfigError(f"num_actions must be 1 or more, but is {num_actions}.")
        masking.check_temperature(temperature)
        self.num_actions = int(num_actions)
        self.action_shape = tf.TensorShape(action_shape)
        self.dueling = dueling
        self.temperature = temperature
        self.shift = int(shift)
        self.action_dtype = tf.as_dtype(action_dtype)
        self.summarize = summarize

    def _elements_per_embedding(self, shape: tf.TensorShape) -> int:
        if shape.rank == 1:
            return math.prod(self.action_shape)
        if shape.rank in (2, 3) and shape[:-1] == self.action_shape:
            return 1
        if shape.rank in (2, 3) and shape[:-1] == self.action_shape[:-1]:
            return self.action_shape[-1]
        raise SpecError(
            f"An embedding of shape {shape} does not fit actions of shape {self.action_shape}. It must be flat, or "
            "of rank 2 or 3 and start with the action shape, with or without that shape's last dimension."
        )

    def build(self, input_shape: tf.TensorShape) -> None:
        shape = tf.TensorShape(input_shape)[1:]
        count = self._elements_per_embedding(shape)
        self.input_spec = tf.keras.layers.InputSpec(shape=[None, *shape])
        self._advantages = tf.keras.layers.Dense(count * self.num_actions, dtype=self.dtype_policy, name="advantages")
        self._value = tf.keras.layers.Dense(count, dtype=self.dtype_policy, name="value") if self.dueling else None

    def call(
        self,
        embedding: tf.Tensor,
        action_mask: tf.Tensor | None = None,
        temperature: float | tf.Tensor | None = None,
        step: int | tf.Tensor | None = None,
    ) -> DuelingCategorical:
        """Takes `action_mask` `[B, *action_shape, num_actions]`, and the summaries' `step` if not the default one."""
        rows = [-1, *self.action_shape]
        distribution = DuelingCategorical(
            tf.reshape(self._advantages(embedding), [*rows, self.num_actions]),
            None if self._value is None else tf.reshape(self._value(embedding), rows),
            action_mask,
            self.temperature if temperature is None else temperature,
            self.shift,
            self.action_dtype,
        )
        if self.summarize and not compilation.in_xla():
            means = tf.reduce_mean(tf.reshape(masking.widen(distribution.probs), [-1, self.num_actions]), axis=0)
            for action, mean in enumerate(tf.unstack(means), start=self.shift):
                tf.summary.scalar(f"probability/{action}", mean, step=step)
        return distribution

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "num_actions": self.num_actions,
            "action_shape": self.action_shape.as_list(),
            "dueling": self.dueling,
            "temperature": float(self.temperature),
            "shift": self.shift,
            "action_dtype": self.action_dtype.name,
            "summarize": self.summarize,
        }
