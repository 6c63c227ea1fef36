"""Times one side. These functions run in a worker."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from onnx_importer._backends.toolchains import iree
from onnx_importer._ir.tensors.arrays import Array

_SECONDS, _FEWEST_RUNS = 1.0, 3


def time_module(
    binary: Path, inputs: Sequence[Array], scopes: Mapping[str, Path], device: str, threads: int
) -> float:
    from iree import runtime

    runtime.flags.parse_flags(thread_flag(threads))
    program = iree.Program(binary, scopes, device)
    return _best(lambda: program.run(inputs))


def time_reference(model: Path, feeds: Mapping[str, Array], threads: int) -> float:
    """Its optimizer is on, as it is for its users."""
    import onnxruntime

    onnxruntime.set_default_logger_severity(4)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    with contextlib.chdir(model.parent):  # it takes only paths that are UTF-8
        name = os.path.join(".", model.name)
        session = onnxruntime.InferenceSession(name, settings, ["CPUExecutionProvider"])
    return _best(lambda: session.run(None, dict(feeds)))


def thread_flag(threads: int) -> str:
    return f"--task_topology_group_count={threads}"


def _best(run: Callable[[], object]) -> float:
    times: list[float] = []
    while len(times) < _FEWEST_RUNS or sum(times) < _SECONDS:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times)
