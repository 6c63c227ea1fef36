"""A limit: a form of node that a back end mishandles, and the ways round it."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from onnx_importer._builder import Operation
from onnx_importer._graph.nodes import Operator
from onnx_importer._lowerings.table import find_lowering
from onnx_importer._ops.decomposition import Decomposition, Edit
from onnx_importer._opsets.upgrades import STEPS


class Effect(enum.Enum):
    """What happens to a node that meets the limit, as a warning says it if it is sure or not."""

    NO_LOWERING = "will not compile", "may not compile"
    IREE_ONLY = "will compile only in IREE", "may compile only in IREE"
    FAILS = "may not compile", "may not compile"  # or stops at run time
    WRONG_NUMBERS = "the result would be wrong", "the result may be wrong"
    UNCHECKED = "the result may be wrong", "the result may be wrong"  # its fix is an assertion
    SLOW = "will run slowly", "may run slowly"
    NONE = "", ""  # the user has asked for the rewrite

    @property
    def warning(self) -> str:
        return self.value[0]

    @property
    def doubtful_warning(self) -> str:
        return self.value[1]


def always(_: Operation) -> bool:
    return True


@dataclass(frozen=True, eq=False, kw_only=True)
class Limit:
    id: str  # stable: it is the code of its diagnostics, and names its witness
    # Its operators, or a test of an operator and the model's opsets.
    on: frozenset[Operator] | Callable[[Operator, Mapping[str, int]], bool]
    effect: Effect
    why: str  # a clause for the user. "{}" stands for the nodes, which otherwise follow it.
    when: Callable[[Operation], bool] = always  # may raise UnknownError
    fixes: Sequence[Decomposition | Edit] = ()  # tried in order; if none applies, it warns
    # The fix keeps the operator and corrects its result, so that copy no longer counts.
    is_corrected_around: bool = False
    # The condition also understands forms of its operators that are too old to lower.
    reads_old_forms: bool = False
    # Producers that the fix takes in. If the model has any, it runs before they are rewritten.
    absorbs: frozenset[Operator] = frozenset()
    advice: Callable[[Operator], str] = lambda _: ""  # what the user can do, where nothing fixes it

    def covers(self, operator: Operator, opsets: Mapping[str, int]) -> bool:
        return self.on(operator, opsets) if callable(self.on) else operator in self.on

    def fixes_for(
        self, operator: Operator, opsets: Mapping[str, int]
    ) -> list[Decomposition | Edit]:
        return [fix for fix in self.fixes if fix.covers(operator, opsets)]

    def explain(self, nodes: str = "") -> str:
        if "{}" in self.why:
            return self.why.replace("{}", nodes or "the operator")
        return f"{self.why}, in {nodes}" if nodes else self.why


def operators(names: str, domain: str = "") -> frozenset[Operator]:
    return frozenset((domain, name) for name in names.split())


def limits_for(
    limits: Iterable[Limit], operator: Operator, opsets: Mapping[str, int]
) -> list[Limit]:
    """Return the limits whose conditions are to be asked of an operator's nodes."""
    lowering = find_lowering(*operator)
    changes = () if operator[0] or lowering is None else STEPS.get(operator[1], ())
    is_old = any(lowering and opsets[""] < change <= lowering.min_opset for change in changes)
    return [x for x in limits if x.covers(operator, opsets) and (x.reads_old_forms or not is_old)]
