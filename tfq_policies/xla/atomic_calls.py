"""Runs the methods of one object compiled, each as a whole, at little cost a call."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from tfq_policies.core.specs import Nest
from tfq_policies.xla import compilation
from tfq_policies.xla.direct_call import DirectCall
from tfq_policies.xla.packing import packer

type Method = Callable[..., Nest]


class AtomicCalls:
    """Keeps one thread, such as a dataset's, from seeing what another has half written.

    XLA holds the locks of a function's variables for as long as it runs, so only what XLA cannot compile needs a
    lock of its own.
    """

    def __init__(self, device: str, suits_xla: bool) -> None:
        self._device, self._suits_xla = device, suits_xla
        with tf.device(device), tf.init_scope():
            self._lock = None if suits_xla else tf.CriticalSection()
        self._functions: dict[Hashable, Method] = {}
        self._direct: dict[Hashable, tuple[DirectCall, Callable[[Iterator[Any]], Nest]]] = {}

    def __call__(self, method: Method, options: tuple[Hashable, ...], tensors: Sequence[tf.Tensor]) -> Nest:
        """Returns `method(*options, *tensors)`, which is a nest of at least one tensor."""
        if not tf.executing_eagerly():
            if compilation.in_xla():
                return method(*options, *tensors)
            with tf.device(self._device):
                return self._function(method, options)(*tensors)
        if tf.config.functions_run_eagerly():
            return method(*options, *tensors)
        key = (method, options, *[(tensor._shape_tuple(), tensor._datatype_enum()) for tensor in tensors])
        call, pack = self._direct.get(key) or self._direct.setdefault(key, self._trace(method, options, tensors))
        return pack(iter(call.run(list(tensors))))

    def _locked(self, method: Method, options: tuple[Hashable, ...]) -> Method:
        def call(*tensors: tf.Tensor) -> Nest:
            if self._lock is None:
                return method(*options, *tensors)
            return self._lock.execute(lambda: method(*options, *tensors), exclusive_resource_access=False)

        return call

    def _function(self, method: Method, options: tuple[Hashable, ...]) -> Method:
        if (method, options) not in self._functions:
            locked = self._locked(method, options)
            self._functions[method, options] = tf.function(locked, jit_compile=self._suits_xla, autograph=False)
        return self._functions[method, options]

    def _trace(
        self, method: Method, options: tuple[Hashable, ...], tensors: Sequence[tf.Tensor]
    ) -> tuple[DirectCall, Callable[[Iterator[Any]], Nest]]:
        specs = [tf.TensorSpec(tensor.shape, tensor.dtype) for tensor in tensors]
        call = DirectCall(self._locked(method, options), specs, self._suits_xla)
        return call, packer(call.pack(call.concrete.outputs))


def as_tensor(value: Any, dtype: tf.DType) -> tf.Tensor:
    """Is `tf.convert_to_tensor`, without its ten microseconds of dispatch."""
    if isinstance(value, tf.Tensor) and value.dtype is dtype:
        return value
    if tf.is_tensor(value) or not tf.executing_eagerly():
        return tf.convert_to_tensor(value, dtype)
    return tf.__internal__.EagerTensor(value, "", dtype.as_datatype_enum)
