"""The forms and rules of one import: ours, the user's, and those that flags turn off."""

from __future__ import annotations

import difflib
import importlib
import os
import runpy
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from onnx_importer._backends.targets import Target
from onnx_importer._ir.nodes import Operator, operator_name
from onnx_importer._rewrite.forms import Form
from onnx_importer._rewrite.operators import KNOWN_OPERATORS
from onnx_importer._rewrite.rules import Kind, Rule
from onnx_importer._support.errors import OnnxImportError, listing, one_line, quote
from onnx_importer._support.options import ImportOptions, RuleSource


@dataclass(frozen=True)
class RuleSet:
    forms: Sequence[Form]
    rules: Sequence[Rule]
    trusted_forms: Sequence[Form] = ()  # a user's, which no table has measured
    foreign: Sequence[Rule] = ()  # the user's, which are among `rules` too

    def with_users(self, sources: Iterable[RuleSource]) -> RuleSet:
        forms, rules = list[Form](), list[Rule]()
        for source in sources:
            members = _members(source)
            forms += _listed(members, "FORMS", Form, source)
            rules += _listed(members, "RULES", Rule, source)
        for rule_id, count in Counter(rule.id for rule in (*rules, *self.rules)).items():
            if count > 1:
                message = f"there are {count} rules with the id {rule_id}\nRename its function."
                raise OnnxImportError(message, code="bad-rule")
        return RuleSet(self.forms, [*rules, *self.rules], forms, [*rules, *self.foreign])

    def for_target(self, target: Target, options: ImportOptions) -> list[Rule]:
        """Return the rules that concern the target, with those that flags turn off."""
        for rule_id in options.disabled_rules:
            _require_known("--disable-rule", "rule", rule_id, [rule.id for rule in self.rules])

        def gains(rule: Rule) -> bool:
            return target.name in rule.targets if rule.targets else target.device is not None

        return [
            rule
            for rule in self.rules
            if (rule.seen_in is None or not rule.seen_in.keys().isdisjoint(target.backends))
            and (rule.kind is not Kind.OPTIMIZATION or (options.optimize and gains(rule)))
            # Neither dialect needs our assertions: its own operators broadcast a dynamic size or
            # refuse it, and a computed shape does not lower.
            and (target.can_assert or not rule.unchecked)
        ]


def kept_operators(names: Sequence[str], present: Iterable[Operator]) -> set[Operator]:
    """Return the operators that --keep-op names. A bare name is that operator of any domain."""
    known = {*KNOWN_OPERATORS, *present} if names else set()
    spellings = {operator: (operator[1], operator_name(operator)) for operator in known}
    for name in names:
        _require_known(
            "--keep-op", "operator", name, [x for two in spellings.values() for x in two]
        )
    return {operator for operator, two in spellings.items() if not set(two).isdisjoint(names)}


def _require_known(flag: str, noun: str, name: str, known: Sequence[str]) -> None:
    if name in known:
        return
    by_spelling = {item.lower(): item for item in sorted(known)}
    wanted = name.lower().replace("_", "-")
    near = difflib.get_close_matches(wanted, by_spelling) or [x for x in by_spelling if wanted in x]
    advice = f"Did you mean {listing([by_spelling[x] for x in near])}?" if near else ""
    raise OnnxImportError(
        f"{flag}: there is no {noun} {quote(name)}\n"
        f"{advice or 'With -v, each note of a rewrite names its operator and its rule.'}",
        code="bad-option",
    )


def _members(source: RuleSource) -> Mapping[str, Any]:
    if isinstance(source, ModuleType):
        return vars(source)
    name = os.fspath(source)
    try:
        if name.endswith(".py") or not isinstance(source, str):
            return runpy.run_path(name)
        return vars(importlib.import_module(name))
    except Exception as error:  # it is the user's code
        raise OnnxImportError(
            f"--rules: cannot load {quote(name)}: {type(error).__name__}: {one_line(error)}",
            code="bad-rule",
        ) from error


def _listed(members: Mapping[str, Any], name: str, kind: type, source: RuleSource) -> list[Any]:
    label = quote(source.__name__ if isinstance(source, ModuleType) else source)
    if "FORMS" not in members and "RULES" not in members:
        raise OnnxImportError(f"--rules: {label} has neither FORMS nor RULES", code="bad-rule")
    found = members.get(name, [])
    if not isinstance(found, list | tuple) or not all(isinstance(item, kind) for item in found):
        message = f"--rules: {name} in {label} must be a list of {name.lower()}"
        raise OnnxImportError(message, code="bad-rule")
    return list(found)
