"""Which values of a model lie behind a rounding, and so how far off they may be."""

from __future__ import annotations

from collections.abc import Iterable

from onnx import GraphProto, NodeProto, TensorProto

from onnx_importer._check.validate.comparison import Tolerance
from onnx_importer._ir import types
from onnx_importer._ir.model import Model
from onnx_importer._ir.proto.graphs import subgraphs, walk_nodes
from onnx_importer._support.checks import Checks

_QUANTIZERS = ("Quantize", "QLinear", "QGemm", "QEmbed", "DynamicQuantize")


class Roundings:
    def __init__(self, model: Model, checks: Checks) -> None:
        self._checks, graph = checks, model.file.graph
        computed = [v for node in model.graph.walk() for v in node.results if v.tensor is None]
        self._behind = {
            dtype: downstream(
                graph, (v.name for v in computed if types.innermost(v.type).dtype == dtype)
            )
            for dtype in (TensorProto.BFLOAT16, TensorProto.FLOAT16)  # the narrowest first
        }
        quantizers = filter(is_quantizer, walk_nodes(graph.node))
        self._quantized = downstream(graph, (name for node in quantizers for name in node.output))

    def tolerance(self, name: str) -> Tolerance:
        narrow = (dtype for dtype, names in self._behind.items() if name in names)
        return Tolerance(next(narrow, TensorProto.FLOAT), self._checks.rtol, self._checks.atol)

    def cause(self, name: str) -> str:
        """Return what could move a value past its tolerance without any fault, or nothing."""
        if self._checks.rtol is not None or self._checks.atol is not None:
            return ""
        if name in self._quantized:
            return "roundings in quantizers flipped"
        return "float16 was rounded elsewhere" * (name in self._behind[TensorProto.FLOAT16])


def is_quantizer(node: NodeProto) -> bool:
    return node.op_type.startswith(_QUANTIZERS)


def downstream(graph: GraphProto, sources: Iterable[str]) -> set[str]:
    """Return the sources, and each value of the sorted graph whose numbers follow from theirs."""
    found = set(sources) - {""}
    for node in walk_nodes(graph.node):
        inner = [value.name for body in subgraphs(node) for value in body.output]
        if not found.isdisjoint([*numbers_read(node), *inner]):
            found.update(filter(None, node.output))
    return found


def numbers_read(node: NodeProto) -> list[str]:
    """Return the operands of which more matters than the type and the shape."""
    return node.input[: {"Shape": 0, "Size": 0, "CastLike": 1}.get(node.op_type)]
