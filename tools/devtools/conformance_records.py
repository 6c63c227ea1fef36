"""The recorded outcome of each node case, and the docs' table that is made from them."""

from __future__ import annotations

import csv
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from devtools.node_suite import load_cases

IMPORTERS = ("ours", "torch-mlir")
TARGETS = ("linalg", "tosa", "stablehlo")
_SUBJECTS = IMPORTERS + TARGETS
_ROOT = Path(__file__).parents[2]
_RECORDS = _ROOT / "tools/conformance-expected.csv"
_TABLE = _ROOT / "docs/operators.md"
_LOWERING_ORDER = ("refused", "imports", "lowers")


class Outcome(NamedTuple):
    lowering: str  # refused, imports or lowers
    numbers: str  # matches, wrong, random, fails or not run
    reason: str = ""


def read() -> dict[str, dict[str, Outcome]]:
    records: dict[str, dict[str, Outcome]] = {subject: {} for subject in _SUBJECTS}
    if _RECORDS.exists():
        with _RECORDS.open(newline="") as file:
            for row in csv.DictReader(file):
                for name in _SUBJECTS:
                    records[name][row["case"]] = Outcome(row[name], row[f"{name} in IREE"])
    return records


def summary(outcomes: Mapping[str, Outcome]) -> str:
    imports, lowers, matches, wrong = _counts(outcomes.values())
    run = sum(outcome.numbers != "not run" for outcome in outcomes.values())
    return (
        f"{len(outcomes)} cases: {imports} import and {lowers} lower. "
        f"Of {run} given to IREE, {matches} match and {wrong} are wrong."
    )


def _counts(outcomes: Iterable[Outcome]) -> tuple[int, int, int, int]:
    seen = Counter(word for outcome in outcomes for word in outcome[:2])
    return seen["imports"] + seen["lowers"], seen["lowers"], seen["matches"], seen["wrong"]


def regressions(subject: str, outcomes: Mapping[str, Outcome]) -> list[str]:
    recorded, found = read()[subject], []
    for name, now in outcomes.items():
        before = recorded.get(name)
        if before is None:
            found.append(f"{name}: has no recorded outcome")
        elif (
            _LOWERING_ORDER.index(now.lowering) < _LOWERING_ORDER.index(before.lowering)
            or (before.numbers == "matches" and now.numbers not in ("matches", "not run"))
            or (now.numbers == "wrong" and before.numbers != "wrong")
        ):
            found.append(f"{name}: was {before[:2]}, is {now[:2]}: {now.reason}")
    return found


def update(subject: str, outcomes: Mapping[str, Outcome]) -> None:
    records, blank = read(), Outcome("refused", "not run")
    for name, outcome in outcomes.items():
        if outcome.numbers == "not run":
            outcome = outcome._replace(numbers=records[subject].get(name, blank).numbers)
        records[subject][name] = outcome
    with _RECORDS.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(
            ["case", *(f"{n}{suffix}" for n in _SUBJECTS for suffix in ("", " in IREE"))]
        )
        for case in load_cases():
            writer.writerow(
                [case, *(w for n in _SUBJECTS for w in records[n].get(case, blank)[:2])]
            )
    _TABLE.write_text(operator_table())


def operator_table() -> str:
    records = read()
    groups: dict[str, list[str]] = defaultdict(list)
    for case in load_cases().values():
        groups[case.operator].append(case.name)
    lines = [
        "# Operators",
        "",
        "onnx's node cases by operator, written by `tools/conformance --update`. Each figure in",
        "brackets is for torch-mlir's importer. The last three columns count the cases that reach",
        "that dialect, then those that match. [Conformance](conformance.md) gives the method.",
        "",
        "| Operator | Cases | Import | Lower | Match in IREE | Wrong in IREE "
        "| linalg | TOSA | StableHLO |",
        "|---|--:|--:|--:|--:|--:|--:|--:|--:|",
    ]
    for operator, names in {"**All**": list(load_cases()), **dict(sorted(groups.items()))}.items():
        ours, theirs = (_counts(records[n][name] for name in names) for n in IMPORTERS)
        cells = [f"{a} ({b})" for a, b in zip(ours, theirs, strict=True)]
        for target in TARGETS:
            _, lowers, matches, _ = _counts(records[target][name] for name in names)
            cells.append(f"{lowers}, {matches}")
        lines.append(f"| {operator} | {len(names)} | {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"
