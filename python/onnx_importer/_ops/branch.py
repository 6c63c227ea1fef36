"""If."""

from __future__ import annotations

from typing import Any

from onnx_importer._builder import Builder, DeclinedError, Tensor
from onnx_importer._graph.nodes import Graph
from onnx_importer._infer.sweep import outside_of
from onnx_importer._infer.trial import users_accept
from onnx_importer._ops.decomposition import Results, decomposition


@decomposition("If", since=1)
def take_branch(b: Builder, cond: Tensor, *, then_branch: Graph, else_branch: Graph) -> Results:
    return b.inline(then_branch if all(cond.ints()) else else_branch)


@decomposition("If")
def scalar_condition(b: Builder, cond: Tensor, **branches: Any) -> Results:
    return b.again(cond.scalar())


@decomposition("If")
def only_usable_branch(
    b: Builder, cond: Tensor, *, then_branch: Graph, else_branch: Graph
) -> Results:
    """Where the users of its results rule one branch out, take the other, and check the choice."""
    usable = [
        branch
        for branch in (then_branch, else_branch)
        if users_accept(b.sweep, b.node.node, [outside_of(branch, v.type) for v in branch.outputs])
    ]
    if len(usable) != 1:
        raise DeclinedError("the use of its results does not tell which is meant")
    is_right = cond.scalar() if usable[0] is then_branch else ~cond.scalar()
    b.assert_true(is_right, "it takes the branch whose results have a rank that their users refuse")
    return b.inline(usable[0])
