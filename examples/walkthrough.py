"""The steps that every example takes once it has built its model."""

from __future__ import annotations

import argparse
import os
import re
import resource
import shlex
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

# Unless this is set before it loads, ONNX Runtime reports to its maker.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

Feeds = dict[str, NDArray[Any]]

IMPORT_MEMORY_CAP = 1 << 30
CPU_FLAGS = [
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
]


def main(description: str | None, build: Callable[[Path, bool], Feeds]) -> None:
    """`build` writes model.onnx, small or at full size, and returns inputs for it."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--full", action="store_true", help="build the model at full size")
    parser.add_argument("--dir", type=Path, help="work here, and keep the files")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        directory = args.dir or Path(temporary)
        directory.mkdir(parents=True, exist_ok=True)
        print(f"Building the model in {directory}", flush=True)
        feeds = build(directory, args.full)
        actual = import_and_run(directory, feeds)
        compare_with_onnxruntime(directory / "model.onnx", feeds, actual)


def import_and_run(directory: Path, feeds: Feeds) -> NDArray[Any]:
    for name, array in feeds.items():
        np.save(directory / f"{name}.npy", array)
    importing = ["onnx-importer", "model.onnx"]
    run(directory, [*importing, "--inspect"], IMPORT_MEMORY_CAP)
    run(directory, [*importing, "--externalize-params", "-o", "model.mlir"], IMPORT_MEMORY_CAP)
    run(directory, ["iree-compile", "model.mlir", *CPU_FLAGS, "-o", "model.vmfb"])
    running = ["iree-run-module", "--device=local-task", "--module=model.vmfb"]
    parameters = "--parameters=model=model_params.irpa"
    inputs = [f"--input=@{name}.npy" for name in feeds]
    run(directory, [*running, parameters, *inputs, "--output=@output.npy"])
    return np.asarray(np.load(directory / "output.npy"))


def run(directory: Path, command: Sequence[str], memory_cap: int | None = None) -> None:
    def limit_memory() -> None:
        if memory_cap is not None:
            resource.setrlimit(resource.RLIMIT_DATA, (memory_cap, memory_cap))

    print(f"\n$ {shlex.join(command)}", flush=True)
    program = os.path.join(sysconfig.get_path("scripts"), command[0])
    start, peak = time.perf_counter(), 0
    with subprocess.Popen([program, *command[1:]], cwd=directory, preexec_fn=limit_memory) as child:
        while child.poll() is None:
            peak = max(peak, peak_memory(child.pid))
            time.sleep(0.01)
    if child.returncode:
        sys.exit(f"{command[0]} failed")
    # IREE's commands do their work in a child process, which this does not see.
    memory = f", {peak / 1e6:.0f} MB at peak" if memory_cap and peak else ""
    print(f"({time.perf_counter() - start:.1f} s{memory})")


def peak_memory(pid: int) -> int:
    try:
        found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    except OSError:
        return 0
    return int(found[1]) * 1024 if found else 0


def compare_with_onnxruntime(model: Path, feeds: Feeds, actual: NDArray[Any]) -> None:
    import onnxruntime

    onnxruntime.set_default_logger_severity(3)
    (expected,) = onnxruntime.InferenceSession(str(model)).run(None, feeds)
    np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-4)
    print(f"\nIREE matches ONNX Runtime: max error {np.abs(actual - expected).max():.2g}")


def random_external_tensor(
    directory: Path, name: str, dims: Sequence[int], seed: int
) -> TensorProto:
    """Write random floats to a file of their own, and return the tensor that points at it.

    A protobuf message holds at most 2 GB, so a larger tensor cannot go through raw_data or
    onnx.save. It need not: a data file is just the elements, little-endian, in row-major order.
    """
    generator, remaining = np.random.default_rng(seed), int(np.prod(dims))
    scale = np.float32(4 / np.sqrt(dims[-1]))
    with (directory / name).open("wb") as file:
        while remaining:
            count = min(remaining, 1 << 22)
            ((generator.random(count, np.float32) - 0.5) * scale).astype("<f4").tofile(file)
            remaining -= count
    tensor = TensorProto(name=name, data_type=TensorProto.FLOAT, dims=dims)
    tensor.data_location = TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value=name)
    return tensor
