"""Decides whether a function runs under XLA."""

from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf
from tensorflow.core.framework import node_def_pb2

from tfq_policies.core.specs import Nest

# What networks and splitters may hold that XLA has no kernel for, by the start of the op's name.
_HOST_OPS = (
    *("PyFunc", "EagerPyFunc", "PrintV2", "Write", "Timestamp", "Iterator", "Mutex", "String", "AsString"),
    *("LookupTable", "HashTable", "Ragged", "SparseFillEmptyRows", "SparseSegment", "SparseReshape", "SparseCross"),
    *("SparseTensorDense", "SparseReorder", "DenseBincount", "ImageProjectiveTransform", "CropAndResize"),
)


def in_xla() -> bool:
    """Says whether the code being traced is part of an XLA-compiled function."""
    return tf.__internal__.get_enclosing_xla_context() is not None


def _nodes(concrete: Any) -> Iterator[node_def_pb2.NodeDef]:
    graph = concrete.graph.as_graph_def()
    yield from graph.node
    for function in graph.library.function:
        yield from function.node_def


def suits_xla(concrete: Any) -> bool:
    """Says whether a traced function is free of Python callbacks, strings, tables and sparse tensors."""
    text = tf.string.as_datatype_enum
    for node in _nodes(concrete):
        # An assert's message is a string constant, which XLA drops along with the assert.
        reads_text = node.op not in ("Const", "Identity") and any(attr.type == text for attr in node.attr.values())
        if reads_text or node.op.startswith(_HOST_OPS):
            return False
    return True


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
