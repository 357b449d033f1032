"""Control flow in which XLA updates variables in place. A conditional would have it copy them."""

from collections.abc import Callable

import tensorflow as tf

from tfq_policies.core.specs import Nest
from tfq_policies.xla.compilation import is_tuned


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


def in_parts(function: Callable[[Nest, tf.Tensor], Nest], rows: Nest, size: int) -> Nest:
    """Returns `function(rows, 0)`. Under XLA on a CPU, it is given `size` rows at a time, and the part's index."""
    count = tf.nest.flatten(rows)[0].shape[0] // size
    if count == 1 or not is_tuned():
        return function(rows, tf.constant(0))
    parts = tf.nest.map_structure(lambda leaf: tf.reshape(leaf, [count, size, *leaf.shape[1:]]), rows)
    part_spec = tf.nest.map_structure(lambda leaf: tf.TensorSpec(leaf.shape[1:], leaf.dtype), parts)
    traced = tf.function(function, autograph=False).get_concrete_function(part_spec, tf.TensorSpec([], tf.int32))
    results = tf.map_fn(
        lambda pair: traced(*pair),
        (parts, tf.range(count)),
        fn_output_signature=tf.nest.map_structure(tf.TensorSpec.from_tensor, traced.structured_outputs),
        parallel_iterations=1,
    )
    return tf.nest.map_structure(lambda leaf: tf.reshape(leaf, [count * size, *leaf.shape[2:]]), results)
