"""Compares a batch with earlier reports. To have checked less than they did is worse too."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from onnx_importer._cli.batch.job import Outcome
from onnx_importer._cli.batch.plan import Job, Plan
from onnx_importer._cli.batch.records import MODULE_SUFFIXES, Record, read_records
from onnx_importer._support.errors import OnnxImportError, listing, quote
from onnx_importer._support.results import STAGES

_OF_THE_TABLES = frozenset(("unsupported-form", "unverified"))
_GROWTH = 1.25  # less may come from another CPU
_COMPARED = ("mismatch", "inconclusive")


@dataclass
class Changes:
    worse: dict[str, str] = field(default_factory=dict)  # by name, what changed
    better: dict[str, str] = field(default_factory=dict)
    new: dict[str, str] = field(default_factory=dict)


class Baseline:
    def __init__(self, reports: Sequence[Path], plan: Plan) -> None:
        """The plan is that of the whole batch, so a model of another shard is not gone."""
        self._reports = reports
        records, self._lacks_shards = read_records(reports)
        planned = {os.path.abspath(job.model) for job in plan.jobs}
        self._records = _moved(records, plan.root) if planned.isdisjoint(records) else records
        if planned.isdisjoint(self._records):
            raise self._no_match()
        self._gone = [
            os.path.relpath(path, plan.root)
            for path in self._records
            if path not in planned and any(Path(path).is_relative_to(f) for f in plan.folders)
        ]

    def compare(self, outcomes: Sequence[Outcome]) -> Changes:
        changes = Changes(worse=dict.fromkeys(self._gone, "is gone"))
        for outcome in outcomes:
            name, now = (
                outcome.job.name,
                f"failed at {outcome.stage}" if outcome.stage else "passed",
            )
            if (before := self._records.get(os.path.abspath(outcome.job.model))) is None:
                changes.new[name] = now
            elif (step := _progress(before, outcome)) < 0:
                changes.worse[name] = f"{now}; before, it {before.verdict}"
            elif losses := [*_checks_lost(before, outcome), *_faults_gained(before, outcome)]:
                changes.worse[name] = "; ".join(losses)
            elif step:
                changes.better[name] = f"{now}; before, it {before.verdict}"
            elif _goes_by_warnings(before, outcome) and (
                lost := sorted((before.warnings or frozenset()) - _warnings(outcome))
            ):
                changes.better[name] = f"no longer warns of {listing(lost)}"
        return changes

    def require_match(self, jobs: Sequence[Job]) -> None:
        """A shard's models may all be new, unless its own report is what the baseline lacks."""
        paths = (os.path.abspath(job.model) for job in jobs)
        if jobs and self._lacks_shards and self._records.keys().isdisjoint(paths):
            raise self._no_match()

    def _no_match(self) -> OnnxImportError:
        return OnnxImportError(
            f"no model of this run is in the baseline {listing(list(map(quote, self._reports)))}, "
            f"which has {listing([quote(os.path.relpath(path)) for path in self._records])}\n"
            "Run from the directory in which it was recorded, and give the report of every shard.",
            code="bad-option",
        )


def _moved(records: dict[str, Record], root: str) -> dict[str, Record]:
    """Return the records under the batch's root, if that is where their whole tree has gone."""
    roots = {
        path.removesuffix(record.name)
        for path, record in records.items()
        if record.name is not None and path.endswith(os.sep + record.name)
    }
    if not roots:
        return records
    old, new = Path(os.path.commonpath(list(roots))), Path(root)
    namesake = next((folder for folder in (new, *new.parents) if folder.name == old.name), None)
    # Models that are still there are others than ours, unless they are in another checkout.
    if any(map(os.path.exists, records)) and (namesake is None or old.is_relative_to(Path.cwd())):
        return records
    return {
        os.path.normpath(os.path.join(namesake or new, os.path.relpath(path, old))): record
        for path, record in records.items()
    }


def _progress(before: Record, outcome: Outcome) -> int:
    """Return how much further the model gets."""
    if before.has_failed and before.stage is None:
        return int(outcome.stage is None)
    order: list[str | None] = [*STAGES, None]
    return order.index(outcome.stage) - order.index(before.stage)


def _checks_lost(before: Record, outcome: Outcome) -> Iterator[str]:
    if outcome.stage == "import":
        return
    if before.is_validated and not outcome.is_validated:
        yield "is no longer validated"
    elif before.is_compiled and not outcome.is_compiled:
        yield "is no longer compiled"
    elif before.is_imported and outcome.job.output.suffix not in MODULE_SUFFIXES:
        yield "is no longer imported"
    elif before.code in _COMPARED and outcome.code not in (None, *_COMPARED):
        yield f"is no longer compared [{outcome.code}]"
    elif outcome.is_validated:
        now = {source.path: source for source in outcome.inputs}
        for source in before.inputs or ():
            if source.path not in now:
                yield f"has lost its test data {quote(source.path)}"
            elif source.has_outputs and not now[source.path].has_outputs:
                yield f"has lost the recorded outputs in {quote(source.path)}"


def _faults_gained(before: Record, outcome: Outcome) -> Iterator[str]:
    if _goes_by_warnings(before, outcome):
        known = before.warnings or frozenset()
        # A report of version 0.1 has a code for each fault of a type or of dynamic sizes.
        known |= _OF_THE_TABLES if known and before.mismatches is None else frozenset()
        if gained := sorted(_warnings(outcome) - known):
            yield f"now warns of {listing(gained)}"
    elif (before.code, outcome.code) == ("inconclusive", "mismatch"):
        yield "is wrong; before, it was inconclusive"
    elif (before.code, outcome.code) == ("mismatch", "inconclusive") and not outcome.mismatches:
        yield "no longer has any value to compare"
    elif before.code in _COMPARED and outcome.code in _COMPARED:
        yield from _growth(before, outcome)


def _growth(before: Record, outcome: Outcome) -> Iterator[str]:
    if before.mismatches is None:
        # Such a report has one number, and its seeded inputs were others than today's.
        error = outcome.largest_error or 0
        if outcome.inputs and error > _GROWTH * before.largest_error:
            yield f"has an error of {error:.3g}; before, of {before.largest_error:.3g}"
        return
    for name, now in outcome.mismatches.items():
        if (was := before.mismatches.get(name)) is None:
            yield f"is now wrong in {quote(name)} too"
        elif now.error > _GROWTH * was.error:
            yield f"has an error of {now.error:.3g} in {quote(name)}; before, of {was.error:.3g}"
        elif now.sets > was.sets:
            yield f"is wrong in {quote(name)} for {now.sets} sets; before, for {was.sets}"
        elif now.elements > _GROWTH * was.elements:
            yield f"has {now.elements:,} wrong elements in {quote(name)}; before, {was.elements:,}"


def _goes_by_warnings(before: Record, outcome: Outcome) -> bool:
    """Without a run, a warning is all that tells of a model that will not compile."""
    has_passed_twice = not before.has_failed and outcome.stage is None
    return has_passed_twice and not outcome.is_validated and before.warnings is not None


def _warnings(outcome: Outcome) -> set[str]:
    return {item.code for item in outcome.warnings}
