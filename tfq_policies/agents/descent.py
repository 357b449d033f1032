"""One gradient step on a network, which is all or nothing."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo

from tfq_policies.agents import replicas, updates
from tfq_policies.agents.updates import Gradient
from tfq_policies.core import randomness
from tfq_policies.errors import SpecError
from tfq_policies.xla import rewriting

type Loss = tuple[LossInfo, dict[str, tf.Tensor]]
"""A loss, and its parts by name."""


class Update(NamedTuple):
    """What one gradient step did. It was applied only if `is_finite`."""

    info: LossInfo
    losses: dict[str, tf.Tensor]
    is_finite: tf.Tensor
    gradients: list[Gradient | None]
    gradient_norm: tf.Tensor | None = None


class Descent(NamedTuple):
    """How the weights of `network` change. The optimizer must have made its variables.

    Attributes:
        each_norm: The limit on the norm of each gradient.
        global_norm: The limit on the norm of all together.
        count: The number of steps that were applied.
    """

    network: tf.keras.layers.Layer
    optimizer: Any
    each_norm: float | None
    global_norm: float | None
    count: tf.Variable  # type: ignore[assignment]

    def differentiate(self, loss: Callable[[], Loss], sparse: bool = False) -> Update:
        """Returns the gradient of each trainable weight, or None. With `sparse`, an embedding's holds only its rows."""
        variables = self.network.trainable_weights
        if not variables:
            raise SpecError("No variables in the agent's q_network.")
        with rewriting.for_the_cpu():
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(variables)
                info, parts = loss()
            gradients = tape.gradient(info.loss, variables)
        if not sparse:
            gradients = [None if gradient is None else tf.convert_to_tensor(gradient) for gradient in gradients]
        return Update(info, parts, tf.reduce_all(tf.math.is_finite(info.loss)), gradients)

    def descend(
        self, gradients: list[Gradient | None], is_finite: tf.Tensor, before: updates.Snapshot | None = None
    ) -> tuple[list[Gradient | None], tf.Tensor, tf.Tensor]:
        """Clips and applies the gradients, unless they or the loss are not finite.

        Returns the clipped gradients, whether they were applied, and their norm.
        """
        before = before or replicas.once(self._snapshot)
        variables = self.network.trainable_weights
        found = {place: gradient for place, gradient in enumerate(gradients) if gradient is not None}
        values, norm = updates.clip(list(found.values()), self.each_norm, self.global_norm)
        clipped = dict(zip(found, values, strict=True))
        is_finite &= tf.math.is_finite(norm)
        pairs = [(gradient, variables[place]) for place, gradient in clipped.items()]
        if isinstance(self.optimizer, updates.GatedAdam):
            self.optimizer.apply_if(is_finite, pairs)
        else:
            replicas.apply_gradients(self.optimizer, pairs)

        def commit(is_finite: tf.Tensor) -> None:
            before.restore_unless(is_finite)
            self.count.assign_add(tf.cast(is_finite, self.count.dtype))

        replicas.once(commit, is_finite)
        return [clipped.get(place) for place in range(len(variables))], is_finite, norm

    def learn(self, differentiate: Callable[[], Update], step_type: tf.Tensor) -> Update:
        """Takes the step, along with any other replicas, on a batch with so many rows as `step_type`."""
        before = replicas.once(self._snapshot)  # Already the forward pass may move batch normalisation's averages.
        info, parts, is_finite, gradients, _ = differentiate()
        if randomness.is_replica():
            gradients, is_finite = replicas.join(gradients, is_finite, tf.shape(step_type)[0])
        gradients, is_finite, norm = self.descend(gradients, is_finite, before)
        return Update(info, parts, is_finite, gradients, norm)

    def _snapshot(self) -> updates.Snapshot:
        if isinstance(self.optimizer, updates.GatedAdam):
            return updates.Snapshot(self.network.non_trainable_weights)
        return updates.Snapshot([*self.network.variables, *self.optimizer.variables()])
