"""Measures a back end's support table, or checks the one that is there."""

from __future__ import annotations

import argparse
import dataclasses
import json
import os
import pickle
import random
import re
import resource
import signal
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from importlib import metadata
from pathlib import Path

from devtools import lowerings, reproducers
from devtools.isolation import Failure, run_isolated
from devtools.settings import Setting
from devtools.support.samples import (
    DTYPE_CODES,
    FLIPPED,
    MEASURED,
    cell_for,
    cells_of,
    draw_samples,
    make_sample,
)
from devtools.support.trials import Bench, Result, Trial, digest_of, in_batches
from onnx_importer._backends.support import TABLES, Cell, Outcome, Table, load_table
from onnx_importer._backends.targets import TARGETS
from onnx_importer._ir.nodes import Operator
from onnx_importer._ops import RULE_SET
from onnx_importer._rewrite.operators import as_operator
from onnx_importer._support.options import TARGET_NAMES

_MEMORY_BYTES = 4 << 30  # for each process
_MOST_CHANGED = 60  # that a check compiles
# On a GPU: one of the module's own checks, and a run with a tensor that has no elements.
_NOT_OF_THE_CELL = r"it stopped: \w+ node '|an empty buffer range"
FORM_NAMES = {name for form in RULE_SET.forms for name in (form.name, *form.apart)}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("backends", nargs="*", metavar="BACKEND", help=f"any of {', '.join(filter(None, TARGETS))}")
    add("--only", metavar="REGEX", default="", help="measure only the operators that match")
    add("--types", metavar="REGEX", default="", help="and only their cells whose types match")
    add("--same-samples", action="store_true", help="take the last run's, if no form has changed")
    add("--opsets", action="store_true", help="find again from which opset each operator lowers")
    add("--check", metavar="N", type=int, help="compile the cells whose MLIR changed, and N others")
    add(
        "--record",
        action="store_true",
        help="with --check, keep the digests of those that pass",
    )
    add("--seed", help="which others; by default that changes with the source")
    add("--cache", metavar="DIR", type=Path, default=Path("build/support"))
    add("-v", "--verbose", action="store_true", help="give the reason for each failure")
    add("-j", "--jobs", type=int, default=os.cpu_count())
    args = parser.parse_args(argv)
    # The children are in groups of their own, which only an unwinding parent ends.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_BYTES, _MEMORY_BYTES))
    _load_libraries()
    benches = [Bench(load_table(x), args.cache, args.jobs) for x in args.backends or TARGET_NAMES]
    for gpu in (bench for bench in benches if bench.table.base):
        if args.check is not None:
            parser.error(f"--check is not for {gpu.table.backend}: measure it again, and compare")
        _measure_gpu(gpu, partial(_is_chosen, args.only, args.types), args.verbose)
    if not (benches := [bench for bench in benches if not bench.table.base]):
        return 0
    if args.check is not None:
        seed = args.seed or source_digest()
        counts = [_check(bench, args.check, seed, args.record) for bench in benches]
        passed, failed = map(sum, zip(*counts, strict=True))
        print(f"{passed} passed, {failed} failed")
        return int(bool(failed))
    for bench in benches:
        _settle_forms(bench, args.only, args.opsets)
    settled = [
        name for name in FORM_NAMES if all(name in load_table(x).forms for x in TARGET_NAMES)
    ]
    trials = _draw(args.only, settled, args.cache / "samples", args.same_samples, args.jobs)
    for bench in benches:
        _measure(bench, trials, partial(_is_chosen, args.only, args.types), args.verbose)
    return 0


def _load_libraries() -> None:
    """Once here, and not in every child."""
    import iree.compiler.tools
    import iree.runtime  # noqa: F401
    import onnx.reference.ops
    import torch_mlir.dialects.torch  # noqa: F401
    from onnx_shape_inference import registry

    registry.collect()
    onnx.reference.ops.load_op("", "Abs", 13)


@cache
def _reproducer_trials() -> list[Trial]:
    """One that is named for a form tries that form. Any other of one node is a further sample."""
    rule_ids, trials = {rule.id for rule in RULE_SET.rules}, []
    for name in (name for name in reproducers.NAMES if name not in rule_ids):
        cells = cells_of(sample := make_sample(name))
        if name in FORM_NAMES:
            operators = {cell.operator for cell in cells if cell.form == name}
            own = sorted(
                (c for c in cells if c.operator in operators), key=lambda c: c.form != name
            )
            if not own:
                sys.exit(f"error: the reproducer {name} has no node of that form")
            trials.append(Trial(name, tuple(own)))
        elif len(sample.model.graph.node) == len(cells) == 1:
            trials.append(Trial(name, tuple(cells)))
    return trials


