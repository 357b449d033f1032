"""Says how the code being traced will run, and decides whether a function runs under XLA."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla
from tensorflow.core.framework import node_def_pb2
from tensorflow.python.autograph.core import config as autograph_config
from tensorflow.python.saved_model import save_context
from tensorflow.python.util import _pywrap_util_port

from tfq_policies.core.specs import Nest

# What networks and splitters may hold that XLA has no kernel for, by the start of the op's name.
_HOST_OPS = (
    *("PyFunc", "EagerPyFunc", "PrintV2", "Write", "Timestamp", "Iterator", "Mutex", "String", "AsString"),
    *("LookupTable", "HashTable", "Ragged", "SparseFillEmptyRows", "SparseSegment", "SparseReshape", "SparseCross"),
    *("SparseTensorDense", "SparseReorder", "DenseBincount", "ImageProjectiveTransform", "CropAndResize"),
    *("ResizeArea", "ResizeBicubic", "ResizeNearestNeighborGrad", "ScaleAndTranslate"),
)
# Where TensorFlow uses oneDNN, XLA's convolutions at full resolution take about twice as long as its own. Once they
# write this many numbers in a call, that costs more than compiling the rest saves.
_MOST_CONVOLVED = 4_000_000

# A user's `tf.function` would have AutoGraph rewrite this package, which takes seconds and breaks newer Python.
autograph_config.CONVERSION_RULES = (autograph_config.DoNotConvert("tfq_policies"), *autograph_config.CONVERSION_RULES)


def with_autograph(function: Callable[..., Nest]) -> Callable[..., Nest]:
    """Returns a user's function as AutoGraph rewrites it, if the `tf.function` being traced asks for that."""
    context = tf.__internal__.autograph.control_status_ctx()
    is_asked = context.status is type(context.status).ENABLED
    return tf.__internal__.autograph.tf_convert(function, context) if is_asked else function


def in_xla() -> bool:
    """Says whether the code being traced is part of an XLA-compiled function."""
    return tf.__internal__.get_enclosing_xla_context() is not None


def is_saving() -> bool:
    """Says whether the code is being traced for a SavedModel."""
    return save_context.in_save_context()


def has_gpu() -> bool:
    """Says whether TensorFlow may use a GPU, on which nothing that was tuned for a CPU applies."""
    return bool(tf.config.get_visible_devices("GPU"))


def is_tuned() -> bool:
    """Says whether the code being traced is for XLA on a CPU, whose habits are known."""
    return in_xla() and not has_gpu()


def barrier(tensor: tf.Tensor) -> tf.Tensor:
    """Has XLA compute `tensor` once, as written, where it would fold it into each reader or each element read."""
    if not is_tuned():
        return tensor
    # TensorFlow would try to fold a barrier of constants, fail, and then fold nothing at all. `Empty` is no constant.
    return xla.optimization_barrier(tensor, tf.raw_ops.Empty(shape=[0], dtype=tf.float32))[0]


# TensorFlow gives the barrier no gradient, and `tf.custom_gradient` would keep each traced graph for ever.
with contextlib.suppress(KeyError):  # It is there already if this package is imported a second time.
    tf.RegisterGradient("XlaOptimizationBarrier")(lambda _, *upstream: upstream)


def start_xla() -> None:
    """Compiles a trifle, upon which XLA reads its flags and gives its first notices."""
    tf.function(lambda: tf.constant(0), jit_compile=True, autograph=False)()


def _uses_onednn() -> bool:
    """It does by default only on a CPU with instructions for neural networks, such as AVX-512's."""
    return _pywrap_util_port.IsMklEnabled()


def _nodes(concrete: Any) -> Iterator[node_def_pb2.NodeDef]:
    graph = concrete.graph.as_graph_def(add_shapes=True)
    yield from graph.node
    for function in graph.library.function:
        yield from function.node_def


def _convolved(node: node_def_pb2.NodeDef) -> int:
    """Returns how many numbers a node counts for if it is a convolution that keeps its resolution, or else 0."""
    if node.op != "Conv2D" or node.attr["padding"].s != b"SAME" or set(node.attr["strides"].list.i) != {1}:
        return 0
    return math.prod([max(axis.size, 1) for shape in node.attr["_output_shapes"].list.shape for axis in shape.dim])


def suits_xla(concrete: Any) -> bool:
    """Says whether XLA can run a traced function, and is not known to be slower at it.

    It cannot run Python callbacks, strings, tables or sparse tensors.
    """
    text, convolved = tf.string.as_datatype_enum, 0
    for node in _nodes(concrete):
        # An assert's message is a string constant, which XLA drops along with the assert.
        reads_text = node.op not in ("Const", "Identity") and any(attr.type == text for attr in node.attr.values())
        if reads_text or node.op.startswith(_HOST_OPS):
            return False
        convolved += _convolved(node)
    return convolved <= _MOST_CONVOLVED or has_gpu() or not _uses_onednn()


def compiled(function: Callable[..., Nest], jit_compile: bool | None = None) -> Callable[..., Nest]:
    """Returns `function` as a `tf.function`. With `jit_compile=None`, it uses XLA if its first trace suits it."""
    with_xla = tf.function(function, jit_compile=True, autograph=False)
    without = tf.function(function, autograph=False)
    if jit_compile is not None:
        return with_xla if jit_compile else without
    chosen: list[Callable[..., Nest]] = []

    def call(*arguments: Nest, **keywords: Nest) -> Nest:
        if tf.config.functions_run_eagerly():
            return function(*arguments, **keywords)
        if not chosen:
            chosen.append(with_xla if suits_xla(with_xla.get_concrete_function(*arguments, **keywords)) else without)
        return chosen[0](*arguments, **keywords)

    return call
