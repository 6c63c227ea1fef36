"""One pass, which tries each limit on each node, and again on the nodes that its fix makes.

This is where the contract with limits and decompositions is kept: see docs/architecture.md.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from onnx_importer._builder import (
    Builder,
    DeclinedError,
    FaultyRuleError,
    InvalidNodeError,
    NeedsOpsetError,
    Operation,
    UnknownError,
)
from onnx_importer._builder.builder import NodeKey, node_key
from onnx_importer._graph.attributes import Attributes, make_attributes
from onnx_importer._graph.editing import unused_names
from onnx_importer._graph.nodes import Graph, Node, Operator, describe_node
from onnx_importer._infer import Sweep
from onnx_importer._legalize import replacement
from onnx_importer._legalize.blame import fault_of_node, fault_of_rule
from onnx_importer._legalize.findings import Finding
from onnx_importer._ops.decomposition import Decomposition, Edit
from onnx_importer._reporting.errors import (
    NO_CHECK_REMEDY,
    OnnxImportError,
    internal_error,
)
from onnx_importer._targets import Limit, limits_for

_MAX_GENERATIONS = 64  # real rewrites nest a few deep
_NOT_OF_THE_RULE = (OnnxImportError, MemoryError, RecursionError)


@dataclass
class Outcome:
    applied: dict[str, None] = field(default_factory=dict)  # the ids of the limits that were fixed
    wanted_opset: int = 0
    findings: list[Finding] = field(default_factory=list)


class Rewriter:
    def __init__(self, sweep: Sweep, fixable: Sequence[Limit], checks: bool) -> None:
        self.may_raise_opset = True
        self.rewritten: dict[tuple[Limit, Operator], list[str]] = {}  # the nodes' names
        self.warnings: dict[tuple[str, str], list[Node]] = {}  # by code and message
        self.never_used: set[str] | None = None  # what nothing used before the first rewrite
        self._sweep = sweep
        self._fixable = set(fixable)
        self._checks = checks
        self._edited: dict[tuple[object, ...], Attributes] = {}
        self._start_pass(())

    def _start_pass(self, limits: Sequence[Limit]) -> None:
        self._limits = limits
        self._sweep.sequences.clear()
        self._sweep.memories.clear()
        self._outcome = Outcome()
        self._reader = Builder(self._sweep)
        self._by_operator: dict[Operator, list[Limit]] = {}

    def run_pass(self, limits: Sequence[Limit]) -> Outcome:
        self._start_pass(limits)
        self._rewrite_graph(self._sweep.model.graph)
        return self._outcome

    def _rewrite_graph(self, graph: Graph) -> None:
        sweep, by_operator = self._sweep, self._by_operator
        done: list[Node] = []
        shareable: dict[NodeKey, Node] = {}
        pending = graph.nodes[::-1]
        while pending:
            node = pending.pop()
            if node.is_stale:
                sweep.visit(node)
            if node.subgraphs:
                # Bodies go first, since their new types may allow a better form of their loop.
                for subgraph in node.subgraphs.values():
                    self._rewrite_graph(subgraph)
                if node.is_stale:
                    sweep.visit(node)
            operator = (node.domain, node.op_type)
            if (limits := by_operator.get(operator)) is None:
                limits = limits_for(self._limits, operator, sweep.model.opsets)
                by_operator[operator] = limits
            # A node that is invalid has no meaning to keep, and is reported as it is.
            is_candidate = limits and node not in sweep.misfits
            if is_candidate and (new := self._replace(node, limits, shareable)) is not None:
                pending += reversed(new)
                continue
            done.append(node)
            if node.history and (key := node_key(node)) is not None:
                shareable[key] = node
        graph.nodes = done

    def _replace(
        self, node: Node, limits: list[Limit], shareable: dict[NodeKey, Node]
    ) -> list[Node] | None:
        """Return the nodes of the first fix that applies, or else record what is left."""
        findings: list[Finding] = []
        try:
            for limit in limits:
                if (finding := self._examine(limit, node)) is None:
                    continue
                findings.append(finding)
                # A fix that has not made its own condition known will never do so.
                is_futile = finding.doubt is not None and node.history[-1:] == (limit.id,)
                if is_futile or limit not in self._fixable:
                    continue
                for fix in limit.fixes_for(node.operator, self._sweep.model.opsets):
                    if (new := self._try_fix(fix, finding, shareable)) is None:
                        continue
                    if not isinstance(fix, Edit):
                        return new
                    findings.pop()  # it is the same node, which the later limits have yet to see
                    break
        except NeedsOpsetError as need:
            self._outcome.wanted_opset = max(self._outcome.wanted_opset, need.opset)
        except InvalidNodeError as error:
            # A subgraph may never run, but the main graph must.
            if self._checks and node.graph is self._sweep.model.graph:
                message = f"{describe_node(node)} is invalid: {error}\n{NO_CHECK_REMEDY}"
                raise OnnxImportError(message, code="invalid-node") from error
            findings = [Finding(None, node, reason=error)]
        self._outcome.findings += findings
        return None

    def _examine(self, limit: Limit, node: Node) -> Finding | None:
        if limit.is_corrected_around and limit.id in node.history:
            return None
        try:
            verdict = limit.when(Operation(self._reader, node))
            if verdict is False:
                return None
            if not isinstance(verdict, bool | np.bool_):
                raise FaultyRuleError(f"it gave a {type(verdict).__name__}, not True or False")
        except UnknownError as unknown:
            return Finding(limit, node, doubt=unknown)  # what we do not know is not legal
        except (InvalidNodeError, *_NOT_OF_THE_RULE):
            raise
        except Exception as error:
            if isinstance(fault := fault_of_node(node, error), InvalidNodeError):
                raise fault from error
            raise fault_of_rule(f"the condition of {limit.id}", node, error) from error
        return Finding(limit, node) if verdict else None

    def _try_fix(
        self, fix: Decomposition | Edit, finding: Finding, shareable: dict[NodeKey, Node]
    ) -> list[Node] | None:
        limit, node = finding.limit, finding.node
        assert limit is not None
        if len(node.history) >= _MAX_GENERATIONS:
            cycle = ", ".join(dict.fromkeys(node.history[_MAX_GENERATIONS // 2 :]))
            raise internal_error(f"the fixes of {cycle} do not converge at {describe_node(node)}")
        rule = f"the fix {fix.name} of {limit.id}"
        try:
            if isinstance(fix, Edit):
                with _attempt(self._reader, rule, node):
                    new = [self._edit(fix, node)]
                node.history += (limit.id,)
            else:
                if self.never_used is None:
                    self.never_used = unused_names(self._sweep.model.graph)
                history = (*node.history, limit.id)
                builder = Builder(self._sweep, node, history, shareable, self.may_raise_opset)
                with _attempt(builder, rule, node):
                    new = replacement.commit(builder, node, fix.apply(builder))
                self._outcome.applied[limit.id] = None
                for warning in builder.warnings:
                    self.warnings.setdefault(warning, []).append(node)
        except NeedsOpsetError as need:
            if self.may_raise_opset:
                raise
            finding.reason = finding.reason or need
        except (DeclinedError, UnknownError) as refusal:
            finding.reason = finding.reason or refusal
        else:
            self.rewritten.setdefault((limit, node.operator), []).append(node.name)
            return new
        return None

    def _edit(self, fix: Edit, node: Node) -> Node:
        self._reader.require_opset(fix.since)
        changed = fix.function(Operation(self._reader, node))
        key = (node.attributes, *changed.items())
        if key not in self._edited:
            self._edited[key] = make_attributes({**node.attributes.protos, **changed})
        node.attributes = self._edited[key]
        return node


@contextmanager
def _attempt(builder: Builder, rule: str, node: Node) -> Iterator[None]:
    """Undo a rewrite that ends early, and name the rule if it may be at fault."""
    try:
        yield
    except (DeclinedError, UnknownError, NeedsOpsetError, *_NOT_OF_THE_RULE):
        replacement.discard(builder)
        raise
    except InvalidNodeError as error:
        replacement.discard(builder)
        raise InvalidNodeError(f"{error}, as {rule} found") from error
    except Exception as error:
        replacement.discard(builder)
        raise fault_of_node(node, error) or fault_of_rule(rule, node, error) from error
