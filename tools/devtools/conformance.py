"""Runs onnx's node suite through an importer, torch-mlir's pipeline and IREE."""

from __future__ import annotations

import argparse
import hashlib
import json
import os
import random
import re
import tempfile
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from devtools import backends, conformance_records
from devtools.conformance_records import Outcome
from devtools.isolation import Failure, run_isolated
from devtools.node_suite import Case, load_cases
from onnx_importer import ImportOptions, import_model
from onnx_importer._backends.toolchains import compile_module, iree, torch_mlir
from onnx_importer._check.validate.comparison import compare

_TIMEOUT = 120
_Step = Callable[[Case, Path, str | None], Any]  # of a case, its module and the target


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    one_of = parser.add_mutually_exclusive_group().add_argument
    one_of("--importer", choices=conformance_records.IMPORTERS, default="ours")
    one_of("--target", choices=conformance_records.TARGETS, help="lower to this dialect")
    add("--only", metavar="REGEX", default="", help="run the cases whose name matches")
    add("--numeric", metavar="N", type=int, help="give IREE only a seeded sample of N cases")
    add("--sample", metavar="N", type=int, help="run only a seeded sample of N cases")
    add("--seed", type=int, default=0)
    add("--cache", metavar="DIR", type=Path, help="reuse the results for unchanged modules")
    add("--update", action="store_true", help="record the results, and rewrite the docs' table")
    add("-j", "--jobs", type=int, default=os.cpu_count())
    add("-v", "--verbose", action="store_true", help="give the reason for each failure")
    args = parser.parse_args()

    cases = [case for case in load_cases().values() if re.search(args.only, case.name)]
    if args.sample is not None:
        cases = random.Random(args.seed).sample(cases, min(args.sample, len(cases)))
    names = [case.name for case in cases]
    count = len(names) if args.numeric is None else min(args.numeric, len(names))
    numeric = set(random.Random(args.seed).sample(names, count))
    subject = args.target or args.importer
    outcomes = run_suite(cases, subject, numeric, args.jobs, args.cache)
    if args.verbose:
        for name, outcome in outcomes.items():
            if outcome.reason:
                print(f"{name}: {outcome.lowering}, {outcome.numbers}: {outcome.reason}")
    print(conformance_records.summary(outcomes))
    if args.update:
        conformance_records.update(subject, outcomes)
        return 0
    regressions = conformance_records.regressions(subject, outcomes)
    print("\n".join(regressions))
    print(f"{len(outcomes) - len(regressions)} passed, {len(regressions)} failed")
    return int(bool(regressions))


def run_suite(
    cases: list[Case], subject: str, numeric: set[str], jobs: int, cache: Path | None
) -> dict[str, Outcome]:
    # Loaded once here, not in every child.
    import iree.compiler.tools
    import iree.runtime  # noqa: F401
    import onnx.reference.ops
    import onnx_shape_inference  # noqa: F401
    import torch_mlir.tools.import_onnx.__main__  # noqa: F401

    target = subject if subject in conformance_records.TARGETS else None
    import_model(load_cases()["abs"].model)
    onnx.reference.ops.load_op("", "Abs", 13)

    with tempfile.TemporaryDirectory() as directory:
        modules = {case.name: Path(directory, f"{case.name}.mlir") for case in cases}

        def stage(step: _Step, chosen: Iterable[Case]) -> dict[str, Any]:
            tasks = {c.name: partial(step, c, modules[c.name], target) for c in chosen}
            return dict(run_isolated(tasks, jobs, _TIMEOUT))

        def cached_stage(step: _Step, chosen: list[Case]) -> dict[str, Any]:
            if cache is None:
                return stage(step, chosen)
            (cache / subject).mkdir(parents=True, exist_ok=True)
            files = {c.name: cache / subject / _cache_key(step, c, modules[c.name]) for c in chosen}
            for name, result in stage(
                step, (c for c in chosen if not files[c.name].exists())
            ).items():
                files[name].write_text(json.dumps([isinstance(result, Failure), result]))
            stored = {name: json.loads(file.read_text()) for name, file in files.items()}
            return {name: Failure(*r) if failed else r for name, (failed, r) in stored.items()}

        imports = stage(_import_theirs if subject == "torch-mlir" else _import_ours, cases)
        imported = [case for case in cases if not isinstance(imports[case.name], Failure)]
        lowerings = cached_stage(_lower, imported)
        # Without a target IREE starts from the import, and so may take what does not lower.
        ready = [c for c in imported if not (target and isinstance(lowerings[c.name], Failure))]
        runs = cached_stage(_run, [case for case in ready if case.name in numeric])
    return {
        case.name: _outcome(case, imports[case.name], lowerings, runs, case.name in numeric)
        for case in cases
    }


def _cache_key(step: _Step, case: Case, module: Path) -> str:
    return f"{case.name}{step.__name__}_{hashlib.sha256(module.read_bytes()).hexdigest()[:16]}"


def _import_ours(case: Case, module: Path, target: str | None) -> list[str]:
    result = import_model(case.model, ImportOptions(target=target))
    result.save(module)
    return [item.message for item in result.diagnostics if item.severity == "warning"]


def _import_theirs(case: Case, module: Path, _: str | None) -> list[str]:
    from torch_mlir.tools.import_onnx import __main__ as theirs

    with tempfile.TemporaryDirectory(dir=module.parent) as directory:
        model = Path(directory, "model.onnx")
        onnx.save(case.model, model)
        theirs.main(theirs.parse_arguments([str(model), "-o", str(module)]))
    return []


def _lower(_: Case, module: Path, target: str | None) -> None:
    if target is None:
        backends.lower(module)
    else:
        torch_mlir.lower(module, module.with_suffix(".lowered"), target)


def _run(case: Case, module: Path, target: str | None) -> str:
    """Return how the results differ from the expected ones, or "" if they do not."""
    binary = module.with_suffix(".vmfb")
    compile_module(target, module, binary)
    constants = {tensor.name for tensor in case.model.graph.initializer}
    pairs = zip(case.model.graph.input, case.inputs, strict=False)
    results = iree.run_module(binary, [array for v, array in pairs if v.name not in constants])
    binary.unlink()
    for index, (result, expected) in enumerate(zip(results, case.outputs, strict=True)):
        difference = compare(result, np.asarray(expected))
        if not difference.matches:
            return f"output {index}: {difference}"
    return ""


def _outcome(
    case: Case, imported: Any, lowerings: dict[str, Any], runs: dict[str, Any], was_run: bool
) -> Outcome:
    if isinstance(imported, Failure):
        return Outcome("refused", "fails" if was_run else "not run", imported.reason)
    lowered, ran = lowerings[case.name], runs.get(case.name)
    reasons = [item.reason for item in (ran, lowered) if isinstance(item, Failure)]
    if not was_run:
        numbers = "not run"
    elif ran is None or isinstance(ran, Failure):
        numbers = "fails"
    elif ran:
        numbers = "random" if case.is_random else "wrong"
        reasons.insert(0, ran)
    else:
        numbers = "matches"
    reasons += [f"warned: {warning}" for warning in imported]
    return Outcome(
        "imports" if isinstance(lowered, Failure) else "lowers", numbers, " | ".join(reasons)
    )
