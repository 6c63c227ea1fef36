"""Operators that may add up more floats than one running total can take."""

from __future__ import annotations

import math
from collections.abc import Sequence

from onnx import TensorProto as T

from onnx_importer._builder import Operation, Tensor
from onnx_importer._graph import sizes
from onnx_importer._graph.types import Shape
from onnx_importer._infer.vectors import product
from onnx_importer._ops import functions, linear_algebra, long_sums, normalization, pool
from onnx_importer._ops.microsoft import normalization as fused
from onnx_importer._ops.reduction import reduced_axes
from onnx_importer._proto.schemas import MICROSOFT
from onnx_importer._targets.limit import Effect, Limit, operators

# The deepest matrix products of language models stay below this, and their terms differ in sign.
_MOST_PRODUCTS = 1 << 16
_PASSING_ON = ("Cast", "Dropout", "Gather", "Identity", "Mul", "Reshape", "Where")
_REDUCTIONS = "ReduceL1 ReduceL2 ReduceLogSum ReduceMean ReduceSum ReduceSumSquare"


def _summed_axes(n: Operation) -> Sequence[int]:
    rank = n.x.rank
    match n.op_type:
        case "GlobalAveragePool" | "GlobalLpPool" | "InstanceNormalization":
            return range(2, rank)
        case "GroupNormalization":
            return range(1, rank)
        case "MeanVarianceNormalization":
            return [n.x.axis(axis) for axis in n.attr("axes", (0, 2, 3))]
        case "LogSoftmax" | "Softmax":
            return [n.x.axis(n.attr("axis", -1))]
        case "NegativeLogLikelihoodLoss" | "SoftmaxCrossEntropyLoss":
            return [0] if n.attr("reduction", "mean") != "none" else []
    if n.op_type.startswith("Reduce"):
        return reduced_axes(n) if not n.has(1) or n.operand(1).is_known else []
    return range(n.x.axis(n.attr("axis", -1)), rank)


def _may_exceed(shape: Shape, axes: Sequence[int], most: int) -> bool:
    count = shape[axes[0]] if len(axes) == 1 else product(tuple(shape[axis] for axis in axes))
    if count is None or isinstance(count, int):
        return count is None or count > most
    # A size that a tensor has twice is bounded by the memory that the tensor takes.
    others = (size for axis, size in enumerate(shape) if axis not in axes and size is not None)
    return count.high > most and sizes.by_name(count) not in map(sizes.by_name, others)


def _weighs_values(x: Tensor, steps: int = 4) -> bool:
    """Tell whether a Softmax is that of an attention, whose length is a model's context."""
    return steps > 0 and any(
        user.op_type == "MatMul"
        or (user.op_type in _PASSING_ON and _weighs_values(user.y, steps - 1))
        for user in filter(None, x.users)
    )


def _is_softmax(x: Tensor, steps: int = 4) -> bool:
    node = x.made_by("Softmax", *_PASSING_ON) if steps else None
    return node is not None and (
        node.op_type == "Softmax" or any(_is_softmax(item, steps - 1) for item in node.operands)
    )


def _is_long(n: Operation) -> bool:
    if n.x.dtype != T.FLOAT or n.y.value.is_vouched:
        return False
    if n.op_type == "AveragePool":
        return math.prod(n.attr("kernel_shape", ())) > long_sums.MOST_TERMS
    most = long_sums.MOST_TERMS * (
        n.attr("num_groups", 1) if n.op_type == "GroupNormalization" else 1
    )
    is_long = _may_exceed(n.x.shape, _summed_axes(n), most)
    return is_long and not (n.op_type == "Softmax" and n.x.rank > 2 and _weighs_values(n.y))


def _is_deep(n: Operation) -> bool:
    left, right = n.x, n.operand(1)
    if left.dtype != T.FLOAT or n.y.value.is_vouched:
        return False
    own = 0 if n.attr("transA", 0) else left.rank - 1
    other = right.rank - 1 if n.attr("transB", 0) else max(right.rank - 2, 0)
    return (
        _may_exceed(left.shape, [left.axis(own)], _MOST_PRODUCTS)
        and _may_exceed(right.shape, [right.axis(other)], _MOST_PRODUCTS)
        and not _is_softmax(left)
    )


LIMITS = (
    Limit(
        id="long-sum",
        on=operators(
            f"""AveragePool GlobalAveragePool GlobalLpPool GroupNormalization InstanceNormalization
            LayerNormalization LogSoftmax MeanVarianceNormalization NegativeLogLikelihoodLoss
            RMSNormalization Softmax SoftmaxCrossEntropyLoss {_REDUCTIONS}"""
        )
        | operators("SimplifiedLayerNormalization SkipSimplifiedLayerNormalization", MICROSOFT),
        effect=Effect.WRONG_NUMBERS,
        why="a long sum of floats drifts, by 1% over a million terms",
        when=_is_long,
        fixes=[
            *(long_sums.reduce_in_blocks, long_sums.softmax_by_reductions),
            *(pool.average_pool, pool.as_reduction),
            *(normalization.group_norm, normalization.instance_norm, normalization.layer_norm),
            *(fused.rms_norm, fused.skip_rms_norm),
            functions.function_body,
        ],
    ),
    Limit(
        id="deep-product",
        on=operators("Gemm MatMul"),
        effect=Effect.WRONG_NUMBERS,
        why="a long sum of products drifts, by 1% over a million terms",
        when=_is_deep,
        fixes=[long_sums.matmul_in_blocks, linear_algebra.bias_apart, long_sums.gemm_as_matmul],
    ),
)
