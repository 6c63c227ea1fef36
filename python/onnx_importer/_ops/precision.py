"""Any node again, in a wider type."""

from __future__ import annotations

from typing import Any

from onnx import TensorProto as T

from onnx_importer._builder import Builder, Tensor
from onnx_importer._ops.decomposition import decomposition


@decomposition()
def in_float(b: Builder, *operands: Tensor, **attributes: Any) -> Tensor:
    """For an operator whose operands and one result all have the same type."""
    (wide,) = b.again(*(operand.cast(T.FLOAT) for operand in operands))
    narrow: Tensor = wide.cast(operands[0].dtype)
    return narrow
