"""Sets TensorFlow up for a network so small that handing work to another thread costs more than it saves."""

import os

import tensorflow as tf
from tensorflow.python.eager import context

from tfq_policies.errors import ConfigError
from tfq_policies.xla import compilation

# The usual schedule readies many operations at once, upon which XLA wakes a thread even in a pool of one.
_NARROW_SCHEDULE = "--xla_cpu_scheduler_type=CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"


def use_one_thread() -> None:
    """Keeps each operation on one thread, for the rest of the process. Call it before TensorFlow's first operation.

    Small dense networks then train sooner, and large or convolutional ones later. `train` and `fit` decide
    this for themselves, except at a prompt or in a notebook.
    """
    try:
        tf.config.threading.set_intra_op_parallelism_threads(1)
    except RuntimeError:
        raise ConfigError("use_one_thread() must be called before TensorFlow's first operation.") from None
    if "XLA_FLAGS" in os.environ:
        return
    # XLA reads its flags once. They must not stay, since another XLA, such as JAX's, aborts on one that it lacks.
    os.environ["XLA_FLAGS"] = _NARROW_SCHEDULE
    try:
        compilation.start_xla()
    finally:
        del os.environ["XLA_FLAGS"]


def can_be_set() -> bool:
    """Says whether TensorFlow has yet to run its first operation."""
    return not context.context()._initialized


def is_in_force() -> bool:
    """Says whether TensorFlow has been told to give each operation one thread."""
    threads = tf.config.threading.get_intra_op_parallelism_threads()
    return threads == 1 if threads else os.environ.get("TF_NUM_INTRAOP_THREADS") == "1"
