"""Reads earlier reports, and refuses those that could let a fault through."""

from __future__ import annotations

import json
import math
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from onnx_importer._cli.batch.job import InputSource, Mismatch
from onnx_importer._support.errors import OnnxImportError, os_errors, printable, quote
from onnx_importer._support.results import STAGES

FORMAT_VERSION = 1
MODULE_SUFFIXES = (".mlir", ".mlirbc", ".vmfb")


class Record(NamedTuple):
    """One model's entry. A field is None if the report is from before its key."""

    report: Path
    path: str  # absolute
    name: str | None
    has_failed: bool
    stage: str | None
    code: str | None
    is_imported: bool  # and not only inspected
    is_compiled: bool
    is_validated: bool
    warnings: frozenset[str] | None  # their codes
    inputs: list[InputSource] | None
    mismatches: dict[str, Mismatch] | None
    largest_error: float

    @property
    def verdict(self) -> str:
        if not self.has_failed:
            return "passed"
        return f"failed at {self.stage}" if self.stage else "failed"

    def facts(self) -> tuple[object, ...]:
        """Return what two runs of one commit agree on."""
        outputs = None if self.mismatches is None else set(self.mismatches)
        return self.code, self.is_validated, self.warnings, self.inputs, outputs


class Records(NamedTuple):
    by_path: dict[str, Record]
    lacks_shards: bool  # the reports say that they are only some parts of a batch


def read_records(reports: Sequence[Path]) -> Records:
    by_path: dict[str, Record] = {}
    shards: set[tuple[int, int]] = set()
    for report in reports:
        records, shard = _read_report(report)
        shards.add(shard)
        for record in records:
            _require_agreement(by_path.setdefault(record.path, record), record)
    if not by_path:
        raise _refusal(reports[0], "has no models")
    parts = Counter(count for _, count in shards)
    return Records(by_path, all(given < count for count, given in parts.items()))


def _read_report(report: Path) -> tuple[list[Record], tuple[int, int]]:
    with os_errors(f"read the baseline {quote(report)}"):
        data = report.read_bytes()
    try:
        document = json.loads(data)
        if (version := document.get("format_version", FORMAT_VERSION)) != FORMAT_VERSION:
            raise _refusal(report, f"has the unknown format_version {printable(repr(version))}")
        if document.get("partial"):
            raise _refusal(report, "is partial, since its run was interrupted")
        records = [_read_entry(report, entry) for entry in document["models"]]
        index, count = map(int, (document.get("shard") or "1/1").split("/"))
        # A shard may have been dealt no model.
        if not records and document.get("shard", "unknown") is None:
            raise _refusal(report, "has no models")
    except json.JSONDecodeError as error:
        raise _refusal(report, f"is not a file that --report wrote: {error}") from error
    except (
        ValueError,
        KeyError,
        TypeError,
        AttributeError,
        ArithmeticError,
        RecursionError,
    ) as error:
        raise _refusal(report, "is not a file that --report wrote") from error
    return records, (index, count)


def _read_entry(report: Path, entry: dict[str, Any]) -> Record:
    status, stage, model = entry["status"], entry.get("stage"), quote(entry["input"])
    if status not in ("ok", "failed"):
        raise _refusal(report, f"gives {model} the unknown status {quote(str(status))}")
    if stage not in (None, *STAGES):
        raise _refusal(report, f"gives {model} the unknown stage {quote(str(stage))}")
    if status == "ok" and (stage or entry.get("code") or entry.get("error")):
        raise _refusal(report, f"is contradictory: {model} is 'ok', and has a stage or an error")
    if status == "failed" and "stage" in entry and stage is None:
        raise _refusal(report, f"is contradictory: {model} has 'failed', but at no stage")
    if entry.get("code") == "missing-package":
        raise _refusal(report, f"was recorded while a package was missing for {model}")
    codes = frozenset(d["code"] for d in entry.get("diagnostics", ()) if d["severity"] == "warning")
    name, inputs, mismatches = map(entry.get, ("name", "inputs", "mismatches"))
    return Record(
        report,
        os.path.abspath(entry["input"]),
        None if name is None else os.path.normpath(name),
        status == "failed",
        stage,
        entry.get("code"),
        (entry.get("output") or "").endswith(MODULE_SUFFIXES),
        bool(entry.get("compiled")),
        bool(entry.get("validated")),
        None if entry.get("warnings") and not codes else codes,
        None if inputs is None else list(map(_read_source, inputs)),
        None if mismatches is None else {m["output"]: _read_mismatch(m) for m in mismatches},
        _error(entry.get("largest_error")),
    )


def _read_source(entry: dict[str, Any]) -> InputSource:
    return InputSource(os.fspath(entry["path"]), bool(entry["has_outputs"]))


def _read_mismatch(entry: dict[str, Any]) -> Mismatch:
    return Mismatch(_error(entry["error"]), int(entry["elements"]), int(entry["sets"]))


def _error(number: float | None) -> float:
    if number is not None and not float(number) >= 0:
        raise ValueError(number)
    return math.inf if number is None else float(number)


def _require_agreement(first: Record, second: Record) -> None:
    pairs = zip(first.facts(), second.facts(), strict=True)
    if first.verdict != second.verdict:
        how = f"it {first.verdict} in one, and {second.verdict} in the other"
    elif any(None not in pair and pair[0] != pair[1] for pair in pairs):
        how = "it was checked in two ways, or with two results"
    else:
        return
    other = "itself" if first.report == second.report else quote(second.report)
    raise _refusal(first.report, f"contradicts {other} on {quote(first.name or first.path)}: {how}")


def _refusal(report: Path, problem: str) -> OnnxImportError:
    return OnnxImportError(
        f"the baseline {quote(report)} {problem}\nRecord it again, with --report.",
        code="bad-option",
    )
