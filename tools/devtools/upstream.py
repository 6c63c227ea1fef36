"""Writes a bug report for each workaround: its reproducer as MLIR, arrays and a script."""

from __future__ import annotations

import argparse
import re
from collections.abc import Sequence
from pathlib import Path

from devtools.oracle import Oracle
from devtools.reproducers import NAMES, Reproducer
from onnx_importer._check.reduce.bug_report import BugReport
from onnx_importer._check.reduce.judge import Failure
from onnx_importer._ops import RULE_SET
from onnx_importer._pipeline import run_pipeline
from onnx_importer._rewrite.rules import Kind, Rule
from onnx_importer._support.checks import Checks
from onnx_importer._support.diagnostics import Report
from onnx_importer._support.options import ImportOptions
from onnx_importer._write import write_files

_SECONDS = 60


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="gets a folder for each")
    parser.add_argument("--only", metavar="REGEX", default="", help="of the rules' ids")
    args = parser.parse_args(argv)
    for rule in RULE_SET.rules:
        if rule.kind is Kind.WORKAROUND and rule.id in NAMES and re.search(args.only, rule.id):
            print(write_report(rule, args.directory / rule.id))
    return 0


def write_report(rule: Rule, folder: Path) -> Path:
    reproducer = Reproducer(rule.id)
    target = reproducer.target or next(iter(rule.seen_in or ["iree"]))
    options = ImportOptions(target=target, disabled_rules=[rule.id], check=reproducer.check)
    references = list(Oracle(reproducer.model).results(reproducer.feeds)) or [[]]
    expected = references[-reproducer.is_judged_by_onnx]
    # As if it had timed out, so that the script also ends for a fault that is a hang.
    failure = Failure("timed-out", rule.reason, "", frozenset(), "run", expected=expected)
    imported, report = (
        run_pipeline(reproducer.model, options, Report()),
        BugReport(folder / "least"),
    )
    files = report.contents(
        imported, options, Checks(iree_flags=reproducer.flags), reproducer.feeds, failure, _SECONDS
    )
    folder.mkdir(parents=True, exist_ok=True)
    write_files(files, is_binary=True)
    report.finish(files)
    return report.script
