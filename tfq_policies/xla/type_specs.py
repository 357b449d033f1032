"""Completes the type specs that TensorFlow Probability generates, which only a private registry holds."""

from tensorflow.python.framework import type_spec_registry


def add_shape_and_dtype(distribution: type, parameter: str) -> None:
    """Gives a categorical class's type spec the shape and dtype of a sample. `parameter` names its `[..., A]` tensor.

    A functional Keras model takes a composite output only if its spec has both.
    """
    spec_class = type_spec_registry.lookup(f"{distribution.__module__}.{distribution.__name__}_ACTTypeSpec")
    spec_class.shape = property(lambda spec: spec._param_specs[parameter].shape[:-1])
    spec_class.dtype = property(lambda spec: spec._non_tensor_params["dtype"])
