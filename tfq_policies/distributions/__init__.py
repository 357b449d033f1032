"""Action distributions, as TensorFlow Probability classes."""
