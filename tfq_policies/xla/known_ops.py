"""The operations of a user's network, splitter, loss or optimizer that are known to mean the same under XLA.

What is left out either has no XLA kernel or changes there: XLA drops asserts, prints and summaries, clamps an
index that is out of range, and ignores the seeds of random operations.
"""

from collections.abc import Iterator
from pathlib import Path

import tensorflow as tf
import tensorflow_probability as tfp
import tf_agents

_KNOWN = frozenset(
    """
    Const Placeholder PlaceholderWithDefault NoOp Identity IdentityN StopGradient PreventGradient Snapshot Cast Bitcast
    ReadVariableOp AssignVariableOp AssignAddVariableOp AssignSubVariableOp VariableShape
    If StatelessIf While StatelessWhile PartitionedCall StatefulPartitionedCall
    TensorListReserve TensorListFromTensor TensorListGetItem TensorListSetItem TensorListStack

    Shape ShapeN Size Rank Reshape ExpandDims Squeeze Transpose ConcatV2 Pack Unpack Split SplitV Slice StridedSlice
    Tile Fill Range ZerosLike OnesLike BroadcastTo BroadcastArgs Pad PadV2 ReverseV2 Roll OneHot MatrixBandPart
    SpaceToBatchND BatchToSpaceND SpaceToDepth DepthToSpace EnsureShape

    Add AddV2 AddN Sub Mul MulNoNan Div RealDiv DivNoNan FloorDiv FloorMod Neg Abs Sign Square SquaredDifference Sqrt
    Rsqrt Reciprocal Pow Exp Expm1 Log Log1p Sin Cos Tan Atan Atan2 Sinh Cosh Erf Floor Ceil Round Maximum Minimum
    ClipByValue Equal NotEqual Less LessEqual Greater GreaterEqual LogicalAnd LogicalOr LogicalNot Select SelectV2
    IsFinite IsInf IsNan BitwiseAnd BitwiseOr BitwiseXor LeftShift RightShift
    Sum Mean Prod Max Min All Any ArgMax ArgMin Cumsum Cumprod L2Loss

    MatMul BatchMatMulV2 Einsum BiasAdd Conv2D Conv3D DepthwiseConv2dNative MaxPool MaxPool3D AvgPool AvgPool3D
    FusedBatchNormV3 Relu Relu6 LeakyRelu Elu Selu Sigmoid Tanh Softplus Softsign Softmax LogSoftmax
    SoftmaxCrossEntropyWithLogits

    ResourceApplyGradientDescent ResourceApplyMomentum ResourceApplyKerasMomentum ResourceApplyAdam ResourceApplyAdaMax
    ResourceApplyAdadelta ResourceApplyAdagradV2 ResourceApplyRMSProp ResourceApplyCenteredRMSProp
    """.split()  # noqa: SIM905
)
_OURS = str(Path(__file__).parents[1])
# These act for whoever called them.
_INTERMEDIARIES = tuple(f"{Path(library.__file__).parent}/" for library in (tf, tfp, tf_agents))


def first_unknown(graph: tf.Graph) -> str | None:
    """Returns the type of the first operation that is neither known nor written by this package, if there is one."""
    return next((op.type for op in _operations(graph) if not _is_known(op) and not _is_ours(op)), None)


def _operations(graph: tf.Graph) -> Iterator[tf.Operation]:
    yield from graph.get_operations()
    for function in graph._functions.values():
        yield from function.graph.get_operations()


def _is_known(op: tf.Operation) -> bool:
    return op.type in _KNOWN or (op.type == "GatherV2" and op.inputs[1].op.type == "Const")


def _is_ours(op: tf.Operation) -> bool:
    files = [frame.filename for frame in op.traceback or ()]  # A loaded operation has none.
    return next((file for file in reversed(files) if not file.startswith(_INTERMEDIARIES)), "").startswith(_OURS)
