"""What a rule is: a form of node that a back end mishandles, and perhaps a way around it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from onnx_importer._legalize.site import Site
from onnx_importer._legalize.value import Value
from onnx_importer._proto.model_file import Operator

NO_LOWERING = "have no lowering for it"

Condition = Callable[[Site], object]
# Returns the value for each of the node's results, or None for one that nothing needs.
Rewrite = Callable[[Site], Value | Sequence[Value | None]]


@dataclass(frozen=True)
class Rule:
    covers: Callable[[Operator, int], bool]  # asked once for each operator and its opset
    problem: str  # completes "the back ends ..."
    applies: Condition
    rewrite: Rewrite | None
    is_silent: bool = False  # the node compiles, to wrong numbers


def always(_: Site) -> bool:
    return True


def rejects(
    names: str, problem: str, when: Condition = always, *, domain: str = "", silent: bool = False
) -> Callable[[Rewrite | None], Rule]:
    """Make a rule of a rewrite, for the space-separated operators."""
    operators = {(domain, name) for name in names.split()}
    return lambda rewrite: Rule(lambda op, _: op in operators, problem, when, rewrite, silent)


def miscomputes(
    names: str, problem: str, when: Condition = always, *, domain: str = ""
) -> Callable[[Rewrite | None], Rule]:
    """Like `rejects`, for a form that compiles and gives wrong numbers."""
    return rejects(names, problem, when, domain=domain, silent=True)
