"""A form: an operator with the attributes, ranks and results in which it is measured."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from onnx import TensorProto as T

from onnx_importer._ir.nodes import Operator
from onnx_importer._ir.types import innermost
from onnx_importer._rewrite.binding import schema_defaults
from onnx_importer._rewrite.operators import OperatorName, as_operator
from onnx_importer._rewrite.refusals import UnknownError
from onnx_importer._rewrite.tensor import Tensor
from onnx_importer._rewrite.view import Condition, NodeView, always
from onnx_importer._support.errors import printable, shorten

PLAIN = "plain"
Parts: TypeAlias = dict[str, Condition]
_INDICES_AND_FLAGS = (T.INT64, T.INT32, T.BOOL)


class _AnyValue:
    def __contains__(self, _: object) -> bool:
        return True


ANY: Container[Any] = _AnyValue()


def by_data(n: NodeView) -> list[Tensor]:
    first, *others = (*n.operands, *n.results)
    return [first, *(x for x in others if innermost(x.type).dtype not in (0, *_INDICES_AND_FLAGS))]


def by_result(n: NodeView) -> list[Tensor]:
    return [n.y]


def untyped(_: NodeView) -> list[Tensor]:
    return []


@dataclass(frozen=True, eq=False)
class Form:
    operators: frozenset[Operator]
    name: str
    attributes: Mapping[str, Container[Any]]
    ranks: Container[int]
    results: int | None
    where: Condition
    apart: Mapping[str, Condition]
    typed_by: Callable[[NodeView], Sequence[Tensor]]
    promote: bool | Condition

    def other_attributes(self, n: NodeView) -> Iterator[str]:
        """Yield each attribute whose value the form does not allow."""
        defaults, given = schema_defaults(n), n.node.attributes.values
        for name in dict.fromkeys([*given, *self.attributes]):
            value = n.attr(name, defaults.get(name))
            if value not in self.attributes.get(name, [defaults.get(name)]):
                shown = value if isinstance(value, int | float | str | list) else "..."
                yield shorten(printable(f"{name} = {shown}"), 80)

    def other_operands(self, n: NodeView) -> str:
        """Return what keeps the node out of the form, other than an attribute, if anything."""
        if self.results is not None and len(n.node.outputs) > self.results:
            return f"{len(n.node.outputs)} results"
        if self.ranks is not ANY and n.x.rank not in self.ranks:
            return f"rank {n.x.rank}"
        return "" if self.where(n) else "such operands"

    def parts(self, n: NodeView) -> dict[str, UnknownError | None]:
        """Return the names of the parts that hold the node, or may, with the doubt."""
        found: dict[str, UnknownError | None] = {}
        for name, holds in self.apart.items():
            try:
                if holds(n):
                    found[name] = None
            except UnknownError as unknown:
                found[name] = unknown
        return found


def form(
    *names: OperatorName,
    name: str = PLAIN,
    ranks: Container[int] = ANY,
    results: int | None = None,
    where: Condition = always,
    apart: Mapping[str, Condition] | None = None,
    typed_by: Callable[[NodeView], Sequence[Tensor]] = by_data,
    promote: bool | Condition = False,
    **attributes: Container[Any],
) -> Form:
    """Declare a form. Which of its element types are legal is measured, and never written here.

    An attribute that is not named must have its default, and None stands for an absent one. `ranks`
    are the first operand's, and `results` is the most that it has. The nodes of each part in
    `apart` are measured apart from the rest. `typed_by` gives the tensors whose element types make
    a cell. `promote` allows an illegal type to be computed in a wider one.
    """
    operators = frozenset(map(as_operator, names))
    return Form(operators, name, attributes, ranks, results, where, apart or {}, typed_by, promote)