def _settle_forms(bench: Bench, only: str, probes_opsets: bool) -> None:
    """A form whose reproducer does not pass needs no other sample."""
    table = bench.table
    package = "iree-base-compiler" if table.backend == "iree" else "torch-mlir"
    table.version = re.sub(r"(\.0)+$", "", metadata.version(package))
    if probes_opsets and table.opsets:
        table.opsets.clear()
        table.opsets.update(lowerings.probe(table.backend))
    trials = [trial for trial in _reproducer_trials() if trial.key in FORM_NAMES]
    trials = [t for t in trials if any(re.search(only, cell.operator[1]) for cell in t.cells)]
    results = bench.run(bench.modules(trials))
    for name in {trial.key for trial in trials} | (table.forms.keys() - FORM_NAMES):
        table.forms.pop(name, None)
    for trial, result in results.items():
        if result.outcome is not Outcome.PASSES:
            why = reproducers.Reproducer(trial.key).model.doc_string
            table.forms[trial.key] = f"{result.outcome.name.lower()} {why}"
    _write(table)


def _draw(only: str, settled: list[str], file: Path, reuses: bool, jobs: int) -> list[Trial]:
    names = [name for name in MEASURED if re.search(only, name.removeprefix("ms."))]
    drawn = pickle.loads(file.read_bytes()) if file.exists() else {}
    missing = [name for name in names if not reuses or not isinstance(drawn.get(name), dict)]
    drawn |= run_isolated({x: partial(draw_samples, x, settled) for x in missing}, jobs, 900)
    file.write_bytes(pickle.dumps(drawn))
    drawn = {name: drawn[name] for name in names}
    if lost := [f"{name}: {x.reason}" for name, x in drawn.items() if isinstance(x, Failure)]:
        sys.exit("\n".join(["error: some samples cannot be drawn:", *lost]))
    trials = [Trial(key, (cell,)) for name in names for key, cell in drawn[name].items()]
    written = (t for t in _reproducer_trials() if len(t.cells) == 1)
    return [*trials, *(trial for trial in written if re.search(only, trial.cells[0].operator[1]))]


def _is_chosen(operators: str, types: str, cell: str) -> bool:
    operator, _, dtypes, _ = cell.split()
    return bool(re.search(operators, operator.rpartition(".")[2]) and re.search(types, dtypes))


def _measure(
    bench: Bench, trials: list[Trial], is_chosen: Callable[[str], bool], is_verbose: bool
) -> None:
    """A sample may hold other nodes, whose rewrites follow from the table. So it takes rounds."""
    table = bench.table
    trials = [_with_base(trial) for trial in trials if trial.cells[0].form not in table.forms]
    tried = {trial.key for trial in trials}
    for _ in range(4):
        trials = [trial for trial in trials if is_chosen(str(trial.cells[0]))]
        by_cell: dict[str, list[tuple[Trial, Result]]] = {}
        for trial, result in bench.run(bench.modules(trials)).items():
            by_cell.setdefault(str(trial.cells[0]), []).append((trial, result))
        lines = {cell: _line(results) for cell, results in by_cell.items()}
        others = {c: x for c, x in table.cells.items() if not is_chosen(c)}
        is_stable = _outcomes(table.cells) == _outcomes(others | lines)
        table.cells.clear()
        table.cells.update(others | lines)
        _write(table)
        siblings = _siblings(by_cell, tried, bench.jobs)
        if is_stable and not siblings:
            break
        trials += siblings
    for cell, results in sorted(by_cell.items()) if is_verbose else ():
        for trial, result in (pair for pair in results if pair[1].outcome is not Outcome.PASSES):
            what = f"{result.outcome.name.lower()} {result.stage} {trial.key}"
            print(f"{table.backend} {cell}: {what} {result.detail}")
    counts = Counter(_outcomes(table.cells).values())
    print(
        f"{table.backend}: {', '.join(f'{n} {word}' for word, n in counts.most_common())}",
        flush=True,
    )


def _measure_gpu(bench: Bench, is_chosen: Callable[[str], bool], is_verbose: bool) -> None:
    """Try each cell that is legal on the CPU, with the sample that stands for it there."""
    table = bench.table
    trials = [t for t in _legal_trials(load_table(table.base)) if is_chosen(str(t.cells[0]))]
    results = bench.run(bench.modules(trials))
    worse = {
        trial: result
        for trial, result in results.items()
        if result.outcome > Outcome.INEXACT and not re.search(_NOT_OF_THE_CELL, result.detail)
    }
    tried = {str(trial.cells[0]) for trial in results}  # a sample that is refused tells nothing
    if not (runs := Setting(table.backend).runs):  # what a device has shown stands without it
        tried -= {cell for cell, line in table.cells.items() if line.split()[1] != "compile"}
    table.cells = {cell: line for cell, line in table.cells.items() if cell not in tried}
    table.cells |= {str(trial.cells[0]): _line([(trial, x)]) for trial, x in worse.items()}
    _write(table)
    for trial, result in worse.items() if is_verbose else ():
        print(f"{trial.cells[0]}: {result.outcome.name.lower()} {trial.key} {result.detail}")
    verb = "do worse than on the CPU" if runs else "do not compile. Its device is not here."
    print(f"{table.backend}: {len(worse)} of {len(results)} cells {verb}")


