"""Decides whether a rewrite that broke the contract is our bug, or shows a fault of the node."""

from __future__ import annotations

from collections.abc import Iterator

from onnx import TensorProto

from onnx_importer._builder import DeclinedError, FaultyRuleError, InvalidNodeError
from onnx_importer._graph import types
from onnx_importer._graph.nodes import Node, describe_node
from onnx_importer._proto.schemas import MICROSOFT, ML
from onnx_importer._reporting.errors import OnnxImportError, internal_error, one_line
from onnx_importer._tensors.dtypes import dtype_name

_WITHOUT_ARITHMETIC = (TensorProto.STRING, TensorProto.COMPLEX64, TensorProto.COMPLEX128)
_OF_MISFITS = (FaultyRuleError, ArithmeticError, LookupError, TypeError, ValueError)


def fault_of_node(node: Node, error: Exception) -> DeclinedError | InvalidNodeError | None:
    for value in node.inputs:
        dtype = None if value is None else types.innermost(value.type).dtype
        if dtype is not None and dtype in _WITHOUT_ARITHMETIC:
            return DeclinedError(f"{node.op_type} of {dtype_name(dtype)} is not supported")
    if isinstance(error, OverflowError) or "Maximum allowed size" in str(error):
        return InvalidNodeError("its sizes do not fit 64 bits")
    # No schema has checked these, so the first to see that their parts do not fit is the rewrite.
    if node.domain in (MICROSOFT, ML) and isinstance(error, _OF_MISFITS):
        reason = one_line(error)
        return InvalidNodeError(f"its operands and attributes do not fit together: {reason}")
    return next(map(InvalidNodeError, _unchecked_faults(node)), None)


def _unchecked_faults(node: Node) -> Iterator[str]:
    """Yield what is wrong with a standard node, of the things that onnx lets by."""
    shapes = [() if v is None else types.innermost(v.type).shape or () for v in node.inputs]
    if node.attr("keepdims", 0) not in (0, 1):
        yield "keepdims must be 0 or 1"
    for name in ("size", "p", "hidden_size", "group"):
        if isinstance(number := node.attr(name), int) and number < 1:
            yield f"{name} must be positive"
    if node.is_op("If", "Loop", "Scan") and len(node.subgraphs) != 1 + node.is_op("If"):
        yield "it lacks a subgraph"
    if node.is_op("RNN", "GRU", "LSTM"):
        if [len(shape) for shape in shapes[:3]] != [3, 3, 3]:
            yield "its input and weights must have three axes"
        elif node.attr("hidden_size", shapes[2][2]) != shapes[2][2]:
            yield "hidden_size does not fit its weights"
    if node.is_op("Conv", "ConvInteger", "ConvTranspose", "QLinearConv"):
        kernel = list(shapes[3 if node.is_op("QLinearConv") else 1][2:])
        if node.attr("kernel_shape", kernel) != kernel:
            yield "kernel_shape does not fit its weights"
    if node.is_op("QLinearConv"):
        singles = (shape for index in (1, 2, 6, 7) for shape in shapes[index : index + 1])
        if any(size != 1 for shape in singles for size in shape):
            yield "only its weights can have several scales and zero points"
    if node.is_op("QuantizeLinear", "DequantizeLinear"):
        rank = len(shapes[0]) if node.attr("block_size", 0) else 1
        if any(len(shape) > rank for shape in shapes[1:]):
            yield "its scale or zero point has too many axes"


def fault_of_rule(rule: str, node: Node, error: Exception) -> OnnxImportError:
    kind = "" if isinstance(error, FaultyRuleError) else f"{type(error).__name__}: "
    return internal_error(f"{rule} failed at {describe_node(node)}: {kind}{one_line(error)}")
