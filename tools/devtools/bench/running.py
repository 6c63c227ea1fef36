"""Imports, compiles and times a model in IREE and in ONNX Runtime, each on one thread."""

from __future__ import annotations

import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from devtools.bench.measure import measure
from devtools.isolation import Failure, run_isolated
from onnx_importer._backends.toolchains.iree import CPU_FLAGS
from onnx_importer._check.validate.comparison import compare

IMPORTERS = {
    "ours": "onnx_importer",
    "torch-mlir": "torch_mlir.tools.import_onnx",
    "IREE": "iree.compiler.tools.import_onnx",
}
Feeds = dict[str, NDArray[Any]]
Function = Callable[..., Sequence[Any]]  # from the inputs in order to the results
_SECONDS = 300


class Timing(NamedTuple):
    """CPU seconds, or why there are none."""

    runs: Sequence[float] = ()  # for each set of inputs
    compile: float = 0.0
    failure: str = ""


def compile_model(model: Path, importer: str = "ours", flags: Sequence[str] = ()) -> Timing:
    """Leave MODEL.vmfb. With --externalize-params, the import leaves MODEL_params.irpa too."""
    module = model.with_suffix(".mlir")
    importing = [sys.executable, "-m", IMPORTERS[importer], str(model), "-o", str(module), *flags]
    if subprocess.run(importing, capture_output=True, check=False).returncode:
        return Timing(failure="does not import")
    compiler = Path(sys.executable).with_name("iree-compile")
    cost = measure([compiler, module, *CPU_FLAGS, "-o", model.with_suffix(".vmfb")])
    module.unlink()
    return Timing(compile=cost.cpu, failure=cost.failure and "does not compile")


def load_compiled(model: Path) -> tuple[Function, Callable[[Any], Any]]:
    """Return the function, and one that puts an array on its device."""
    from iree import runtime

    config, index = runtime.Config("local-sync"), runtime.ParameterIndex()
    if (parameters := model.with_name(f"{model.stem}_params.irpa")).exists():
        index.load(str(parameters))
    instance = config.vm_instance
    *_, program = runtime.load_vm_modules(
        runtime.create_io_parameters_module(instance, index.create_provider(scope="model")),
        runtime.create_hal_module(instance, config.device),
        runtime.VmModule.mmap(instance, str(model.with_suffix(".vmfb"))),
        config=config,
    )
    function = program[min(set(program.vm_module.function_names) - {"__init"}, key=len)]

    def call(*arrays: Any) -> Sequence[Any]:
        results = function(*arrays)
        return results if isinstance(results, tuple) else [results]

    return call, partial(runtime.asdevicearray, config.device)


def load_reference(model: Path) -> Function:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    # Its optimizer would fuse a product with a kernel that rounds the activations to 8 bits.
    options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "0")
    session = onnxruntime.InferenceSession(str(model), options)
    names = [item.name for item in session.get_inputs()]
    return lambda *arrays: session.run(None, dict(zip(names, arrays, strict=True)))


def least_time(function: Callable[[], object]) -> float:
    """The best of 15 calls, or of as many as two seconds allow."""
    times: list[float] = []
    while len(times) < 15 and sum(times) < 2:
        start = time.process_time()
        function()
        times.append(time.process_time() - start)
    return min(times)


def time_reference(model: Path, input_sets: Sequence[Feeds]) -> Timing:
    def run() -> list[float]:
        function = load_reference(model)
        return [least_time(partial(function, *feeds.values())) for feeds in input_sets]

    return isolated(run, Timing())


def require_match(actual: NDArray[Any], expected: NDArray[Any]) -> None:
    """A time counts only if the first result is ONNX Runtime's."""
    if not compare(actual, expected).matches:
        raise ValueError("wrong")


def time_compiled(model: Path, compiled: Timing, input_sets: Sequence[Feeds]) -> Timing:
    def run() -> list[float]:
        (function, upload), reference, times = load_compiled(model), load_reference(model), []
        for feeds in input_sets:
            call = partial(function, *map(upload, feeds.values()))
            require_match(call()[0].to_host(), reference(*feeds.values())[0])
            times.append(least_time(call))
        return times

    return isolated(run, compiled)


def isolated(run: Callable[[], list[float]], before: Timing) -> Timing:
    if before.failure:
        return before
    ((_, result),) = run_isolated({"": run}, 1, _SECONDS)
    if isinstance(result, Failure):
        return before._replace(failure=result.reason[:30])
    return before._replace(runs=result)


def ratio(first: Timing, second: Timing, index: int = 0) -> float | None:
    return None if first.failure or second.failure else first.runs[index] / second.runs[index]
