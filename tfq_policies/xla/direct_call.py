"""Calls a compiled function on NumPy arrays, without `tf.function`'s dispatch."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context, execute

from tfq_policies.core.specs import Nest
from tfq_policies.xla import compilation

type Xla = bool | Literal["auto"]


class DirectCall:
    """One trace of a function, run straight on the eager runtime.

    For a small network, matching arguments to a trace costs several times the computation, so this
    takes and returns flat lists and checks nothing: the caller passes arrays of exactly the traced
    dtypes and shapes. It follows variables as they change, and obeys `tf.config.run_functions_eagerly`
    as it stood at construction.
    """

    def __init__(self, function: Callable[..., Nest], input_specs: Sequence[Nest], jit_compile: bool = True) -> None:
        """Traces `function(*inputs)`, whose arguments and results are nests of tensors."""
        self._output_structure: Nest = None

        def flat_function(*leaves: tf.Tensor) -> list[tf.Tensor]:
            outputs = function(*tf.nest.pack_sequence_as(input_specs, leaves))
            self._output_structure = tf.nest.map_structure(lambda _: 0, outputs)
            return tf.nest.flatten(outputs)

        self._debug_function = flat_function if tf.config.functions_run_eagerly() else None
        compiled = tf.function(flat_function, jit_compile=jit_compile, autograph=False)
        self.concrete = compiled.get_concrete_function(*tf.nest.flatten(input_specs))
        self._name = self.concrete.name
        self._captures = self.concrete.captured_inputs
        self._output_count = len(self.concrete.outputs)
        self._context = context.context()
        self._device = self._context.devices()[0]  # The host. Under its full name, a tensor is made 3x sooner.

    def __call__(self, leaves: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Returns the flattened results for the flattened arguments."""
        inputs = [tf.__internal__.EagerTensor(leaf, self._device) for leaf in leaves]
        return [output._numpy() for output in self.run(inputs)]

    def run(self, inputs: list[tf.Tensor]) -> list[tf.Tensor]:
        """Does the same on eager tensors."""
        if self._debug_function:
            return self._debug_function(*inputs)
        return execute.execute(self._name, self._output_count, inputs + self._captures, None, self._context) or []

    def detach_from(self, *others: DirectCall) -> dict[Any, tf.Variable]:
        """Gives this call its own copy of each variable that it shares with `others`, so that they can run at once.

        Returns the copies by the `ref()` of their originals.
        """
        theirs = {id(handle) for other in others for handle in other._captures}
        shared = [variable for variable in self.concrete.variables if id(variable.handle) in theirs]
        copies = {variable.ref(): tf.Variable(variable.read_value(), False) for variable in shared}
        handles = {id(variable.handle): copies[variable.ref()].handle for variable in shared}
        self._captures = [handles.get(id(handle), handle) for handle in self._captures]
        return copies

    def pack(self, leaves: Sequence[np.ndarray]) -> Nest:
        """Returns flattened results in the structure that the function gave them."""
        return tf.nest.pack_sequence_as(self._output_structure, leaves)


def direct_call(xla: Xla, function: Callable[..., Nest], *input_specs: Nest) -> DirectCall:
    """Traces `function`, for XLA if `xla` is true, or is "auto" and the function suits it."""
    call = DirectCall(function, input_specs, jit_compile=xla is not False)
    if xla == "auto" and not compilation.suits_xla(call.concrete):
        return DirectCall(function, input_specs, jit_compile=False)
    return call
