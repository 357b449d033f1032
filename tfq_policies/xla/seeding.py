"""Seeds the global generators for a while. TensorFlow has no public way to read its own, and so to put it back."""

import contextlib
import random
import threading
from collections.abc import Iterator

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context
from tf_keras.src import backend

_LOCK = threading.RLock()


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds every generator that a Keras initializer may use, one thread at a time, and then leaves each as it was."""
    with _LOCK:
        eager, keras = context.context(), backend._SEED_GENERATOR
        before = (eager._seed, getattr(eager, "_rng", None), getattr(keras, "generator", None))
        python, numpy = random.getstate(), np.random.get_state()
        tf.keras.utils.set_random_seed(seed)
        try:
            yield
        finally:
            eager._seed, eager._rng, keras.generator = before
            random.setstate(python)
            np.random.set_state(numpy)
