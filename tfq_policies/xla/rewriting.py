"""Replaces operations that XLA runs slowly on a CPU as they are traced, whoever's network they are in.

The results differ only by rounding.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import record
from tensorflow.python.framework import op_callbacks

from tfq_policies.xla import compilation, convolutions, matmul, reductions

_REWRITES = {
    "Conv2D": convolutions.forward,
    "Conv2DBackpropFilter": convolutions.gradient,
    "Conv2DBackpropInput": convolutions.gradient,
    "MatMul": matmul.product,
    "Mean": reductions.over_few,
    "Sum": reductions.over_few,
}


@contextlib.contextmanager
def for_the_cpu() -> Iterator[None]:
    """Rewrites the block's operations, if it is being traced for XLA and there is no GPU."""
    with contextlib.ExitStack() as stack:
        if compilation.in_xla() and not compilation.has_gpu():
            op_callbacks.add_op_callback(_rewrite)
            stack.callback(op_callbacks.remove_op_callback, _rewrite)
        yield


def _rewrite(
    op_type: str, inputs: Any, attrs: Any, outputs: Sequence[tf.Tensor], op_name: Any = None, graph: Any = None
) -> list[tf.Tensor] | None:
    if op_type not in _REWRITES or graph is None or not compilation.in_xla():
        return None
    with record.stop_recording():  # A tape notes the original operation, whose gradient is rewritten in its turn.
        replacement = _REWRITES[op_type](outputs[0].op)
    return None if replacement is None else [replacement]
