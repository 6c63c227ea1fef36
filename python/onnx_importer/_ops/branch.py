"""If."""

from __future__ import annotations

from functools import partial
from typing import Any

from onnx_importer._backends.targets import IREE_AND_LINALG
from onnx_importer._infer.sweep import outside_of
from onnx_importer._infer.trial import users_accept
from onnx_importer._ir.nodes import Graph
from onnx_importer._ir.types import TensorType
from onnx_importer._ops.loop.parts import VIEWS
from onnx_importer._rewrite import (
    Builder,
    DeclinedError,
    InvalidNodeError,
    NodeView,
    Tensor,
    op,
    product,
)
from onnx_importer._rewrite.forms import form, untyped
from onnx_importer._rewrite.rules import Results, canonicalization, decomposition, workaround

_MOST_ELEMENTS = 1 << 40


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


def _is_handed_through(result: Tensor, branch: Graph) -> bool:
    """Tell whether a branch gives the buffer of a value that was computed before it."""
    node = result.value.producer
    while node is not None and node.graph is branch and node.is_op(*VIEWS):
        node = None if (x := node.input(0)) is None else x.producer
    return node is not None and node.graph is not branch and not node.is_op("Constant")


def _misplaced_results(n: NodeView) -> list[int]:
    """IREE lays a branch's results out in one buffer, at aligned offsets.

    If it knows no bound for a size, it knows nothing of the offsets behind it, and takes the other
    branch's for them. It also frees an If's results, even one that was handed through.
    """
    branches = n.node.subgraphs.values()
    if any(len(branch.outputs) < len(n.outputs) for branch in branches):
        raise InvalidNodeError("a branch has too few results")
    return [
        index
        for index, y in enumerate(n.outputs)
        if y is not None
        and isinstance(y.type, TensorType)
        and (
            (len(n.results) > 1 and not y.is_static)
            or any(_is_handed_through(n.builder.tensors(g.outputs)[index], g) for g in branches)
        )
    ]


def _bounded_copy(x: Tensor) -> Tensor:
    if x.is_static:
        return x.gathered() if all(x.sizes) else x
    extents = x.extents()
    # The first Slice shows that the length is not negative. Only then does the second bound it.
    flat = x.reshape([product(extents)]).slice(0, 0, 2 * _MOST_ELEMENTS)
    return flat.slice(0, 0, _MOST_ELEMENTS).reshape(extents)


@workaround(
    op.If,
    when=lambda n: bool(_misplaced_results(n)),
    seen_in=IREE_AND_LINALG,
    wrong="a result is read at its offset in the other branch, or is freed twice",
)
def if_result_buffers(b: Builder, cond: Tensor, **branches: Graph) -> Results:
    copied = _misplaced_results(b.node)

    def again(branch: Graph) -> list[Tensor]:
        return [_bounded_copy(y) if i in copied else y for i, y in enumerate(b.inline(branch))]

    graphs = {name: b.subgraph([], partial(again, graph)) for name, graph in branches.items()}
    return b.ops(len(b.node.outputs), "If", cond, **graphs)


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
RULES = [
    if_as_usable_branch,
    if_as_its_branch,
    if_differing_branches,
    if_with_scalar_condition,
    if_result_buffers,
]
