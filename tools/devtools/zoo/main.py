"""Builds or fetches models, runs each with two sets of sizes, and checks the recorded outcomes."""

from __future__ import annotations

import argparse
import csv
import os
import random
import re
import resource
import signal
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from devtools.isolation import Failure, run_isolated
from devtools.search.packs import Verdict
from devtools.settings import SETTINGS
from devtools.zoo import environment
from devtools.zoo.catalog import ENTRIES
from devtools.zoo.judge import IMPORTERS, OUTCOMES, judge

RECORD = Path(__file__).resolve().parents[2] / "zoo-expected.csv"
_SECONDS = 900
_MEMORY_BYTES = 8 << 30  # for each process
Outcomes = dict[str, dict[str, str]]  # by model, then by importer or setting


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "--dir", type=Path, default=Path("build/zoo"), help="for the exporters, models and verdicts"
    )
    add("--only", metavar="REGEX", default="", help="such as 'bert|.dynamo'")
    add("--sample", metavar="N", type=int, help="take this many, always the same")
    add("--importer", choices=IMPORTERS, default="ours")
    add("--setting", choices=SETTINGS, default="default", help="the device, or IREE's flags")
    add("--export-only", action="store_true")
    add("--update", action="store_true", help="record the outcomes")
    add("-j", "--jobs", type=int, default=os.cpu_count())
    args = parser.parse_args(argv)
    if args.setting != "default" and args.importer != "ours":
        parser.error("a setting is recorded for our importer only")
    column = args.importer if args.setting == "default" else args.setting
    # The children are in groups of their own, which only an unwinding parent ends.
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    entries = [entry for entry in ENTRIES if re.search(args.only, entry.name)]
    if args.sample is not None:
        entries = sorted(random.Random(0).sample(entries, min(args.sample, len(entries))))
    directory = args.dir.resolve()
    environment.make_missing(entries, directory, args.jobs)
    if args.export_only:
        return 0
    resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_BYTES, _MEMORY_BYTES))
    tasks = {
        entry.name: partial(
            judge,
            directory / "models" / f"{entry.name}.onnx",
            args.importer,
            SETTINGS[args.setting],
            directory / "verdicts" / ("" if args.setting == "default" else args.setting),
        )
        for entry in entries
    }
    recorded, counts, worse = read_record(), Counter[str](), 0
    for name, verdict in run_isolated(tasks, args.jobs, _SECONDS):
        if isinstance(verdict, Failure):
            print(f"{name}: not judged: {verdict.reason}", flush=True)
            worse += 1
            continue
        before = recorded.setdefault(name, {}).get(column) or verdict.outcome
        recorded[name][column] = verdict.outcome
        counts[verdict.outcome] += 1
        worse += not verdict.is_good and OUTCOMES.index(verdict.outcome) < OUTCOMES.index(before)
        if not (verdict.is_good and Verdict(before).is_good):
            change = f" (recorded: {before})" if before != verdict.outcome else ""
            print(f"{name}: {verdict.outcome}{change} {verdict.detail[:300]}", flush=True)
    if args.update:
        _write_record(recorded)
    architectures = len({entry.architecture for entry in entries})
    totals = ", ".join(f"{outcome}: {count}" for outcome, count in counts.most_common())
    print(f"{len(entries)} models of {architectures} architectures. {totals}")
    print(f"{len(entries) - worse} passed, {worse} failed")
    return int(bool(worse))


def read_record() -> Outcomes:
    with RECORD.open(newline="") as file:
        return {row.pop("model"): row for row in csv.DictReader(file)}


def _write_record(outcomes: Outcomes) -> None:
    with RECORD.open("w", newline="") as file:
        writer = csv.DictWriter(
            file, ["model", *IMPORTERS, *list(SETTINGS)[1:]], lineterminator="\n"
        )
        writer.writeheader()
        names = sorted(entry.name for entry in ENTRIES)
        writer.writerows({"model": name, **outcomes.get(name, {})} for name in names)
