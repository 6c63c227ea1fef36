"""Finds the rules that apply to a node."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from onnx import NodeProto

from onnx_importer._infer import Sweep
from onnx_importer._legalize.rule import Rule
from onnx_importer._legalize.site import Site
from onnx_importer._legalize.value import CannotRewriteError
from onnx_importer._proto.model_file import Operator

# What a rule runs into when a node is malformed, as --no-check allows.
MALFORMED = (CannotRewriteError, IndexError)


class Obstacle(NamedTuple):
    node: NodeProto
    rule: Rule


class RuleBook:
    """Rules in order of precedence."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self._rules = rules
        self._by_operator: dict[tuple[Operator, int], list[Rule]] = {}

    def for_operator(self, operator: Operator, opset: int) -> list[Rule]:
        key = (operator, opset)
        if key not in self._by_operator:
            self._by_operator[key] = [rule for rule in self._rules if rule.covers(operator, opset)]
        return self._by_operator[key]

    def matches(self, node: NodeProto, sweep: Sweep) -> Iterator[Rule]:
        operator = (node.domain, node.op_type)
        return _matches(node, self.for_operator(operator, sweep.opsets.get(node.domain, 0)), sweep)

    def obstacles(self, sweep: Sweep) -> list[Obstacle]:
        found = []
        for operator, nodes in sweep.model.census.nodes.items():
            rules = self.for_operator(operator, sweep.opsets.get(operator[0], 0))
            for node in nodes if rules else ():
                found += [Obstacle(node, rule) for rule in _matches(node, rules, sweep)]
        return found


def _matches(node: NodeProto, rules: Sequence[Rule], sweep: Sweep) -> Iterator[Rule]:
    site = Site(node, sweep)
    for rule in rules:
        try:
            applies = rule.applies(site)
        except MALFORMED:
            continue
        if applies:
            yield rule
