"""Runs a batch, and says what came of it."""

from __future__ import annotations

import argparse
import os
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from onnx_importer._cli.batch import reports
from onnx_importer._cli.batch.baseline import Baseline, Changes
from onnx_importer._cli.batch.job import Outcome
from onnx_importer._cli.batch.plan import Job, plan_jobs, shard
from onnx_importer._cli.batch.pool import Pool
from onnx_importer._cli.startup import Stopped
from onnx_importer._cli.terminal import ProgressBar, is_shown, private_values, say
from onnx_importer._cli.times import describe_ratio
from onnx_importer._support.diagnostics import Report
from onnx_importer._support.errors import OnnxImportError, counted, listing, os_errors, quote
from onnx_importer._support.options import ImportOptions
from onnx_importer._support.packages import require_extra
from onnx_importer._support.scratch import scratch_directory


def import_many(args: argparse.Namespace) -> None:
    plan = plan_jobs([args.input_file, *args.more_inputs], args.output_dir, _suffix(args))
    jobs = plan.jobs if args.shard is None else shard(plan.jobs, *args.shard)
    if args.validate or args.benchmark or args.reduce is not None:
        require_extra(
            "--validate" if args.validate else "--reduce" if args.reduce else "--benchmark"
        )
    elif args.compile:
        require_extra("--compile", needs_reference=False)
    baseline = Baseline(args.baseline, plan) if args.baseline else None
    if baseline is not None:
        baseline.require_match(jobs)
    if (
        args.dim
        or args.distinct_dim
        or args.input_shape
        or args.freeze_input
        or args.from_values
        or args.to_values
    ):
        from onnx_importer._cli.batch.model_flags import require_names

        require_names((job.model for job in plan.jobs), args)
    _prepare_outputs(args, plan.jobs)
    start = time.perf_counter()
    finished: dict[Job, Outcome] = {}
    try:
        _run(args, jobs, finished)
    except (Stopped, KeyboardInterrupt):
        _conclude(args, [finished[j] for j in jobs if j in finished], baseline, is_partial=True)
        raise
    outcomes = [finished[job] for job in jobs]
    changes, fatal = _conclude(args, outcomes, baseline, is_partial=False)
    failed = [quote(outcome.job.model) for outcome in outcomes if outcome.stage is not None]
    if not args.quiet and (lines := reports.summary(outcomes, changes)):
        say("\n".join(lines))
    verb = "inspected" if args.inspect else "imported"
    totals = (
        f"{verb} {len(outcomes) - len(failed):,} of {counted(len(outcomes), 'model')} "
        f"in {time.perf_counter() - start:.1f} s"
    )
    if baseline is not None:
        totals += f"; {len(fatal) or 'none'} worse than the baseline"
        totals += f": {listing(list(map(quote, fatal)))}" if fatal else ""
    elif failed:
        totals += f"; {len(failed):,} failed: {listing(failed)}"
    if fatal:
        raise OnnxImportError(totals, code="batch-failed")
    if not args.quiet:
        say(totals)


def _suffix(args: argparse.Namespace) -> str:
    if args.inspect:
        return ".inspection.json" if args.json else ".inspection.txt"
    return ".vmfb" if args.compile else ".mlirbc" if args.emit_bytecode else ".mlir"


def _run(args: argparse.Namespace, jobs: Sequence[Job], outcomes: dict[Job, Outcome]) -> None:
    # One directory above all the workers' own, so that a killed worker leaves nothing.
    temps = ImportOptions(temp_dir=args.temp_dir, keep_temps=args.keep_temps)
    with (
        scratch_directory(temps, Report(lambda item: say(str(item)))) as scratch,
        ProgressBar("importing", unit="model", enabled=not args.quiet) as bar,
    ):
        shared = argparse.Namespace(**vars(args) | {"temp_dir": scratch, "more_inputs": []})
        with closing(Pool(shared, jobs)) as pool:
            for outcome in pool.run(args.jobs or 1):
                outcomes[outcome.job] = outcome
                if lines := _messages(outcome, args):
                    bar.close()
                    say("\n".join(lines))
                bar.update(len(outcomes), len(jobs))


def _prepare_outputs(args: argparse.Namespace, jobs: Sequence[Job]) -> None:
    """Refuse now what could not be written after all the work."""
    for directory in filter(None, (args.output_dir, args.reduce)):
        with os_errors(f"create {quote(directory)}"):
            directory.mkdir(parents=True, exist_ok=True)
    if args.reduce is not None:
        models = {os.path.realpath(job.model) for job in jobs}
        if any(os.path.realpath(args.reduce / f"{job.stem}.onnx") in models for job in jobs):
            message = "the reduced models would replace the originals\nName another directory."
            raise OnnxImportError(message, code="bad-output")
    for path, suffix in ((args.report, ".json"), (args.junit, ".xml")):
        if path is not None:
            _require_writable(path, suffix, jobs)
            if os.path.exists(path) and any(map(path.samefile, args.baseline)):
                raise OnnxImportError(
                    f"the report would replace the baseline {quote(path)}, which this run reads\n"
                    "Name another file.",
                    code="bad-output",
                )
    if args.report and args.junit and os.path.realpath(args.report) == os.path.realpath(args.junit):
        raise OnnxImportError("--report and --junit name the same file", code="bad-output")


def _require_writable(path: Path, suffix: str, jobs: Sequence[Job]) -> None:
    from onnx_importer._write import Destination

    with Destination(path) as trial, trial.errors():
        if not trial.is_file:
            return
        trial.open(binary=False)
    # The models' data files are not known here, but none of those has such a suffix.
    if path.exists():
        is_model = any(os.path.exists(job.model) and path.samefile(job.model) for job in jobs)
        if is_model or (path.stat().st_size and path.resolve().suffix != suffix):
            raise OnnxImportError(
                f"the report would replace {quote(path)}\nName another {suffix} file.",
                code="bad-output",
            )


def _conclude(
    args: argparse.Namespace, outcomes: list[Outcome], baseline: Baseline | None, is_partial: bool
) -> tuple[Changes, dict[str, str]]:
    """Write the reports. Return the changes, and the models that fail the run, with any reason."""
    if baseline is None:
        changes, fatal = Changes(), {o.job.name: "" for o in outcomes if o.stage is not None}
    else:
        changes = baseline.compare(outcomes)
        fatal = changes.worse
    if args.report is not None or args.junit is not None:
        from onnx_importer._write import write_file

        if args.report is not None:
            write_file(args.report, reports.json_report(outcomes, args, is_partial))
        if args.junit is not None:
            write_file(args.junit, reports.junit_report(outcomes, fatal, is_partial))
    return changes, fatal


def _messages(outcome: Outcome, args: argparse.Namespace) -> list[str]:
    lines = [str(item) for item in outcome.diagnostics if is_shown(item, args)]
    if outcome.error is not None:
        lines.append(f"error: {outcome.error}")
    elif args.verbose:
        lines.append(f"imported in {outcome.seconds:.3f} s")
    if outcome.run_seconds and outcome.reference_seconds and not (args.quiet or args.verbose):
        lines.append(describe_ratio(outcome.run_seconds, outcome.reference_seconds))
    if outcome.reduced is not None and not args.quiet:
        lines.append(f"reduced to {quote(outcome.reduced)}")
    if outcome.private_tensors:
        lines.append(private_values(outcome.private_tensors))
    return [f"{quote(outcome.job.model)}: {line}" for line in lines]
