"""Compiles and runs a module with IREE on the CPU."""

from __future__ import annotations

import mmap
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto

from onnx_importer._backends.toolchains.process import run_compiler
from onnx_importer._ir.tensors.arrays import Array, from_array, to_array
from onnx_importer._ir.tensors.dtypes import DTYPES
from onnx_importer._support.errors import OnnxImportError, one_line
from onnx_importer._support.packages import missing_package

CPU_FLAGS = (
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-input-demote-f64-to-f32=false",  # so that the signature stays the model's
)
# The runtime's names for element types. Its integers are signless.
_ELEMENT_TYPES = {
    TensorProto.FLOAT: "FLOAT_32",
    TensorProto.DOUBLE: "FLOAT_64",
    TensorProto.FLOAT16: "FLOAT_16",
    TensorProto.BFLOAT16: "BFLOAT_16",
    TensorProto.FLOAT8E4M3FN: "FLOAT_8_E4M3_FN",
    TensorProto.FLOAT8E4M3FNUZ: "FLOAT_8_E4M3_FNUZ",
    TensorProto.FLOAT8E5M2: "FLOAT_8_E5M2",
    TensorProto.FLOAT8E5M2FNUZ: "FLOAT_8_E5M2_FNUZ",
    TensorProto.FLOAT8E8M0: "FLOAT_8_E8M0_FNU",
    TensorProto.BOOL: "BOOL_8",
    TensorProto.COMPLEX64: "COMPLEX_64",
    TensorProto.COMPLEX128: "COMPLEX_128",
    **{code: f"INT_{dtype.bits}" for code, dtype in DTYPES.items() if dtype.is_integer},
}


class RawResult(NamedTuple):
    """A result as IREE returns it, which does not say whether an integer is signed."""

    shape: tuple[int, ...]
    data: bytes

    def as_array(self, dtype: int) -> Array:
        return to_array(TensorProto(data_type=dtype, dims=self.shape, raw_data=self.data))


def compile_flags(further: Sequence[str]) -> list[str]:
    """Return ours and the user's. One of theirs replaces ours of that name, or our whole target."""
    names = {flag.partition("=")[0] for flag in further}
    has_target = not names.isdisjoint(("--iree-hal-target-device", "--iree-hal-target-backends"))
    names.update(flag.partition("=")[0] for flag in CPU_FLAGS if has_target and "hal" in flag)
    return [*(flag for flag in CPU_FLAGS if flag.partition("=")[0] not in names), *further]


def compile_module(
    module: Path, binary: Path, timeout: float | None = None, flags: Sequence[str] = ()
) -> None:
    try:
        from iree.compiler.tools.binaries import find_tool

        compiler = find_tool("iree-compile")
    except (ImportError, ValueError) as error:
        raise missing_package(f"iree-compile cannot be found: {one_line(error)}") from error
    command = [compiler, str(module), *compile_flags(flags), "-o", str(binary)]
    run_compiler(command, module, "IREE cannot compile the module", timeout)


def run_module(
    binary: Path,
    inputs: Sequence[Array],
    parameters: Mapping[str, Any] | None = None,
    function: str = "",
    device: str | None = None,
) -> list[RawResult]:
    return Program(binary, parameters, device).run(inputs, function)


class Program:
    """A loaded binary. `parameters` maps a scope to a file or a ParameterIndex."""

    def __init__(
        self, binary: Path, parameters: Mapping[str, Any] | None = None, device: str | None = None
    ) -> None:
        from iree import runtime

        instance = runtime.VmInstance()
        self._device = runtime.get_device(device or "local-task")
        modules = [runtime.create_hal_module(instance, self._device)]
        for scope, index in (parameters or {}).items():
            if isinstance(index, Path):
                path, index = index, runtime.ParameterIndex()
                index.load(str(path), "safetensors" if path.suffix == ".safetensors" else "irpa")
            provider = index.create_provider(scope)
            modules.append(runtime.create_io_parameters_module(instance, provider))
        with binary.open("rb") as file:
            mapping = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        self._module = runtime.VmModule.wrap_buffer(instance, mapping)
        self._context = runtime.VmContext(instance, [*modules, self._module])

    def run(self, inputs: Sequence[Array], function: str = "") -> list[RawResult]:
        """Run a function, or the only one."""
        from iree import runtime

        # The others are __init and NAME$async.
        name = function or min((n for n in self._module.function_names if n != "__init"), key=len)
        arguments, results = runtime.VmVariantList(len(inputs)), runtime.VmVariantList(1)
        for array in inputs:
            arguments.push_ref(_buffer_view(runtime, self._device, array))
        try:
            self._context.invoke(self._module.lookup_function(name), arguments, results)
        except (RuntimeError, ValueError, IndexError) as error:  # by the status
            raise OnnxImportError(_reason(str(error)), code="run-failed") from error
        views = [results.get_as_object(i, runtime.HalBufferView) for i in range(len(results))]
        return [RawResult(tuple(v.shape), _download(runtime, self._device, v)) for v in views]


def _reason(message: str) -> str:
    """Return why a module has stopped, without the runtime's source lines and its stack."""
    found = re.search(r"\b([A-Z_]{7,}); (.+?)(?:; while |; *\n|$)", message, re.DOTALL)
    return one_line(f"it stopped: {found[2]} ({found[1]})" if found else message)


def _buffer_view(runtime: Any, device: Any, array: Array) -> Any:
    tensor = from_array(np.asarray(array))
    element_type = getattr(runtime.HalElementType, _ELEMENT_TYPES.get(tensor.data_type, ""), None)
    if element_type is None:
        raise OnnxImportError(
            f"IREE takes no input of type {DTYPES[tensor.data_type].name}", code="run-failed"
        )
    buffer = device.allocator.allocate_buffer_copy(
        runtime.MemoryType.DEVICE_LOCAL | runtime.MemoryType.HOST_VISIBLE,
        runtime.BufferUsage.DEFAULT | runtime.BufferUsage.MAPPING,
        device,
        np.frombuffer(tensor.raw_data or b"\0", np.uint8),
    )
    return runtime.HalBufferView(buffer, tensor.dims[:], element_type)


def _download(runtime: Any, device: Any, view: Any) -> bytes:
    if not view.byte_length:
        return b""
    if not view.get_buffer().memory_type() & int(runtime.MemoryType.HOST_VISIBLE):
        whole = runtime.HalBufferView(
            view.get_buffer(), [view.byte_length], runtime.HalElementType.UINT_8
        )
        return bytes(runtime.DeviceArray(device, whole).to_host().tobytes())
    return bytes(view.map().asarray([view.byte_length], np.dtype(np.uint8)).tobytes())
