"""Runs one node on small constants, with onnx's evaluator."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np
from onnx import GraphProto, ValueInfoProto, helper

from onnx_importer._ir import types
from onnx_importer._ir.nodes import Node, Value
from onnx_importer._ir.operands import REDUCTIONS
from onnx_importer._ir.tensors.arrays import Array, numpy_dtype
from onnx_importer._ir.to_proto import node_to_proto, placeholders
from onnx_importer._support.thresholds import MAX_FOLDED_ELEMENTS

# The sizes of their operands and results bound their work. That of a pool, say, is in attributes.
_BOUNDED = """Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh BitCast BitShift BitwiseAnd
    BitwiseNot BitwiseOr BitwiseXor BlackmanWindow Cast CastLike Ceil Celu Clip Compress Concat
    ConstantOfShape Cos Cosh CumProd CumSum DequantizeLinear Div Elu Equal Erf Exp Expand EyeLike
    Flatten Floor Gather GatherElements GatherND Gemm Greater GreaterOrEqual HammingWindow
    HannWindow HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Less LessOrEqual Log LogSoftmax
    MatMul Max Mean Min Mod Mul Neg NonZero Not OneHot Or Pad Pow PRelu QuantizeLinear Range
    Reciprocal Relu Reshape ReverseSequence Round ScatterElements ScatterND Selu Sigmoid Sign Sin
    Sinh Slice Softmax Softplus Softsign Split Sqrt Squeeze Sub Sum Tan Tanh Tile TopK Transpose
    Trilu Unsqueeze Where Xor"""
_EVALUATED = frozenset([*_BOUNDED.split(), *REDUCTIONS])


def is_cheap(node: Node, result: Value, arrays: Mapping[Value, Array]) -> bool:
    if node.op_type == "Pad":  # which may add much, and cut it off again
        amounts = arrays[node.inputs[1]] if node.inputs[1:] and node.inputs[1] is not None else None
        if np.any(np.less(node.attr("pads", ()) if amounts is None else amounts, 0)):
            return False
    # An empty result may still be built along its other axes.
    sizes = (max(size, 1) for size in types.static_shape(result.type) or ())
    return node.op_type in _EVALUATED and math.prod(sizes) <= MAX_FOLDED_ELEMENTS


def evaluate(node: Node, result: Value, operands: list[Array], opsets: Mapping[str, int]) -> Array:
    """Return one result. The evaluator raises errors of any kind."""
    # Over a second to import, and plain shape arithmetic never gets here.
    from onnx.reference import ReferenceEvaluator

    dtype = types.innermost(result.type).dtype
    inputs, outputs = placeholders("x", node.inputs), placeholders("y", node.outputs)
    proto = node_to_proto(node, inputs, outputs)
    if node.op_type == "CastLike":
        proto.op_type = "Cast"
        proto.attribute.append(helper.make_attribute("to", dtype))
        del proto.input[1:]
    feeds = dict(zip(filter(None, proto.input), operands, strict=True))
    graph = GraphProto(
        node=[proto],
        input=[ValueInfoProto(name=name) for name in feeds],
        output=[ValueInfoProto(name=outputs[node.outputs.index(result)])],
    )
    with np.errstate(all="ignore"):
        (array,) = ReferenceEvaluator(graph, opsets=dict(opsets)).run(None, feeds)
        return np.asarray(array).astype(numpy_dtype(dtype))
