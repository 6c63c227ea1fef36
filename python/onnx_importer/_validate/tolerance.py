"""How much rounding a value has been through, and so how far off it may be."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from onnx_importer._graph import types
from onnx_importer._graph.nodes import Graph, Node, Value
from onnx_importer._settings.checks import Checks
from onnx_importer._tensors.arrays import Array

# The relative tolerance, and the absolute one as a share of the largest expected value.
_SHARES: dict[int, tuple[float, float]] = {
    TensorProto.FLOAT: (1e-3, 1e-4),
    TensorProto.FLOAT16: (1e-2, 1e-2),
    TensorProto.BFLOAT16: (6e-2, 6e-2),
}
_LARGEST_SCALE = 100.0  # beyond that, a value is a mask's stand-in for infinity, and no measure


class Tolerance(NamedTuple):
    rtol: float
    atol: float


def tolerance(expected: Array, narrowest: int, checks: Checks) -> Tolerance:
    rtol, share = _SHARES[narrowest]
    sizes = np.abs(expected.astype(complex if expected.dtype.kind == "c" else float))
    least = 1e-4 / share
    scale = np.clip(sizes[np.isfinite(sizes)].max(initial=0), least, _LARGEST_SCALE)
    return Tolerance(
        rtol if checks.rtol is None else checks.rtol,
        share * float(scale) if checks.atol is None else checks.atol,
    )


def narrowest_floats(graph: Graph) -> dict[str, int]:
    """Return, for each of the graph's values, the narrowest float in which it was computed."""
    found = dict.fromkeys((value.name for value in graph.values()), int(TensorProto.FLOAT))
    for dtype in (TensorProto.FLOAT16, TensorProto.BFLOAT16):
        found |= {value.name: dtype for value in _downstream(graph, _computes_in(dtype))}
    return found


def _computes_in(dtype: int) -> Callable[[Node], bool]:
    def test(node: Node) -> bool:
        computed = (value for value in node.results if value.tensor is None)
        return any(types.innermost(value.type).dtype == dtype for value in computed)

    return test


def _downstream(graph: Graph, is_source: Callable[[Node], bool]) -> set[Value]:
    found: set[Value] = set()
    for node in graph.nodes:
        parts = [node, *(inner for body in node.subgraphs.values() for inner in body.walk())]
        if any(is_source(part) or not found.isdisjoint(part.inputs) for part in parts):
            found.update(node.results)
    return found
