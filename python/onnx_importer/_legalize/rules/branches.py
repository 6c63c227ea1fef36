"""If nodes whose branches do not agree in rank or size."""

from __future__ import annotations

from onnx_importer._legalize.rule import rejects
from onnx_importer._legalize.site import Site
from onnx_importer._legalize.value import Value, required


def _is_decided_and_vague(n: Site) -> bool:
    return not all(result.is_static for result in n.outputs if result) and n.x.known is not None


@rejects("If", "need one shape from both branches of an If", _is_decided_and_vague)
def _take_branch(n: Site) -> list[Value]:
    taken = n.attr("then_branch" if required(n.x.known).all() else "else_branch")
    # Copies, so that the branch's own values keep their names.
    return [result.apply("Identity") for result in n.inline(taken)]


@rejects("If", "need a scalar as an If's condition", lambda n: n.x.shape not in ((), (1,)))
def _scalar_condition(n: Site) -> list[Value]:
    return n.again([n.x.reshape([])])
