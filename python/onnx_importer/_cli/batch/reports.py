"""The results of a batch: as JSON, as JUnit's XML, and for a person."""

from __future__ import annotations

import json
import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any
from xml.etree import ElementTree

from onnx_importer._cli.batch.baseline import Changes
from onnx_importer._cli.batch.job import Outcome
from onnx_importer._reporting.errors import counted, listing, printable, quote, shorten
from onnx_importer._reporting.results import STAGES

_FORMAT_VERSION = 1
_CAUSES_SHOWN = 10


def json_report(outcomes: Sequence[Outcome]) -> bytes:
    failed = sum(outcome.stage is not None for outcome in outcomes)
    document = {
        "format_version": _FORMAT_VERSION,
        "imported": len(outcomes) - failed,
        "failed": failed,
        "models": list(map(_entry, outcomes)),
    }
    return json.dumps(document, indent=2).encode() + b"\n"


def _entry(outcome: Outcome) -> dict[str, Any]:
    largest = outcome.largest_error
    return {
        "input": str(outcome.job.model),
        "output": None if outcome.error else str(outcome.job.output),
        "status": "failed" if outcome.error else "ok",
        "error": outcome.error,
        "warnings": [item.message for item in outcome.warnings],
        "seconds": round(outcome.seconds, 4),
        "name": outcome.job.name,
        "stage": outcome.stage,
        "code": outcome.code,
        "validated": outcome.is_validated,
        "largest_error": largest if largest is not None and math.isfinite(largest) else None,
        "diagnostics": [
            {"severity": item.severity, "code": item.code, "nodes": item.nodes}
            for item in outcome.diagnostics
            if item.code != "validated"
        ],
        "reduced": outcome.reduced and str(outcome.reduced),
    }


def junit_report(outcomes: Sequence[Outcome], failures: Collection[str]) -> bytes:
    """`failures` names those that fail the run. Another failure is expected, and is skipped."""
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name="onnx-importer", errors="0")
    for outcome in outcomes:
        name, seconds = printable(outcome.job.name), f"{outcome.seconds:.3f}"
        case = ElementTree.SubElement(
            suite, "testcase", classname="models", name=name, time=seconds
        )
        warnings = "\n".join(map(str, outcome.warnings))
        if outcome.job.name in failures or outcome.error is not None:
            kind = "failure" if outcome.job.name in failures else "skipped"
            text = _as_xml(outcome.error or warnings)
            details = {"type": outcome.stage or "warning", "message": text.partition("\n")[0]}
            ElementTree.SubElement(case, kind, details).text = text
        if warnings:
            ElementTree.SubElement(case, "system-err").text = _as_xml(warnings)
    suite.set("tests", str(len(outcomes)))
    suite.set("failures", str(len(suite.findall("*/failure"))))
    suite.set("skipped", str(len(suite.findall("*/skipped"))))
    suite.set("time", f"{sum(outcome.seconds for outcome in outcomes):.3f}")
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True)) + b"\n"


def _as_xml(text: str) -> str:
    """XML has no way to write most control characters."""
    return "\n".join(map(printable, text.split("\n")))


def summary(outcomes: Sequence[Outcome], changes: Changes) -> list[str]:
    lines, stages = [], Counter(outcome.stage for outcome in outcomes)
    warned = sum(outcome.stage is None and bool(outcome.warnings) for outcome in outcomes)
    if stages[None] < len(outcomes) or warned:
        counts = [f"{stages[None]:,} passed{f' ({warned:,} with warnings)' * bool(warned)}"]
        counts += [f"{stages[stage]:,} failed at {stage}" for stage in STAGES if stages[stage]]
        lines.append(", ".join(counts))
    causes: dict[str, list[str]] = {}
    for outcome in outcomes:
        for cause in _causes(outcome):
            causes.setdefault(cause, []).append(quote(outcome.job.name))
    ranked = sorted(causes.items(), key=lambda item: -len(item[1]))
    lines += [
        f"{len(names):5,} x {cause}: {listing(names)}" for cause, names in ranked[:_CAUSES_SHOWN]
    ]
    if rest := ranked[_CAUSES_SHOWN:]:
        lines.append(f"      and {counted(len(rest), 'rarer cause')}")
    for kind, found in vars(changes).items():
        lines += [f"{kind}: {quote(name)} {what}" for name, what in found.items()]
    return lines


def _causes(outcome: Outcome) -> list[str]:
    """Return what is wrong, without the names and numbers that differ from model to model."""
    if outcome.error is None:
        return list(dict.fromkeys(f"warning [{item.code}]" for item in outcome.warnings))
    culprit = re.search(r"(?:blames|diverges is) (\S+) node '", outcome.error)
    message = "wrong numbers" if outcome.code == "mismatch" else outcome.error.partition("\n")[0]
    message = re.sub(r"(?<!\w)'(?![a-z_]+\.[a-z_.]+' op|torch\.)[^']*'", "...", message)
    message = re.sub(r"-?\b\d[\d,.]*", "N", re.sub(r", for .*|(: %|: see ).*", "", message))
    where = f", at {culprit[1]}" if culprit else ""
    return [f"{outcome.stage}: {shorten(printable(message), 120)}{where}"]
