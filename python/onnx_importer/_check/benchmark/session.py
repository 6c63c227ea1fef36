"""One whole benchmark. A time counts only once the results agree."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from onnx_importer._backends.signature import input_types
from onnx_importer._check.benchmark import dispatches, timing
from onnx_importer._check.validate import Validation, sides
from onnx_importer._check.validate.original import Original
from onnx_importer._check.validate.runner import restated
from onnx_importer._check.validate.validation import Show
from onnx_importer._ir.sizes import Expression
from onnx_importer._ir.tensors.arrays import Array
from onnx_importer._ops import RULE_SET
from onnx_importer._pipeline import Imported, run_pipeline
from onnx_importer._rewrite.rules import Kind
from onnx_importer._support.checks import Checks
from onnx_importer._support.diagnostics import Report
from onnx_importer._support.errors import OnnxImportError
from onnx_importer._support.options import ImportOptions, Source
from onnx_importer._support.results import BenchmarkResult, DispatchTime
from onnx_importer._support.scratch import scratch_directory


def benchmark(
    source: Source,
    imported: Imported,
    options: ImportOptions,
    checks: Checks,
    threads: int,
    show: Show = lambda _: None,
) -> BenchmarkResult:
    """Every set of inputs is validated, and the first is timed."""
    with (
        scratch_directory(replace(options, keep_temps=False), Report()) as sources,
        sides(source, imported, options, checks) as (original, runner),
    ):
        runner.module_flags = dispatches.source_flags(sources)
        validation = Validation(original, imported, checks, runner, show)
        if not (verdict := validation.run(None)).passed:
            return BenchmarkResult(verdict)
        item, compiled = validation.sets[0], runner.compiled["module"]
        supplied = imported.placement.parameter_inputs
        inputs = [array for name, array in item.feeds.items() if name not in supplied]
        is_plain = threads == 1 and checks.device is None and runner.device == "local-task"
        device, feeds = (
            "local-sync" if is_plain else runner.device,
            original.with_frozen(item.feeds),
        )
        try:
            module = compiled.binary, inputs, compiled.scopes
            ours = runner.call(timing.time_module, *module, device, threads)
            theirs = runner.call(timing.time_reference, original.path, feeds, threads)
        except OnnxImportError as error:
            raise restated(error, "a run cannot be timed", "run-failed") from error
        kernels: tuple[DispatchTime, ...] = ()
        try:
            run_flags = [f"--device={device}", timing.thread_flag(threads)]
            kernels = dispatches.profile(compiled, inputs, run_flags, sources, runner.timeout)
        except OnnxImportError as error:
            imported.report.info(f"IREE gives no profile: {error}", code="no-profile")
        seconds = imported.report.seconds["compile"]
        faster = _faster_dims(original, imported, item.feeds)
        return BenchmarkResult(verdict, item.label, seconds, ours, theirs, kernels, faster)


def _faster_dims(original: Original, imported: Imported, feeds: dict[str, Array]) -> dict[str, int]:
    """Return the named sizes, if a further optimization applies once they are fixed."""
    named = {
        dim.dim_param
        for v in imported.model.file.graph.input
        for dim in v.type.tensor_type.shape.dim
    }
    dims = {
        size.label: number
        for name, known in input_types(imported.model).items()
        for size, number in zip(known.shape or (), feeds[name].shape, strict=True)
        if isinstance(size, Expression) and size.label and size.label in named
    }
    with suppress(OnnxImportError):  # such as two numbers for one name
        options = replace(original.options, dims={**original.options.dims, **dims})
        if dims:
            fixed = run_pipeline(original.source, options, Report())
            with fixed.model.file.weights:
                return dims if _optimizations(fixed) - _optimizations(imported) else {}
    return {}


def _optimizations(imported: Imported) -> set[str]:
    rules = {rule.id for rule in RULE_SET.rules if rule.kind is Kind.OPTIMIZATION}
    return rules.intersection(item.code for item in imported.report.diagnostics)