def _siblings(
    by_cell: dict[str, list[tuple[Trial, Result]]], tried: set[str], jobs: int
) -> list[Trial]:
    """Try what has failed in one cell in those that still pass: with other sizes, and types."""
    passing = {
        results[0][0].cells[0]: results[0][0].key
        for results in by_cell.values()
        if all(result.outcome <= Outcome.INEXACT for _, result in results)
    }
    tasks = {}
    for trial, result in (pair for results in by_cell.values() for pair in results):
        cell, keys = trial.cells[0], []
        if result.outcome <= Outcome.INEXACT or result.stage == "as-in-iree":
            continue
        kin = [other for other in passing if other[:2] == cell[:2] and other.sizes != "empty"]
        if FLIPPED not in trial.key and any(other.dtypes == cell.dtypes for other in kin):
            keys.append(trial.key + FLIPPED)
        for other in (x for x in kin if x.sizes == cell.sizes and "/" in passing[x]):
            keys.append(trial.key.replace("float,float", passing[other].split("/")[2]))
        tasks |= {key: partial(_cell_of, key, cell.operator) for key in keys if key not in tried}
    tried |= tasks.keys()
    found = ((key, cell) for key, cell in in_batches(tasks, jobs) if isinstance(cell, Cell))
    return [
        Trial(key, (cell,))
        for key, cell in sorted(found)
        if cell in passing and cell.sizes != "empty"
    ]


def _cell_of(key: str, operator: Operator) -> Cell | None:
    return None if (found := cell_for(key, operator)) is None else found[1]


def _with_base(trial: Trial) -> Trial:
    """An empty sample lies in a cell of its type too."""
    cell = trial.cells[0]
    if cell.sizes != "empty":
        return trial
    rest = (x for x in cells_of(make_sample(trial.key), cell.operator) if x != cell)
    return Trial(trial.key, (cell, *rest))


def _line(results: Sequence[tuple[Trial, Result]]) -> str:
    """The sample that did worst stands for the cell."""
    trial, result = max(results, key=lambda pair: pair[1].outcome)
    is_partial = result.outcome is Outcome.FAILS and any(
        r.outcome < Outcome.FAILS for _, r in results
    )
    outcome = Outcome.PARTIAL if is_partial else result.outcome
    return f"{outcome.name.lower()} {result.stage} {result.digest} {trial.key}"


def _parse(cell: str) -> Cell:
    operator, form, dtypes, sizes = cell.split()
    codes = tuple(DTYPE_CODES[name] for name in dtypes.split(",") if name != "any")
    return Cell(as_operator(operator), form, codes, sizes)  # type: ignore[arg-type]


def _outcomes(lines: dict[str, str]) -> dict[str, str]:
    return {cell: line.partition(" ")[0] for cell, line in lines.items()}


def _write(table: Table) -> None:
    text = json.dumps(dataclasses.asdict(table), indent=0, sort_keys=True)
    (TABLES / f"{table.backend}.json").write_text(text + "\n")


def _legal_trials(table: Table) -> dict[Trial, list[str]]:
    legal = {
        c: line.split() for c, line in table.cells.items() if line.startswith(("pass", "inex"))
    }
    return {_with_base(Trial(line[3], (_parse(cell),))): line for cell, line in legal.items()}


def _check(bench: Bench, count: int, seed: str, records: bool) -> tuple[int, int]:
    """Return how many of the legal cells that were compiled pass, and how many do not."""
    table = bench.table
    trials = _legal_trials(table)
    modules = bench.modules(list(trials))
    changed = [trial for trial, text in modules.items() if digest_of(text) != trials[trial][2]]
    if len(changed) > _MOST_CHANGED and not records:
        print(f"{table.backend}: the MLIR of {len(changed)} cells has changed. Add --record.")
        return 0, 1
    chosen = [*changed, *random.Random(seed).sample(list(modules), count)]
    results = bench.run({trial: modules[trial] for trial in chosen})
    worse = {trial: result for trial, result in results.items() if result.outcome > Outcome.INEXACT}
    for trial, result in worse.items():
        print(f"{table.backend} {trial.cells[0]}: {result.stage}, for {trial.key}: {result.detail}")
    for trial in changed if records else ():
        outcome, stage, _, key = trials[trial]
        if results[trial].outcome <= Outcome[outcome.upper()]:
            table.cells[str(trial.cells[0])] = (
                f"{outcome} {stage} {digest_of(modules[trial])} {key}"
            )
    if records:
        _write(table)
    return len(results) - len(worse), len(worse)


@cache
def source_digest() -> str:
    files: Iterable[Path] = sorted(TABLES.parents[1].rglob("*.py"))
    return digest_of("".join(path.read_text() for path in files))
