"""If."""

from __future__ import annotations

from typing import Any

from onnx_importer._builder import Builder, Tensor
from onnx_importer._graph.nodes import Graph
from onnx_importer._ops.decomposition import Results, decomposition


@decomposition("If", since=1)
def take_branch(b: Builder, cond: Tensor, *, then_branch: Graph, else_branch: Graph) -> Results:
    return b.inline(then_branch if all(cond.ints()) else else_branch)


@decomposition("If")
def scalar_condition(b: Builder, cond: Tensor, **branches: Any) -> Results:
    return b.again(cond.scalar())
