"""Whether a node is legal: it has a form, and the target's tables say that its cells pass."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from onnx_importer._backends.support import Cell, Outcome, Sizes, find_lowering
from onnx_importer._backends.targets import Target
from onnx_importer._ir import types
from onnx_importer._ir.attributes import Attributes
from onnx_importer._ir.nodes import Operator
from onnx_importer._ir.operands import value_operands
from onnx_importer._rewrite.forms import PLAIN, Form
from onnx_importer._rewrite.refusals import UnknownError
from onnx_importer._rewrite.view import NodeView


class Verdict(NamedTuple):
    outcome: Outcome
    cell: Cell | None = None  # the worst of the node's
    form: Form | None = None
    doubt: UnknownError | None = None  # why it is not known whether that cell is the node's
    difference: str = ""  # from the nearest form, if it has none


LEGAL = Verdict(Outcome.PASSES)


class Legality:
    def __init__(self, target: Target, forms: Iterable[Form], trusted: Iterable[Form] = ()) -> None:
        self.target = target
        self._trusted = set(trusted := list(trusted))
        self._forms: dict[Operator, list[Form]] = {}
        for item in (*trusted, *forms):
            for operator in item.operators:
                self._forms.setdefault(operator, []).append(item)
        self._fitting: dict[tuple[Operator, Attributes, int], list[Form]] = {}
        self._outcomes: dict[Cell, Outcome] = {}

    def has_form(self, operator: Operator) -> bool:
        return operator in self._forms

    def outcome(self, cell: Cell) -> Outcome:
        if (found := self._outcomes.get(cell)) is None:
            found = self._outcomes[cell] = self.target.worst(cell)[0]
        return found

    def judge(self, n: NodeView) -> Verdict:
        if not self.has_form(operator := n.node.operator):
            is_lowered = find_lowering(*operator) is not None
            return Verdict(Outcome.UNVERIFIED if is_lowered else Outcome.FAILS)
        try:
            forms = self.forms_of(n)
            if not forms:
                return self._by_nearest_form(n)
            worst = LEGAL
            for cell, doubt in () if forms[0] in self._trusted else self.cells(n, forms[0]):
                if (outcome := self.outcome(cell)) > worst.outcome:
                    worst = Verdict(outcome, cell, forms[0], doubt)
            if worst.cell is not None and Outcome.INEXACT < worst.outcome < Outcome.WRONG:
                # A part that may not compile is no reason to hope that a wrong form comes right.
                whole = worst.cell._replace(form=forms[0].name)
                if self.outcome(whole) is Outcome.WRONG:
                    return Verdict(Outcome.WRONG, whole, forms[0])
        except UnknownError as unknown:  # what we do not know is not legal
            return Verdict(Outcome.UNVERIFIED, doubt=unknown)
        return worst

    def forms_of(self, n: NodeView) -> list[Form]:
        key = n.node.operator, n.node.attributes, n.opset
        if (fitting := self._fitting.get(key)) is None:
            forms = self._forms.get(n.node.operator, ())
            fitting = self._fitting[key] = [f for f in forms if not any(f.other_attributes(n))]
        return [item for item in fitting if not item.other_operands(n)]

    def cells(self, n: NodeView, form: Form) -> list[tuple[Cell, UnknownError | None]]:
        """Return the cells that must all pass."""
        node = n.node
        dtypes = tuple(dict.fromkeys([x.dtype for x in form.typed_by(n)]))
        numbers = value_operands(node)
        sizes: Sizes = "static"
        is_empty = False
        for value in (*node.inputs, *node.outputs):
            if value is not None:
                sizes = "dynamic" if types.static_shape(value.type) is None else sizes
                is_empty |= 0 in (types.innermost(value.type).shape or ()) and value not in numbers
        if numbers and not all(x.is_known for x in n.builder.tensors(numbers)):
            sizes = "run-time"
        parts = form.parts(n) or {form.name: None}
        cells = [(Cell(node.operator, name, dtypes, sizes), doubt) for name, doubt in parts.items()]
        return [*cells, (Cell(node.operator, PLAIN, (), "empty"), None)] if is_empty else cells

    def _by_nearest_form(self, n: NodeView) -> Verdict:
        """A further attribute is no reason to hope that a wrong form comes right."""
        forms = self._forms[n.node.operator]
        nearest = min(forms, key=lambda item: len(list(item.other_attributes(n))))
        if self.outcome(cell := Cell(n.node.operator, nearest.name, (), "static")) is Outcome.WRONG:
            return Verdict(Outcome.WRONG, cell, nearest)
        difference = ", ".join(nearest.other_attributes(n)) or nearest.other_operands(n)
        return Verdict(Outcome.UNVERIFIED, difference=difference)
