"""What limits and decompositions see of the graph, and their only means to add to it."""

from onnx_importer._builder.builder import Builder
from onnx_importer._builder.operation import Operation
from onnx_importer._builder.refusals import (
    DeclinedError,
    FaultyRuleError,
    InvalidNodeError,
    NeedsOpsetError,
    UnknownError,
)
from onnx_importer._builder.tensor import END, Extent, Tensor, is_number, product

__all__ = [
    "END",
    "Builder",
    "DeclinedError",
    "Extent",
    "FaultyRuleError",
    "InvalidNodeError",
    "NeedsOpsetError",
    "Operation",
    "Tensor",
    "UnknownError",
    "is_number",
    "product",
]
