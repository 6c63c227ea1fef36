"""Words what --benchmark has found."""

from __future__ import annotations

import shlex

from onnx_importer._support.errors import counted, listing, printable, quote, shorten
from onnx_importer._support.results import BenchmarkResult

_KERNELS_SHOWN = 10


def describe_ratio(ours: float, theirs: float) -> str:
    times = f"IREE {1e3 * ours:,.3f} ms, ONNX Runtime {1e3 * theirs:,.3f} ms"
    return f"{times}: {ours / theirs:.2f} times its time"


def describe_times(result: BenchmarkResult, threads: int) -> list[str]:
    ours, theirs = result.run_seconds, result.reference_seconds
    if ours is None or theirs is None:
        return []
    lines = [
        f"compiled in {result.compile_seconds:.1f} s",
        f"timed on {counted(threads, 'thread')}, for {result.inputs}",
        describe_ratio(ours, theirs),
    ]
    lines += ["share  calls  kernel, and its nodes"] * bool(result.dispatches)
    for item in result.dispatches[:_KERNELS_SHOWN]:
        kernel = shorten(printable(item.name.rpartition("$async_")[2]), 70)
        lines.append(f"{item.share:5.0%} {item.calls:6,}  {kernel}")
        if item.nodes:
            lines.append(
                f"{'':14}{listing(item.operators, 4)}: {listing([*map(quote, item.nodes)], 2)}"
            )
    if rest := result.dispatches[_KERNELS_SHOWN:]:
        share, calls = sum(item.share for item in rest), sum(item.calls for item in rest)
        lines.append(f"{share:5.0%} {calls:6,}  {counted(len(rest), 'other kernel')}")
    if result.faster_dims:
        flags = (
            word
            for name, size in result.faster_dims.items()
            for word in ("--dim", f"{name}={size}")
        )
        lines.append(f"Fixed sizes open a faster form: {printable(shlex.join(flags))}")
    return lines
