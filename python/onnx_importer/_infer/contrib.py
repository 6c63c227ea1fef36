"""The types of the contrib operators that onnx-shape-inference gets wrong."""

from __future__ import annotations

from collections.abc import Callable

from onnx import NodeProto, TensorProto

from onnx_importer._graph.types import Shape, TensorType, ValueType
from onnx_importer._proto.graphs import attribute_value

# It types the last two as if they had no transposes or changes of shape; they stay untyped.
MISTYPED = (
    "GroupQueryAttention",
    "QGemm",
    "QLinearAveragePool",
    "QLinearGlobalAveragePool",
    "QLinearReduceMean",
    "GemmFloat8",
    "QOrderedMatMul",
)

# Returns the result shape of the named standard operator, with the node's attributes.
AsStandard = Callable[[str, list[Shape]], Shape | None]


def contrib_types(
    node: NodeProto, operands: list[TensorType], as_standard: AsStandard
) -> list[ValueType]:
    if node.op_type == "GroupQueryAttention":
        return _group_query_attention(node, operands)
    return [_only_result(node, operands, as_standard)]


def _group_query_attention(node: NodeProto, operands: list[TensorType]) -> list[ValueType]:
    """Whether the cache grows depends on a value, so its new length is unknown."""
    query, has_past = operands[0], any(node.input[3:4])
    batch, length, hidden = query.shape if query.shape and len(query.shape) == 3 else [None] * 3
    heads, shared = (attribute_value(node, name, 1) or 1 for name in ("num_heads", "kv_num_heads"))
    packed = heads if any(node.input[1:2]) else heads + 2 * shared
    width = hidden // packed if isinstance(hidden, int) and packed else None
    output = TensorType(query.dtype, (batch, length, width and width * heads))
    cache = TensorType(query.dtype, (batch, shared, None if has_past else length, width))
    if has_past and operands[3].dtype != query.dtype:  # a quantized cache may be packed
        cache = TensorType(operands[3].dtype, (batch, shared, None, None))
    return [output, cache, cache]


def _only_result(
    node: NodeProto, operands: list[TensorType], as_standard: AsStandard
) -> TensorType:
    x = operands[0]
    if node.op_type == "QGemm" and len(operands) > 3:
        dtype = operands[8].dtype if any(node.input[8:9]) else TensorProto.FLOAT
        b = operands[3]
        if x.shape is None or b.shape is None:
            return TensorType(dtype, (None, None))
        return TensorType(dtype, as_standard("Gemm", [x.shape, b.shape]))
    if not node.op_type.startswith("QLinear"):
        return TensorType(0, None)
    if not x.shape:
        return TensorType(x.dtype, None)
    if node.op_type == "QLinearReduceMean":
        axes = {axis % len(x.shape) for axis in attribute_value(node, "axes", range(len(x.shape)))}
        keeps = attribute_value(node, "keepdims", 1)
        sizes = (1 if i in axes else s for i, s in enumerate(x.shape) if keeps or i not in axes)
        return TensorType(x.dtype, tuple(sizes))
    pool = node.op_type.removeprefix("QLinear")
    if not attribute_value(node, "channels_last", 0):
        return TensorType(x.dtype, as_standard(pool, [x.shape]))
    pooled = as_standard(pool, [(x.shape[0], x.shape[-1], *x.shape[1:-1])])
    return TensorType(x.dtype, pooled and (pooled[0], *pooled[2:], pooled[1]))
