"""Compares a batch with earlier reports."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from onnx_importer._cli.batch.job import Outcome
from onnx_importer._reporting.errors import OnnxImportError, listing, os_errors, quote
from onnx_importer._reporting.results import STAGES


class _Recorded(NamedTuple):
    has_failed: bool
    stage: str | None  # a report from before that key does not say
    is_validated: bool
    codes: frozenset[str] | None  # of its warnings; None if it had some, and names none


@dataclass
class Changes:
    worse: dict[str, str] = field(default_factory=dict)  # by name, what changed
    better: dict[str, str] = field(default_factory=dict)
    new: dict[str, str] = field(default_factory=dict)


class Baseline:
    def __init__(self, reports: Sequence[Path]) -> None:
        self._by_name: dict[str, _Recorded] = {}
        self._by_input: dict[str, _Recorded] = {}
        for path in reports:
            with os_errors(f"read the baseline {quote(path)}"):
                data = path.read_bytes()
            try:
                for entry in json.loads(data)["models"]:
                    self._by_input[entry["input"]] = recorded = _read(entry)
                    if "name" in entry:
                        self._by_name[entry["name"]] = recorded
            except (ValueError, KeyError, TypeError, AttributeError) as error:
                message = f"the baseline {quote(path)} is not a file that --report wrote"
                raise OnnxImportError(message, code="bad-option") from error

    def compare(self, outcomes: Sequence[Outcome]) -> Changes:
        changes = Changes()
        for outcome in outcomes:
            name, now = outcome.job.name, _describe(outcome.stage is not None, outcome.stage)
            # The path may differ from one checkout to the next, and the name with the arguments.
            before = self._by_input.get(str(outcome.job.model)) or self._by_name.get(name)
            if before is None:
                changes.new[name] = now
            elif step := _progress(before, outcome):
                was = _describe(before.has_failed, before.stage)
                (changes.better if step > 0 else changes.worse)[name] = f"{now}; before, it {was}"
            elif outcome.stage is None and not outcome.is_validated and before.codes is not None:
                # Without a run, a warning is all that tells of a model that will not compile.
                codes = {item.code for item in outcome.warnings}
                if gained := sorted(codes - before.codes):
                    changes.worse[name] = f"now warns of {listing(gained)}"
                elif lost := sorted(before.codes - codes):
                    changes.better[name] = f"no longer warns of {listing(lost)}"
        return changes


def _read(entry: dict[str, Any]) -> _Recorded:
    codes = frozenset(d["code"] for d in entry.get("diagnostics", ()) if d["severity"] == "warning")
    if entry.get("stage") not in (None, *STAGES):
        raise ValueError(entry["stage"])
    return _Recorded(
        entry["status"] != "ok",
        entry.get("stage"),
        bool(entry.get("validated")),
        None if entry.get("warnings") and not codes else codes,
    )


def _progress(before: _Recorded, outcome: Outcome) -> int:
    """Return how much further the model gets."""
    if before.has_failed and before.stage is None:
        return int(outcome.stage is None)
    order: list[str | None] = [*STAGES, None]
    step = order.index(outcome.stage) - order.index(before.stage)
    # An import alone says nothing of the later stages.
    return 0 if step > 0 and before.stage != "import" and not outcome.is_validated else step


def _describe(has_failed: bool, stage: str | None) -> str:
    return "passed" if not has_failed else f"failed at {stage}" if stage else "failed"
