"""Writes docs/rules.md from the rules and the support tables."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from onnx_importer._backends.support import Outcome, load_table
from onnx_importer._ops import RULE_SET
from onnx_importer._rewrite.rules import Kind, Rule
from onnx_importer._support.options import TARGET_NAMES

_PAGE = Path(__file__).parents[2] / "docs/rules.md"
_MAX_LISTED = 4
_OUTCOMES = [outcome.name.lower() for outcome in Outcome if outcome is not Outcome.UNVERIFIED]
_EXTREMES = {
    "limits": "floats near the ends of their range, or where their square or exponential ends",
    "special": "NaN and infinities",
    "empty": "a dynamic size of 0",
}


def page() -> str:
    return "\n".join(_lines()) + "\n"


def _lines() -> Iterator[str]:
    tables = [load_table(name) for name in TARGET_NAMES]
    yield "# Rules and support tables\n"
    yield "`tools/list-rules` generates this page. [Legalizing](legalizing.md) explains it.\n"
    yield "## Cells\n"
    yield from _table(
        ["Back end", "Version", *_OUTCOMES],
        (
            [table.backend, table.version, *(str(counts[word]) for word in _OUTCOMES)]
            for table in tables
            for counts in [Counter(line.split()[0] for line in table.cells.values())]
        ),
    )
    yield "An inexact cell is right except for these. In IREE, those of floats are:\n"
    inexact = [
        (cell.split()[0], line.split()[1])
        for cell, line in tables[0].cells.items()
        if line.startswith("inexact") and cell.split()[2] == "float"
    ]
    yield from _table(
        ["Inputs", "Operators"],
        (
            [words, ", ".join(sorted({name for name, stage in inexact if kind in stage}))]
            for kind, words in _EXTREMES.items()
        ),
    )
    yield "## Forms whose reproducer does not pass\n"
    yield "Each name is the code of its warning.\n"
    yield from _table(
        ["Form", "Why", *TARGET_NAMES],
        (
            [f"`{name}`", max(lines).partition(" ")[2], *(x.partition(" ")[0] for x in lines)]
            for name in sorted({name for table in tables for name in table.forms})
            for lines in [[table.forms.get(name, "") for table in tables]]
        ),
    )
    yield "## Rules\n"
    yield "`--disable-rule` takes each id.\n"
    for kind in (Kind.WORKAROUND, Kind.CANONICALIZATION, Kind.OPTIMIZATION):
        yield f"### {kind.value.capitalize()}s\n"
        rules = (rule for rule in RULE_SET.rules if rule.kind is kind)
        yield from _table(["Id", "Operators", "Without it"], sorted(map(_row, rules)))
    yield "### Decompositions\n"
    ids = sorted(rule.id for rule in RULE_SET.rules if rule.kind is Kind.DECOMPOSITION)
    yield ", ".join(f"`{rule_id}`" for rule_id in ids)


def _table(heads: list[str], rows: Iterable[list[str]]) -> Iterator[str]:
    yield f"| {' | '.join(heads)} |"
    yield "|---" * len(heads) + "|"
    yield from (f"| {' | '.join(row)} |" for row in rows)
    yield ""


def _row(rule: Rule) -> list[str]:
    names = sorted({name for _, name in rule.operators})
    symptoms = {
        "Fails": rule.fails,
        "Wrong": rule.wrong,
        "Unchecked": rule.unchecked,
        "Slow": rule.slow,
    }
    symptom = next((f"{word}: {why}" for word, why in symptoms.items() if why), "")
    seen = ", ".join(f"{name} {version}" for name, version in (rule.seen_in or {}).items())
    operators = ", ".join(names) if 0 < len(names) <= _MAX_LISTED else "several"
    return [f"`{rule.id}`", operators, f"{symptom} ({seen})" if seen else symptom]


def main() -> int:
    _PAGE.write_text(page())
    return 0
