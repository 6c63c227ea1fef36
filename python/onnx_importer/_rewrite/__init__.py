"""Legalize: the builder, the forms, the kinds of rule and their driver."""

from onnx_importer._rewrite.builder import Builder
from onnx_importer._rewrite.operators import ml, ms, op
from onnx_importer._rewrite.refusals import (
    DeclinedError,
    InvalidNodeError,
    NeedsOpsetError,
    UnknownError,
)
from onnx_importer._rewrite.tensor import END, Extent, Tensor, is_number, product
from onnx_importer._rewrite.view import NodeView

__all__ = [
    "END", "Builder", "DeclinedError", "Extent", "InvalidNodeError", "NeedsOpsetError", "NodeView",
    "Tensor", "UnknownError", "is_number", "ml", "ms", "op", "product",
]  # fmt: skip
