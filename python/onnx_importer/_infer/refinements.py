"""What follows about a node's result from operands that are only partly known.

onnx's schemas give up on these unless they have every value.
"""

from __future__ import annotations

import math
import zlib

import numpy as np
from onnx import NodeProto, TensorProto

from onnx_importer._graph import types
from onnx_importer._graph.operands import REDUCTIONS
from onnx_importer._graph.types import UNKNOWN, TensorType
from onnx_importer._infer import sizes
from onnx_importer._infer.values import Values
from onnx_importer._proto.graphs import attribute_value
from onnx_importer._proto.model_file import Model

_MAX_RANK = 64


def refinement(node: NodeProto, model: Model, values: Values) -> TensorType:
    """Return what is known of the first result of a standard operator."""
    if node.domain or not node.input:
        return UNKNOWN
    data, has_second = types.innermost(model.type_of(node.input[0])), any(node.input[1:2])
    if node.op_type == "ConstantOfShape":
        return _shaped_by(node, data, node.input[0], model, values)
    if node.op_type in ("Reshape", "Expand") and has_second:
        return _shaped_by(node, data, node.input[1], model, values)
    if not data.shape:
        return UNKNOWN
    if node.op_type == "NonZero":
        # A symbol, so that no declared size can fix what depends on the data.
        count = f"found{zlib.crc32(node.output[0].encode())}"
        return TensorType(TensorProto.INT64, (len(data.shape), count))
    if node.op_type == "Slice" and has_second:
        return TensorType(data.dtype, _sliced(node, data.shape, model, values))
    if node.op_type in (*REDUCTIONS, "Squeeze", "Unsqueeze") and has_second:
        return TensorType(data.dtype, _ranked_by_axes(node, len(data.shape), model))
    return UNKNOWN


def _length(model: Model, name: str) -> int | None:
    shape = types.static_shape(model.type_of(name))
    return math.prod(shape) if shape is not None and math.prod(shape) <= _MAX_RANK else None


def _shaped_by(
    node: NodeProto, data: TensorType, operand: str, model: Model, values: Values
) -> TensorType:
    vector = values.partial(operand)
    if vector is None:
        length = _length(model, operand)
        if length is None:
            return UNKNOWN
        vector = np.full(length, None)
    return sizes.result_type(node, data, vector.reshape(-1))


def _sliced(
    node: NodeProto, shape: types.Shape, model: Model, values: Values
) -> types.Shape | None:
    """Whatever a Slice's bounds, the other axes keep their sizes."""
    if any(node.input[3:4]):
        known = values.exact(node.input[3])
        axes = None if known is None else known.ravel().tolist()
    else:
        length = _length(model, node.input[1])
        axes = None if length is None else list(range(length))
    if axes is None:
        return None
    sliced = {axis % len(shape) for axis in axes}
    return tuple(None if axis in sliced else size for axis, size in enumerate(shape))


def _ranked_by_axes(node: NodeProto, rank: int, model: Model) -> types.Shape | None:
    """The number of axes fixes the rank, even if they are known only at run time."""
    count = _length(model, node.input[1])
    if not count:
        return None
    if node.op_type == "Unsqueeze":
        return (None,) * (rank + count)
    keeps_rank = node.op_type != "Squeeze" and attribute_value(node, "keepdims", 1)
    return (None,) * (rank if keeps_rank else rank - count)
