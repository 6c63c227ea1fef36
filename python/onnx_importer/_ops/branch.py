"""If."""

from __future__ import annotations

from typing import Any

from onnx_importer._infer.sweep import outside_of
from onnx_importer._infer.trial import users_accept
from onnx_importer._ir.nodes import Graph
from onnx_importer._rewrite import Builder, DeclinedError, NodeView, Tensor, op
from onnx_importer._rewrite.forms import form, untyped
from onnx_importer._rewrite.rules import Results, canonicalization, decomposition


@decomposition(op.If, since=1)
def if_as_its_branch(
    b: Builder, cond: Tensor, *, then_branch: Graph, else_branch: Graph
) -> Results:
    return b.inline(then_branch if all(cond.ints()) else else_branch)


def _is_decided_and_vague(n: NodeView) -> bool:
    return not all(result.is_static for result in n.results) and n.x.is_known


def _branches_differ_in_rank(n: NodeView) -> bool:
    first, second = (n.builder.tensors(graph.outputs) for graph in n.node.subgraphs.values())
    return any(a.rank != b.rank for a, b in zip(first, second, strict=False))


@canonicalization(
    op.If, when=_is_decided_and_vague, fails="both branches must give one shape", since=1
)
def if_differing_branches(b: Builder, cond: Tensor, **branches: Any) -> Results:
    return if_as_its_branch.apply(b)


@decomposition(op.If, when=lambda n: not n.x.is_single)
def if_with_scalar_condition(b: Builder, cond: Tensor, **branches: Any) -> Results:
    return b.same_op(cond.scalar())


@decomposition(op.If, when=_branches_differ_in_rank)
def if_as_usable_branch(
    b: Builder, cond: Tensor, *, then_branch: Graph, else_branch: Graph
) -> Results:
    """Where the users of its results rule one branch out, take the other, and check the choice.

    If they take both, one that only passes values on has the ranks that the model was made for.
    """
    usable = [
        branch
        for branch in (then_branch, else_branch)
        if users_accept(b.sweep, b.node.node, [outside_of(branch, v.type) for v in branch.outputs])
    ]
    if len(usable) > 1:
        usable = [graph for graph in usable if all(node.is_op("Identity") for node in graph.nodes)]
    if len(usable) != 1:
        raise DeclinedError("the use of its results does not tell which is meant")
    is_right = cond.scalar() if usable[0] is then_branch else ~cond.scalar()
    b.assert_true(is_right, "it takes a branch of other ranks than the module was made for")
    return b.inline(usable[0])


FORMS = [
    form(
        op.If,
        typed_by=untyped,
        apart={
            "if-differing-ranks": _branches_differ_in_rank,
            "if-condition-rank": lambda n: not n.x.is_single,
        },
    )
]
RULES = [if_as_usable_branch, if_as_its_branch, if_differing_branches, if_with_scalar_condition]
