"""The one rule for compiling a call that TF-Agents would run as plain Python: only as far as the result is the same.

A function runs under XLA if each of its operations is known to mean the same there, and otherwise as a graph. It
runs as Python if it cannot be traced, if tracing has side effects, or if the Python values that it reads keep
changing. Each step down is reported once.
"""

import functools
import logging
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context

from tfq_policies.core.specs import Nest
from tfq_policies.xla import compilation, known_ops
from tfq_policies.xla.python_state import PythonState

# Freezing a layer or lowering a rate once is worth a new trace. A value that changes at each step is not.
_MOST_TRACES = 3

type Tracer = Callable[..., tuple[Callable[..., Nest], Any]]
"""Maps whether to use XLA, and the arguments of a call, to a traced function and its concrete function."""


@functools.cache
def report(subject: str, way: str, cause: str) -> None:
    """Says, once, why something is slower than it could be."""
    logging.getLogger("tfq_policies").warning("tfq_policies: %s runs %s, because %s.", subject, way, cause)


class Faithful:
    """Calls `function`, or a trace of it that gives the same result.

    Args:
        subject: What to call the function in a report.
        function: It takes positional arguments.
        state: Returns the Python values that `function` reads, as they stand.
        jit_compile: None follows the rule, True insists on XLA, and False never traces.
        tracer: Traces `function`, by default as a `tf.function`.
        allows_xla: If False, the rule stops at a graph.
    """

    def __init__(
        self,
        subject: str,
        function: Callable[..., Nest],
        state: Callable[[], PythonState],
        jit_compile: bool | None,
        tracer: Tracer | None = None,
        allows_xla: bool = True,
    ) -> None:
        self._subject, self._function, self._read_state = subject, function, state
        self._insists, self._tracer = jit_compile is True, tracer or self._as_tf_function
        self._chosen = function if jit_compile is False else None
        self._state: PythonState | None = None
        self._allows_xla, self._traces = allows_xla, 0

    def __call__(self, *arguments: Nest) -> Nest:
        if tf.config.functions_run_eagerly() or (not tf.executing_eagerly() and compilation.in_xla()):
            return self._function(*arguments)
        is_stale = self._chosen is None or (self._state is not None and self._state.has_changed())
        if is_stale and (cause := self._trace(arguments)):
            result = self._function(*arguments)  # If this fails too, the fault was in the call, not in tracing.
            self._chosen, self._state = self._function, None
            report(self._subject, "uncompiled", cause)
            return result
        return self._chosen(*arguments)  # type: ignore[misc]

    @tf.autograph.experimental.do_not_convert
    def _trace(self, arguments: tuple[Nest, ...]) -> str | None:
        """Makes the trace to call from now on, or returns why none would give the same result."""
        if self._insists:
            self._chosen, self._state = self._tracer(True, *arguments)[0], self._read_state()
            return None
        if self._traces == _MOST_TRACES:
            return "a Python value that it reads keeps changing"
        state = self._read_state()
        try:
            traced, concrete = self._tracer(self._allows_xla, *arguments)
        except Exception as error:
            state.restore()
            return f"it cannot be traced ({type(error).__name__})"
        if state.has_changed() or state.has_drawn():
            state.restore()
            return "it changes Python values, or draws random numbers in Python"
        if self._allows_xla:
            if unknown := known_ops.first_unknown(concrete.graph):
                report(self._subject, "without XLA", f"the operation {unknown} is not known to mean the same there")
                state.with_attributes(context.context(), ["_seed"])  # A graph's random operations keep the global seed.
            if unknown or not compilation.suits_xla(concrete):
                traced, _ = self._tracer(False, *arguments)
        self._chosen, self._state, self._traces = traced, state, self._traces + 1
        return None

    def _as_tf_function(self, jit_compile: bool, *arguments: Nest) -> tuple[Callable[..., Nest], Any]:
        traced = tf.function(self._function, jit_compile=jit_compile, autograph=False)
        return traced, traced.get_concrete_function(*arguments)
