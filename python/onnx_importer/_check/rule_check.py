"""Tries one rule on a model, in ONNX Runtime, which takes no compile."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from onnx import ModelProto

from onnx_importer._backends.support import Cell, Outcome, Table
from onnx_importer._backends.targets import CPU, EVERY_BACKEND, VULKAN, Target
from onnx_importer._ir.model import Model
from onnx_importer._ir.nodes import ASSERT_EQUAL, Operator
from onnx_importer._ir.proto.graphs import walk_graphs
from onnx_importer._ir.tensors.weights import chunks_of, is_stub
from onnx_importer._ir.to_proto import model_to_proto
from onnx_importer._ops import RULE_SET
from onnx_importer._pipeline import run_pipeline
from onnx_importer._rewrite.rules import Kind, Rule
from onnx_importer._support.diagnostics import Report
from onnx_importer._support.options import ImportOptions


@dataclass(frozen=True)
class _Refusing(Target):
    """For some operators, the form and the types that are met first fail. All else passes."""

    refused: frozenset[Operator] = frozenset()
    firsts: dict[Operator, Cell] = field(default_factory=dict)

    def worst(self, cell: Cell) -> tuple[Outcome, Table]:
        first = self.firsts.setdefault(cell.operator, cell)
        fails = cell.operator in self.refused and cell._replace(sizes=first.sizes) == first
        return Outcome.FAILS if fails else Outcome.PASSES, Table("no back end", "")


def rewritten_by(
    rule: Rule, model: ModelProto, others: Iterable[Rule] = (), check: bool = True
) -> ModelProto | None:
    """Return a small model with just that rule applied, or None if it takes none of its nodes.

    `others` are the type rules that the model needs.
    """
    nodes = (node for graph in walk_graphs(model.graph) for node in graph.node)
    operators = frozenset((node.domain, node.op_type) for node in nodes)
    refused = operators if rule.kind is Kind.DECOMPOSITION else frozenset()
    target = _Refusing(None, (*EVERY_BACKEND, *VULKAN), CPU, refused=refused)
    foreign = [*others, *[rule] * (rule not in RULE_SET.rules)]
    of_opsets = [
        item for item in RULE_SET.rules if item.keeps_node and item.reason and item is not rule
    ]
    rule_set = replace(RULE_SET, rules=[rule, *of_opsets], foreign=foreign)
    imported = run_pipeline(model, ImportOptions(check=check), report := Report(), target, rule_set)
    is_applied = any(x.severity == "note" and x.code == rule.id for x in report.diagnostics)
    return runnable(imported.model) if is_applied else None


def runnable(model: Model) -> ModelProto:
    """Return a small model as ONNX Runtime takes it: without assertions, and with no name twice."""
    proto = model_to_proto(model)
    for graph in list(walk_graphs(proto.graph)):
        for node in [node for node in graph.node if (node.domain, node.op_type) == ASSERT_EQUAL]:
            graph.node.remove(node)
        for node in graph.node:
            node.ClearField("name")
        constants = (item.t for node in graph.node for item in node.attribute)
        for tensor in filter(is_stub, (*graph.initializer, *constants)):
            tensor.raw_data = b"".join(chunks_of(model.file.weights.data(tensor)))
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")
    return proto
