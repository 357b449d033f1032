"""Changes to the weights: a gradient step that is all or nothing, and the target's tracking of it."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

type Gradient = tf.Tensor | tf.IndexedSlices


def create_optimizer_variables(optimizer: Any, variables: Sequence[tf.Variable]) -> None:
    """Has any kind of optimizer make its variables, without taking a step."""

    def step() -> None:
        optimizer.apply_gradients([(tf.zeros_like(variable), variable) for variable in variables])

    with tf.init_scope():
        if isinstance(optimizer, tf.keras.optimizers.Optimizer) and not hasattr(optimizer, "inner_optimizer"):
            optimizer.build(variables)
            return
        # The older kinds have no `build`, but make their variables while a step is traced.
        strategy = tf.distribute.get_strategy()
        in_scope = tf.distribute.in_cross_replica_context()
        tf.function((lambda: strategy.run(step)) if in_scope else step, autograph=False).get_concrete_function()


def clip(gradients: Sequence[Gradient], each: float | None, together: float | None) -> tuple[list[Gradient], tf.Tensor]:
    """Clips the norm of `each` gradient, then that of all `together`. Also returns the global norm in between."""
    gradients = [gradient if each is None else tf.clip_by_norm(gradient, each) for gradient in gradients]
    squares = [tf.reduce_sum(tf.square(tf.cast(_numbers(gradient), tf.float32))) for gradient in gradients]
    norm = tf.sqrt(tf.add_n(squares))
    if together is None:
        return gradients, norm
    scale = together / tf.maximum(norm, together)
    return [tf.scalar_mul(tf.cast(scale, gradient.dtype), gradient) for gradient in gradients], norm


def _numbers(gradient: Gradient) -> tf.Tensor:
    return gradient.values if isinstance(gradient, tf.IndexedSlices) else gradient


class Snapshot:
    """The values of some variables, to go back to. Unlike a conditional, this lets XLA update them in place."""

    def __init__(self, variables: Sequence[tf.Variable]) -> None:
        self._values = [(variable, variable.read_value()) for variable in variables]

    def restore_unless(self, condition: tf.Tensor) -> None:
        for variable, value in self._values:
            variable.assign(tf.where(condition, variable, value))


class GatedAdam(tf.compat.v1.train.AdamOptimizer):
    """Adam whose step can be one that changes nothing, which spares the copies that a `Snapshot` costs XLA.

    Of TensorFlow's three Adams, this one has the fewest ops to trace and variables to pass.
    """

    momentum = 0.9

    def __init__(self, learning_rate: Callable[[], tf.Tensor], epsilon: float) -> None:
        self._is_open: tf.Tensor | bool = True
        super().__init__(
            lambda: tf.where(self._is_open, learning_rate(), 0.0),
            lambda: tf.where(self._is_open, self.momentum, 1.0),
            lambda: tf.where(self._is_open, 0.999, 1.0),
            epsilon,
        )

    def apply_if(self, condition: tf.Tensor, pairs: Sequence[tuple[tf.Tensor, tf.Variable]]) -> None:
        """Takes a step, in which no variable changes unless `condition`."""
        self._is_open = condition
        try:
            self.apply_gradients([(tf.where(condition, gradient, 0), variable) for gradient, variable in pairs])
        finally:
            self._is_open = True


def track(targets: Sequence[tf.Variable], sources: Sequence[tf.Variable], tau: float, times: tf.Tensor) -> None:
    """Moves each target a share `tau` of the way to its source, `times` over. What is not trained is copied."""
    is_due = times > 0
    kept = (1.0 - tau) ** tf.cast(times, tf.float32)
    for target, source in zip(targets, sources, strict=True):
        if (isinstance(tau, float | int) and tau == 1) or not target.trainable:
            moved = source
        else:
            moved = tf.cast(kept, target.dtype) * target + tf.cast(1.0 - kept, target.dtype) * source
        target.assign(tf.where(is_due, moved, target))
