"""Stateless random numbers that are the same eagerly, in a graph and under XLA.

TensorFlow's stateless floats differ under XLA but its Philox integers do not, so everything here
is built from those. A seed is an integer tensor of shape `[2]`.
"""

import math
import numbers
from typing import Any

import tensorflow as tf

from tfq_policies.errors import SpecError

Seed = Any
"""What TFP takes as a seed: None, a Python int, or a stateless seed."""

_FLOAT_BITS = 23
_KEY_MULTIPLIER = 6364136223846793005


def fold(seed: tf.Tensor, stream: int | tf.Tensor) -> tf.Tensor:
    """Returns the seed of an independent stream. Philox needs keys only to differ, so this is cheap."""
    scale = tf.constant([_KEY_MULTIPLIER, 1], tf.int64)
    return tf.cast(seed, tf.int64) * scale + tf.constant([1, 0], tf.int64) * (tf.cast(stream, tf.int64) + 1)


class Streams:
    """The seeds of a run's draws. Its own seed is a variable, so that one compiled program serves every seed."""

    def __init__(self, seed: int) -> None:
        self._seed = tf.Variable(seed, False, dtype=tf.int64)

    def counted(self, count: tf.Tensor, stream: int) -> tf.Tensor:
        """Returns the seed of draw number `count` in one `stream`."""
        return fold(tf.stack([self._seed, tf.cast(count, tf.int64)]), stream)


def is_replica() -> bool:
    """Says whether this code runs inside `strategy.run`."""
    return tf.distribute.has_strategy() and not tf.distribute.in_cross_replica_context()


def for_replica(seed: tf.Tensor) -> tf.Tensor:
    """Returns a stream of this replica's own inside `strategy.run`, and otherwise `seed` itself."""
    if not is_replica():
        return seed
    return fold(seed, tf.distribute.get_replica_context().replica_id_in_sync_group)


def is_stateful(seed: Seed) -> bool:
    """Says whether `seed` asks for TensorFlow's stateful generator, as None and an int do in TFP."""
    return seed is None or isinstance(seed, numbers.Integral)


def as_seed(seed: Seed) -> tf.Tensor:
    """Returns a stateless seed as it is, and draws a fresh one on each call for None or an int."""
    if is_stateful(seed):
        # Workers that set the same global seed would otherwise draw alike.
        return for_replica(tf.random.uniform([2], maxval=tf.int64.max, dtype=tf.int64, seed=seed))
    seed = tf.convert_to_tensor(seed, dtype_hint=tf.int64)
    if not seed.dtype.is_integer or not seed.shape.is_compatible_with([2]):
        raise SpecError(f"A seed is None, an int or two integers, but got {seed.dtype.name} of shape {seed.shape}.")
    return seed


def bits(shape: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """Returns uniform uint32 values."""
    words = tf.bitcast(tf.cast(seed, tf.int64), tf.uint64)
    return tf.raw_ops.StatelessRandomUniformFullIntV2(
        shape=tf.cast(shape, tf.int32),
        key=words[:1],
        counter=tf.concat([tf.zeros([1], tf.uint64), words[1:]], axis=0),
        alg=tf.random.Algorithm.PHILOX.value,
        dtype=tf.uint32,
    )


def uniform(shape: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """Returns float32 values strictly between 0 and 1."""
    whole = tf.bitwise.right_shift(bits(shape, seed), tf.constant(32 - _FLOAT_BITS, tf.uint32))
    return (tf.cast(tf.bitcast(whole, tf.int32), tf.float32) + 0.5) * 2.0**-_FLOAT_BITS


def integers(shape: tf.Tensor, seed: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    """Returns int32 values in `[0, count)`. `count` is below 2**31 and broadcasts to `shape`."""
    scaled = tf.cast(bits(shape, seed), tf.int64) * tf.cast(count, tf.int64)
    return tf.cast(tf.bitwise.right_shift(scaled, tf.constant(32, tf.int64)), tf.int32)


def normal(shape: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """Returns float32 standard normal values."""
    return math.sqrt(2.0) * tf.math.erfinv(2.0 * uniform(shape, seed) - 1.0)
