"""Selects Keras 2, which TF-Agents and TensorFlow Probability need."""

import os
import sys


def require_keras_2() -> None:
    """Points `tf.keras` at tf-keras, or raises if it is already Keras 3."""
    os.environ["TF_USE_LEGACY_KERAS"] = "1"
    tensorflow = sys.modules.get("tensorflow")
    if tensorflow is not None and not tensorflow.keras.Model.__module__.startswith(("tf_keras", "keras.src.engine")):
        raise ImportError(
            "tf.keras is already bound to Keras 3, but TF-Agents needs Keras 2. Import tfq_policies "
            "before anything uses tf.keras, or set TF_USE_LEGACY_KERAS=1 in the environment."
        )
