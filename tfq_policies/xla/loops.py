"""Control flow in which XLA updates variables in place. A conditional would have it copy them."""

from collections.abc import Callable

import tensorflow as tf


def repeat(times: tf.Tensor, body: Callable[[], tf.Tensor]) -> tf.Tensor:
    """Runs `body` so many `times`, or until it returns False. Says whether it never did."""
    return tf.while_loop(
        lambda done, is_sound: (done < times) & is_sound,
        lambda done, _: (done + 1, body()),
        (tf.zeros_like(times), tf.constant(True)),
        parallel_iterations=1,
    )[1]


def when(condition: tf.Tensor, body: Callable[[], object]) -> None:
    """Runs `body` if `condition`."""

    def once() -> tf.Tensor:
        body()
        return tf.constant(True)

    repeat(tf.cast(condition, tf.int64), once)
