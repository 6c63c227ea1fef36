"""One pass, which takes each node through the phases, and then the nodes that replace it.

This is where the contract with the rules is kept: see docs/architecture.md.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from onnx_importer._backends.support import Outcome
from onnx_importer._infer import Sweep
from onnx_importer._infer.operand_checks import operand_fault
from onnx_importer._ir.attributes import Attributes, make_attributes
from onnx_importer._ir.nodes import ASSERT_EQUAL, Graph, Node, Operator, describe_node
from onnx_importer._rewrite import replacement
from onnx_importer._rewrite.builder import Builder, NodeKey, node_key
from onnx_importer._rewrite.findings import Finding, explain
from onnx_importer._rewrite.legality import Legality, Verdict
from onnx_importer._rewrite.refusals import (
    DeclinedError,
    FaultyRuleError,
    InvalidNodeError,
    NeedsOpsetError,
    UnknownError,
)
from onnx_importer._rewrite.rules import Kind, Rule
from onnx_importer._rewrite.signatures import signature, stand_in
from onnx_importer._rewrite.tensor import Tensor
from onnx_importer._rewrite.unusable_types import type_without_arithmetic
from onnx_importer._rewrite.view import NodeView
from onnx_importer._support.errors import NO_CHECK_REMEDY, OnnxImportError, internal_error, one_line

_MAX_GENERATIONS = 64  # real rewrites nest a few deep
_ALWAYS_LEGAL = (("", "Constant"), ASSERT_EQUAL)
_REFUSALS = (DeclinedError, UnknownError, NeedsOpsetError)
_NOT_OF_THE_RULE = (InvalidNodeError, OnnxImportError, MemoryError, RecursionError, *_REFUSALS)


@dataclass
class PassResult:
    applied: dict[str, None] = field(default_factory=dict)  # the ids of the rules
    wanted_opset: int = 0
    findings: list[Finding] = field(default_factory=list)


class _Phases(NamedTuple):
    """The rules for one operator, or those of them that may take the nodes of one signature."""

    first: list[Rule]  # canonicalizations, then optimizations
    decompositions: list[Rule]
    workarounds: list[Rule]
    is_legal: bool = False  # which is known already


class _Draft(NamedTuple):
    """A replacement that is built, and not yet in the graph."""

    rule: Rule
    builder: Builder
    results: list[Tensor | None]


class Rewriter:
    def __init__(
        self,
        sweep: Sweep,
        legality: Legality,
        rules: Sequence[Rule],
        is_allowed: Callable[[Rule | None, Operator], bool],
        foreign: Sequence[Rule],
        checks: bool,
    ) -> None:
        """`is_allowed` is false for what flags turn off. `foreign` are the user's rules."""
        self.may_raise_opset = True
        self.rewritten: dict[tuple[Rule, Operator, str], list[str]] = {}  # names, by the reason
        self.warnings: dict[tuple[str, str], list[Node]] = {}  # by code and message
        self._sweep, self._legality, self._rules = sweep, legality, rules
        self._is_allowed, self._foreign, self._checks = is_allowed, foreign, checks
        self._edited: dict[tuple[object, ...], Attributes] = {}

    def run_pass(self, only_optimizes: bool = False) -> PassResult:
        self._sweep.sequences.clear()
        self._sweep.memories.clear()
        self._only_optimizes = only_optimizes
        self._result = PassResult()
        self._reader = Builder(self._sweep, self._legality, self._legality.target.device)
        self._phases: dict[Operator, _Phases | None] = {}
        self._met: set[Hashable] = set()
        self._narrowed: dict[Hashable, _Phases | None] = {}
        self._prospects: dict[Hashable, Outcome] = {}
        self._rewrite_graph(self._sweep.model.graph)
        return self._result

    def _phases_for(self, operator: Operator) -> _Phases | None:
        if operator not in self._phases:
            rules = [x for x in self._rules if x.covers(operator, self._sweep.model.opsets)]
            of = {kind: [rule for rule in rules if rule.kind is kind] for kind in Kind}
            first = [*of[Kind.CANONICALIZATION], *of[Kind.OPTIMIZATION]]
            phases = _Phases(first, of[Kind.DECOMPOSITION], of[Kind.WORKAROUND])
            is_idle = self._only_optimizes and not of[Kind.OPTIMIZATION]
            self._phases[operator] = None if is_idle or operator in _ALWAYS_LEGAL else phases
        return self._phases[operator]

    def _phases_by_signature(self, node: Node, phases: _Phases) -> _Phases | None:
        """From the second node of a signature on, leave out what cannot apply to any."""
        try:
            return self._narrowed[key := signature(node)]
        except KeyError:
            if key not in self._met:
                self._met.add(key)
                return phases
        view = NodeView(self._reader, stand_in(node))
        first, decompositions, workarounds = (
            [rule for rule in rules if not _surely(partial(_is_false, rule, view))]
            for rules in (phases.first, phases.decompositions, phases.workarounds)
        )
        bar = Outcome.PASSES if any(x.for_extremes for x in decompositions) else Outcome.INEXACT
        is_legal = _surely(lambda: self._legality.judge(view).outcome <= bar)
        is_idle = not first and (self._only_optimizes or (is_legal and not workarounds))
        found = None if is_idle else _Phases(first, decompositions, workarounds, is_legal)
        self._narrowed[key] = found
        return found

    def _rewrite_graph(self, graph: Graph) -> None:
        sweep = self._sweep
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
            phases = self._phases_for((node.domain, node.op_type))
            if phases is not None and not node.domain and not node.subgraphs:
                phases = self._phases_by_signature(node, phases)
            # A node that is invalid has no meaning to keep, and is reported as it is.
            if phases is not None and node not in sweep.misfits:
                self._shareable = shareable
                if (new := self._replace(node, phases)) is not None:
                    pending += reversed(new)
                    continue
            done.append(node)
            if node.provenance and (key := node_key(node)) is not None:
                shareable[key] = node
        graph.nodes = done

    def _replace(self, node: Node, phases: _Phases) -> list[Node] | None:
        """Return the nodes of the first rule that applies, or else record what is left."""
        findings: list[Finding] = []
        view = NodeView(self._reader, node)
        try:
            # Those of the standard have passed their schema, and are looked at only if rewritten.
            if node.domain and (fault := operand_fault(node)) is not None:
                raise InvalidNodeError(fault)
            new = self._apply_first(phases.first, view, findings)
            if new is None and not self._only_optimizes and not view.is_in_old_form:
                if not phases.is_legal:
                    new = self._legalize(phases.decompositions, view, findings)
                new = self._apply_first(phases.workarounds, view, findings) if new is None else new
            if new is not None:
                return new
        except NeedsOpsetError as need:
            self._result.wanted_opset = max(self._result.wanted_opset, need.opset)
        except InvalidNodeError as error:
            # A subgraph may never run, but the main graph must.
            if self._checks and node.graph is self._sweep.model.graph:
                message = f"{describe_node(node)} is invalid: {error}\n{NO_CHECK_REMEDY}"
                raise OnnxImportError(message, code="invalid-node") from error
            findings = [Finding(node, None, reason=error)]
        self._result.findings += findings
        return None

    def _apply_first(
        self, rules: Sequence[Rule], view: NodeView, findings: list[Finding]
    ) -> list[Node] | None:
        """For rules that run whenever their condition holds, or may hold."""
        node = view.node
        for rule in rules:
            if (holds := self._holds(rule, view)) is False:
                continue
            finding = Finding(node, rule, doubt=None if holds is True else holds)
            is_harmful = bool(rule.reason) and not rule.slow
            # A rule that has not made its own condition known will never do so.
            may_help = holds is True or (
                is_harmful and node.provenance[-1:] != (_step(rule, node),)
            )
            if not self._is_allowed(rule, node.operator):
                finding.is_kept = True
            elif may_help and rule.in_place:
                if self._edit(rule, finding):
                    continue
            elif may_help and (draft := self._draft(rule, finding, self._shareable)) is not None:
                return self._commit(draft, rule.reason)
            findings += [finding] if is_harmful else []
        return None

    def _legalize(
        self, rules: Sequence[Rule], view: NodeView, findings: list[Finding]
    ) -> list[Node] | None:
        """Take the first decomposition that leads to legal nodes, or else the best one."""
        node, verdict = view.node, self._judge(view)
        # An unknown type does not compile, and is warned of at the node where it arises.
        if verdict.outcome is Outcome.PASSES or not self._may_be_judged(view):
            return None
        finding = Finding(node, verdict, verdict.doubt)
        finding.is_kept = not self._is_allowed(None, node.operator)
        # A known failure is no reason to keep a node, as long as no wrong one takes its place.
        bar: Outcome = Outcome.WRONG if verdict.outcome >= Outcome.UNVERIFIED else verdict.outcome
        best = None
        for rule in self._candidates(rules, view, finding):
            if (draft := self._draft(rule, finding, self._shareable)) is None:
                continue
            if (prospect := self._prospect_of(draft, verdict)) <= Outcome.INEXACT:
                return self._commit(draft, explain(verdict, self._legality.target))
            replacement.discard(draft.builder)
            bar, best = (prospect, rule) if prospect < bar else (bar, best)
        if best is not None and (draft := self._draft(best, finding, self._shareable)) is not None:
            return self._commit(draft, explain(verdict, self._legality.target))
        # Whatever else was found says more than that the form is unknown.
        if verdict.outcome > Outcome.INEXACT and not (findings and verdict.difference):
            findings.append(finding)
        return None

    def _judge(self, view: NodeView) -> Verdict:
        try:
            return self._legality.judge(view)
        except _NOT_OF_THE_RULE:
            raise
        except Exception as error:
            raise self._fault(None, view.node, error) from error

    def _may_be_judged(self, view: NodeView) -> bool:
        has_form = self._legality.has_form(view.node.operator)
        return not has_form or bool(view.node.subgraphs) or view.has_typed_operands

    def _candidates(
        self, rules: Sequence[Rule], view: NodeView, finding: Finding
    ) -> Iterator[Rule]:
        assert isinstance(finding.cause, Verdict)
        is_inexact = finding.cause.outcome is Outcome.INEXACT
        dtype = type_without_arithmetic(view.node)
        for rule in rules:
            if is_inexact and not rule.for_extremes:
                continue
            if dtype is not None and rule not in self._foreign:
                finding.reason = DeclinedError(f"{view.op_type} of {dtype} is not supported")
            elif (holds := self._holds(rule, view)) is True:
                if self._is_allowed(rule, view.node.operator):
                    yield rule
                else:
                    finding.is_kept = True
            elif holds is not False:
                finding.reason = finding.reason or holds

    def _prospect_of(self, draft: _Draft, verdict: Verdict) -> Outcome:
        """Return the worst that is left once the draft's own nodes are legalized."""
        old = draft.builder.node.node
        operand_types = (None if value is None else value.type for value in old.inputs)
        key = draft.rule, verdict.cell, old.operator, old.attributes, *operand_types
        if key not in self._prospects:
            self._prospects[key] = verdict.outcome  # so that a cycle leads nowhere
            self._prospects[key] = max(
                map(self._best_for, draft.builder.created), default=Outcome(0)
            )
        return self._prospects[key]

    def _best_for(self, node: Node) -> Outcome:
        view, phases = NodeView(self._reader, node), self._phases_for(node.operator)
        if phases is None or not self._may_be_judged(view):
            return Outcome.PASSES
        verdict = self._judge(view)
        best, finding = verdict.outcome, Finding(node, verdict)
        for rule in self._candidates(phases.decompositions, view, finding):
            if best <= Outcome.INEXACT:
                break
            if (draft := self._draft(rule, finding, {})) is not None:
                best = min(best, self._prospect_of(draft, verdict))
                replacement.discard(draft.builder)
        return Outcome.PASSES if finding.is_kept else best

    def _holds(self, rule: Rule, view: NodeView) -> bool | UnknownError:
        node = view.node
        # A canonicalization removes its own cause. Any other rule may keep the operator.
        is_once = node.provenance and rule.kind is not Kind.CANONICALIZATION and not rule.repeats
        if is_once and _step(rule, node) in node.provenance:
            return False
        try:
            holds = rule.when(view)
            if holds is not False and not isinstance(holds, bool | np.bool_):
                raise FaultyRuleError(f"its condition gave a {type(holds).__name__}, not a bool")
        except UnknownError as unknown:
            return unknown
        except _NOT_OF_THE_RULE:
            raise
        except Exception as error:
            raise self._fault(rule, node, error) from error
        return bool(holds)

    def _draft(self, rule: Rule, finding: Finding, shareable: dict[NodeKey, Node]) -> _Draft | None:
        node = finding.node
        if len(node.provenance) >= _MAX_GENERATIONS:
            cycle = ", ".join(dict(node.provenance[_MAX_GENERATIONS // 2 :]))
            raise internal_error(f"the rules {cycle} do not converge at {describe_node(node)}")
        if not node.provenance and (fault := operand_fault(node)) is not None:
            raise InvalidNodeError(fault)
        device = self._legality.target.device if rule.kind is Kind.OPTIMIZATION else None
        provenance = (*node.provenance, _step(rule, node))
        builder = Builder(
            self._sweep, self._legality, device, node, provenance, shareable, self.may_raise_opset
        )
        with self._attempt(rule, finding, builder):
            results = rule.apply(builder)
            replacement.check(builder, results)
            return _Draft(rule, builder, results)
        return None

    def _commit(self, draft: _Draft, reason: str) -> list[Node]:
        rule, builder, results = draft
        node = builder.node.node
        self._result.applied[rule.id] = None
        self.rewritten.setdefault((rule, node.operator, reason), []).append(node.name)
        for warning in builder.warnings:
            self.warnings.setdefault(warning, []).append(node)
        return replacement.commit(builder, results)

    def _edit(self, rule: Rule, finding: Finding) -> bool:
        node = finding.node
        with self._attempt(rule, finding, self._reader):
            self._reader.require_opset(rule.since)
            changed = rule.function(NodeView(self._reader, node))
            key = (node.attributes, *changed.items())
            if key not in self._edited:
                self._edited[key] = make_attributes({**node.attributes.protos, **changed})
            node.attributes = self._edited[key]
            node.provenance += (_step(rule, node),)
            self.rewritten.setdefault((rule, node.operator, rule.reason), []).append(node.name)
            return True
        return False

    @contextmanager
    def _attempt(self, rule: Rule, finding: Finding, builder: Builder) -> Iterator[None]:
        """Undo a rewrite that ends early. If the rule declines, the finding gets its reason."""
        try:
            yield
        except Exception as error:
            replacement.discard(builder)
            if isinstance(error, NeedsOpsetError) and self.may_raise_opset:
                raise
            if isinstance(error, _REFUSALS):
                finding.reason = finding.reason or error
            elif isinstance(error, InvalidNodeError):
                raise InvalidNodeError(f"{error}, as the rule {rule.id} found") from error
            elif isinstance(error, _NOT_OF_THE_RULE):
                raise
            else:
                raise self._fault(rule, finding.node, error) from error

    def _fault(self, rule: Rule | None, node: Node, error: Exception) -> OnnxImportError:
        return rule_fault(rule, rule in self._foreign, node, error)


def rule_fault(
    rule: Rule | None, is_foreign: bool, node: Node, error: Exception
) -> OnnxImportError:
    """An exception in a rule is its author's bug, and never the model's fault."""
    what = "a form" if rule is None else f"the rule {rule.id}"
    kind = "" if isinstance(error, FaultyRuleError) else f"{type(error).__name__}: "
    message = f"{what} failed at {describe_node(node)}: {kind}{one_line(error)}"
    if rule is None or not is_foreign:
        return internal_error(message)
    code = rule.function.__code__
    place = f"It starts at line {code.co_firstlineno} of {code.co_filename}."
    return OnnxImportError(f"{message}\n{place}", code="bad-rule")


def _is_false(rule: Rule, view: NodeView) -> bool:
    return rule.when(view) is False


def _surely(question: Callable[[], bool]) -> bool:
    try:
        return question()
    except Exception:  # a stand-in lacks the answer, or the node itself will show the fault
        return False


def _step(rule: Rule, node: Node) -> tuple[str, str]:
    return rule.id, node.op_type
