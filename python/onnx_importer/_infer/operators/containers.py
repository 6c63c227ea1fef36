"""Operators whose result need not be a ranked tensor, and which onnx then leaves untyped."""

from __future__ import annotations

from onnx import TensorProto

from onnx_importer._infer.operators.operands import Operands, Transfer
from onnx_importer._ir.types import TensorType, ValueType, Wrapper


def _empty_sequence(x: Operands) -> list[ValueType]:
    return [Wrapper("sequence", TensorType(x.attr("dtype", TensorProto.FLOAT), None), empty=True)]


def _insert(x: Operands) -> list[ValueType]:
    sequence = x.type(0)
    is_first = isinstance(sequence, Wrapper) and sequence.empty
    return [Wrapper("sequence", x.type(1))] if is_first else []


def _split(x: Operands) -> list[ValueType]:
    """onnx heeds `keepdims` only without a size, and ONNX Runtime with a scalar one too."""
    if not x.has(1) or x.shape(1) or x.attr("keepdims", 1):
        return []
    shape = list(x.shape(0))
    del shape[x.attr("axis", 0)]
    return [Wrapper("sequence", TensorType(x.dtype(0), tuple(shape)))]


def _cast(x: Operands) -> list[ValueType]:
    dtype = x.attr("to")
    return [TensorType(dtype, None)] if isinstance(dtype, int) else []  # a name, before opset 6


TABLE: dict[str, Transfer] = {
    "Cast": _cast,
    "Identity": lambda x: [x.type(0)],
    "SequenceEmpty": _empty_sequence,
    "SequenceInsert": _insert,
    "SplitToSequence": _split,
}
