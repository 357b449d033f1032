"""Makes the replicas of a `tf.distribute` strategy take one step together. Without a strategy, each adds nothing."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tfq_policies.core.randomness import is_replica

# How each generation of Keras optimizers is told that the gradients are already summed.
_ALREADY_SUMMED = {"skip_gradients_aggregation": True, "experimental_aggregate_gradients": False}


def once(function: Callable[..., Any], *agreed: tf.Tensor) -> Any:
    """Calls `function` for all the replicas together, so that it may assign to mirrored and to plain variables."""
    if not is_replica():
        return function(*agreed)

    def merged(strategy: tf.distribute.Strategy, *values: Any) -> Any:
        return function(*(strategy.experimental_local_results(value)[0] for value in values))

    return tf.distribute.get_replica_context().merge_call(merged, agreed)


def join(
    gradients: Sequence[tf.Tensor | None], is_finite: tf.Tensor, rows: tf.Tensor
) -> tuple[list[tf.Tensor | None], tf.Tensor]:
    """Returns the gradients of the joined batch, and whether the loss was finite on every replica.

    TF-Agents divides a replica's loss as if all had its number of `rows`, which is put right here.
    """
    context = tf.distribute.get_replica_context()
    rows = tf.cast(rows, tf.float32)
    tally = tf.stack([rows, tf.cast(~is_finite, tf.float32)])
    all_rows, failures = tf.unstack(context.all_reduce("SUM", tally))
    share = rows * context.num_replicas_in_sync / all_rows
    scaled = [gradient * tf.cast(share, gradient.dtype) for gradient in gradients if gradient is not None]
    sums = iter(context.all_reduce("SUM", scaled))
    return [None if gradient is None else next(sums) for gradient in gradients], tf.equal(failures, 0)


def apply_gradients(optimizer: Any, pairs: Sequence[tuple[tf.Tensor, tf.Variable]]) -> None:
    """Has any kind of optimizer apply gradients that are the same on every replica, without summing them again."""
    if not is_replica():
        optimizer.apply_gradients(pairs)
        return
    accepted = inspect.signature(optimizer.apply_gradients).parameters
    options = {name: value for name, value in _ALREADY_SUMMED.items() if name in accepted}
    if not options:
        # TensorFlow 1's optimizers always sum. Adding zeros is exact, where dividing first would not be.
        is_first = tf.equal(tf.distribute.get_replica_context().replica_id_in_sync_group, 0)
        pairs = [(tf.where(is_first, gradient, tf.zeros_like(gradient)), variable) for gradient, variable in pairs]
    optimizer.apply_gradients(pairs, **options)
