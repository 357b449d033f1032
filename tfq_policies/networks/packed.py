"""The network that training runs build: a `QNetwork` with few variables."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import tensorflow as tf

from tfq_policies.core.specs import Nest
from tfq_policies.networks.q_network import QNetwork

# Above this many numbers, slicing a weight out of the vector costs more than a variable of its own.
_LARGEST_PACKED = 8192


class Place(NamedTuple):
    """Where a weight of some `shape` lies in a flattened variable."""

    variable: tf.Variable
    span: slice
    shape: tf.TensorShape


class PackedQNetwork(QNetwork):
    """A `QNetwork` whose small weights are slices of one vector.

    A compiled call pays microseconds for each variable, and a weight brings four: itself, its target and
    Adam's two moments. For a small network, that is more than the arithmetic.

    Its last layer starts at zero, so that no action is favoured before anything is learnt.
    """

    def hidden_kernels(self) -> list[Place]:
        """Returns the matrices that lead from one dense hidden layer to the next, in the order of their storage."""
        dense = [layer for layer in self._encoder.layers if isinstance(layer, tf.keras.layers.Dense)][1:]
        kernels = [layer.kernel for layer in dense if hasattr(layer, "kernel")]
        found, start = [Place(kernel, slice(0, kernel.shape.num_elements()), kernel.shape) for kernel in kernels], 0
        for layer, name, shape in vars(self).get("_places", []):
            span = slice(start, start := start + shape.num_elements())
            found += [Place(self._packed, span, shape)] if name == "kernel" and layer in dense else []
        return found

    def _zero_last_layer(self) -> None:
        for layer in filter(None, (self._q_value_layer, self._value_layer)):
            for weight in layer.weights:
                weight.assign(tf.zeros_like(weight))

    def _pack(self) -> None:
        small = [
            (layer, name, weight)
            for layer in self.submodules
            for name, weight in vars(layer).items()
            if isinstance(weight, tf.Variable) and weight.trainable and weight.shape.num_elements() <= _LARGEST_PACKED
        ]
        if not small:
            return
        for layer, name, _ in small:
            delattr(layer, name)
        self._packed = tf.Variable(tf.concat([tf.reshape(weight, [-1]) for _, _, weight in small], 0), name="packed")
        places = [(layer, name, weight.shape) for layer, name, weight in small]
        object.__setattr__(self, "_places", places)  # Past Keras, which would track the layers a second time.

    @contextlib.contextmanager
    def _weights(self) -> Iterator[None]:
        places = vars(self).get("_places", [])
        slices = tf.split(self._packed, [shape.num_elements() for _, _, shape in places]) if places else []
        for (layer, name, shape), flat in zip(places, slices, strict=True):
            vars(layer)[name] = tf.reshape(flat, shape)
        try:
            yield
        finally:
            for layer, name, _ in places:
                del vars(layer)[name]

    def __call__(self, inputs: Nest, *args: Any, **kwargs: Any) -> tuple[Nest, Nest]:
        is_new = not self.built
        with self._weights():
            outputs = super().__call__(inputs, *args, **kwargs)
        if is_new:
            self._zero_last_layer()
            self._pack()
        return outputs
