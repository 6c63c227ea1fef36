"""The kinds of rule. docs/adding-a-rule.md says when to use which."""

from __future__ import annotations

import enum
import inspect
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from types import ModuleType
from typing import Any, TypeAlias

from onnx_importer._backends.targets import Releases
from onnx_importer._infer import Inference
from onnx_importer._ir.nodes import Node, Operator
from onnx_importer._rewrite.binding import bind_attributes, bind_operands, unsupported
from onnx_importer._rewrite.builder import WRITTEN_OPSET, Builder
from onnx_importer._rewrite.operators import OperatorName, as_operator
from onnx_importer._rewrite.refusals import NeedsOpsetError
from onnx_importer._rewrite.tensor import Tensor
from onnx_importer._rewrite.view import Condition, NodeView, always

# One Tensor for each of the node's results, in order. Any that the node omits may be left out.
Results: TypeAlias = Tensor | Sequence[Tensor | None]


class Kind(enum.Enum):
    """In the order of the driver's phases."""

    TYPE_RULE = "type rule"  # a user's, for an operator that inference does not know
    CANONICALIZATION = "canonicalization"  # the node has a second spelling
    OPTIMIZATION = "optimization"  # the target's device gains
    DECOMPOSITION = "decomposition"  # the node is illegal
    WORKAROUND = "workaround"  # a legal node meets a known bug


@dataclass(frozen=True, eq=False)
class Rule:
    """It is right for every node of its operators for which `when` holds, or else it declines."""

    id: str  # the code of its notes and warnings
    kind: Kind
    function: Callable[..., Any]
    # None of them stands for all that pass `only_if`, which is also given the model's opsets.
    operators: frozenset[Operator] = frozenset()
    only_if: Callable[[Operator, Mapping[str, int]], bool] | None = None
    when: Condition = always
    since: int = WRITTEN_OPSET  # the first opset with the form that it reads
    # The values at which an attribute changes no result. For an operator without a schema, also the
    # names of the operands after those that the function takes.
    neutral: Mapping[str, Container[Any]] = field(default_factory=dict)
    lacks: Sequence[str] = ()
    # The function takes only the node, and returns attributes that change no type. Setting those
    # takes a tenth of a rewrite's time. None removes one.
    in_place: bool = False
    for_extremes: bool = False  # a decomposition that also mends a cell which is inexact
    repeats: bool = False  # a workaround that looks at its own nodes again
    keeps_node: bool = False  # it only raises the model's opset
    # Does the work for the whole graph at once, where it can, and returns the nodes that needed it.
    hoist: Callable[[Builder, Inference], list[Node]] | None = None
    # What happens to a node that is left as it is, as a clause for the user. At most one is given.
    fails: str = ""
    wrong: str = ""
    unchecked: str = ""  # the rule adds an assertion, without which the result may be wrong
    slow: str = ""
    targets: Container[str | None] = ()  # of an optimization, if they are not those with a device
    seen_in: Releases | None = None

    @property
    def reason(self) -> str:
        return self.fails or self.wrong or self.unchecked or self.slow

    def covers(self, operator: Operator, opsets: Mapping[str, int]) -> bool:
        is_listed = not self.operators or operator in self.operators
        return is_listed and (self.only_if is None or self.only_if(operator, opsets))

    def __call__(self, b: Builder, *operands: Tensor | None, **attributes: Any) -> Any:
        """Use it as a step of another rule."""
        return self.function(b, *operands, **attributes)

    def apply(self, b: Builder) -> list[Tensor | None]:
        """Build the replacement of the builder's node, and return an item for each result."""
        b.require_opset(self.since)
        node = b.node
        found = self.call_on(node, b)
        results: list[Tensor | None] = [found] if isinstance(found, Tensor) else list(found)
        results = [*results, *[None] * len(node.outputs)][: len(node.outputs)]
        for index, (result, wanted) in enumerate(zip(results, node.outputs, strict=True)):
            if result is None and wanted is not None:
                raise unsupported(node, f"result {index}")
        return results

    def call_on(self, node: NodeView, *first: Builder) -> Any:
        parameters = self._parameters[len(first) :]
        operands = bind_operands(node, parameters, self.lacks)
        return self.function(*first, *operands, **bind_attributes(node, parameters, self.neutral))

    @cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.function, eval_str=True).parameters.values())

    def tuned(self, rule_id: str, when: Condition, slow: str) -> Rule:
        """Return an optimization with the same function, which then finds `b.device` set."""
        return replace(self, id=rule_id, kind=Kind.OPTIMIZATION, when=when, slow=slow)


def _rule(kind: Kind, *names: OperatorName, **details: Any) -> Callable[[Callable[..., Any]], Rule]:
    def make(function: Callable[..., Any]) -> Rule:
        rule_id = function.__name__.replace("_", "-")
        return Rule(rule_id, kind, function, frozenset(map(as_operator, names)), **details)

    return make


# Each takes operators, and then any of Rule's fields.
type_rule = partial(_rule, Kind.TYPE_RULE)
canonicalization = partial(_rule, Kind.CANONICALIZATION)
optimization = partial(_rule, Kind.OPTIMIZATION)
decomposition = partial(_rule, Kind.DECOMPOSITION)
workaround = partial(_rule, Kind.WORKAROUND)


def needs_opset(
    rule_id: str, name: OperatorName, opset: int, when: Condition = always, **symptom: str
) -> Rule:
    """A lowering never sees the opset, so it knows just one version of its operator."""

    def raise_opset(b: Builder, *operands: Tensor | None, **attributes: Any) -> Results:
        raise NeedsOpsetError(opset)

    details: dict[str, Any] = {"since": 1, "keeps_node": True, **symptom}
    make = canonicalization(name, when=lambda n: n.opset < opset and when(n), **details)
    return replace(make(raise_opset), id=rule_id)


def defined_in(*modules: ModuleType) -> list[Rule]:
    """Return the rules of modules in which their order does not matter."""
    found = (item for module in modules for item in vars(module).values())
    return list(dict.fromkeys(item for item in found if isinstance(item, Rule)))
