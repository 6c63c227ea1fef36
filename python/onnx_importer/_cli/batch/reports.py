"""The results of a batch: as JSON, as JUnit's XML, and for a person."""

from __future__ import annotations

import argparse
import json
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any
from xml.etree import ElementTree

from onnx_importer._cli.arguments import changed_flags, parse_arguments
from onnx_importer._cli.batch.baseline import Changes
from onnx_importer._cli.batch.job import Outcome
from onnx_importer._cli.batch.records import FORMAT_VERSION
from onnx_importer._support.errors import counted, listing, printable, quote, shorten
from onnx_importer._support.packages import versions
from onnx_importer._support.results import STAGES

_CAUSES_SHOWN = 10


def json_report(outcomes: Sequence[Outcome], args: argparse.Namespace, is_partial: bool) -> bytes:
    failed = sum(outcome.stage is not None for outcome in outcomes)
    document = {
        "format_version": FORMAT_VERSION,
        "partial": is_partial,
        "shard": args.shard and "{}/{}".format(*args.shard),
        "versions": versions(),
        "flags": changed_flags(args, parse_arguments(["model"])),
        "imported": len(outcomes) - failed,
        "failed": failed,
        "models": list(map(_entry, outcomes)),
    }
    return json.dumps(document, indent=2, default=str).encode() + b"\n"


def _entry(outcome: Outcome) -> dict[str, Any]:
    entry = {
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
        "compiled": outcome.is_compiled,
        "compile_seconds": outcome.compile_seconds,
        "run_seconds": outcome.run_seconds,
        "reference_seconds": outcome.reference_seconds,
        "largest_error": _finite(outcome.largest_error),
        "flags": outcome.flags,
        "inputs": [source._asdict() for source in outcome.inputs] if outcome.is_validated else None,
        "mismatches": [
            {"output": name, **found._asdict(), "error": _finite(found.error)}
            for name, found in outcome.mismatches.items()
        ],
        "diagnostics": [
            {"severity": item.severity, "code": item.code, "nodes": item.nodes}
            for item in outcome.diagnostics
            if item.code not in ("command", "validated")
        ],
        "reduced": outcome.reduced and str(outcome.reduced),
    }
    return entry | ({"private_tensors": outcome.private_tensors} if outcome.reduced else {})


def _finite(number: float | None) -> float | None:
    return number if number is not None and math.isfinite(number) else None


def junit_report(
    outcomes: Sequence[Outcome], failures: Mapping[str, str], is_partial: bool
) -> bytes:
    """`failures` says why each fails the run. Another failure is expected, and is skipped."""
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
            reasons = (failures.get(outcome.job.name), outcome.error or warnings)
            text = _as_xml("\n".join(filter(None, reasons)))
            details = {"type": outcome.stage or "warning", "message": text.partition("\n")[0]}
            ElementTree.SubElement(case, kind, details).text = text
        if warnings:
            ElementTree.SubElement(case, "system-err").text = _as_xml(warnings)
    done = {outcome.job.name for outcome in outcomes}
    not_run = {name: why for name, why in failures.items() if name not in done}
    not_run |= {"(the rest)": "the run was interrupted, so this is partial"} if is_partial else {}
    for name, why in not_run.items():
        case = ElementTree.SubElement(suite, "testcase", classname="models", name=printable(name))
        ElementTree.SubElement(case, "failure", type="not-run", message=why)
    suite.set("tests", str(len(suite)))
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
