"""Compiles and runs a module with IREE."""

from __future__ import annotations

import mmap
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto

from onnx_importer._backends.targets import Target
from onnx_importer._backends.toolchains.process import run_compiler
from onnx_importer._ir.tensors.arrays import Array, from_array, numpy_dtype, to_array
from onnx_importer._ir.tensors.dtypes import DTYPES
from onnx_importer._support.errors import OnnxImportError, one_line, os_errors, quote
from onnx_importer._support.packages import missing_package

_KEEP_DOUBLES = "--iree-input-demote-f64-to-f32=false"  # so that the signature stays the model's
_DEVICE_FLAGS = ("--iree-hal-target-device", "--iree-hal-target-backends")
_DRIVERS = {"cuda": "cuda", "hip": "hip", "rocm": "hip", "vulkan": "vulkan", "metal": "metal"}
CPU_FLAGS = (
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    _KEEP_DOUBLES,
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
    data: bytes | bytearray

    def as_array(self, dtype: int) -> Array:
        if DTYPES[dtype].bits >= 8:
            return np.frombuffer(self.data, numpy_dtype(dtype)).reshape(self.shape)
        return to_array(TensorProto(data_type=dtype, dims=self.shape, raw_data=bytes(self.data)))


def compile_flags(further: Sequence[str], target: Target | None = None) -> list[str]:
    """Return ours and the user's. One of theirs replaces ours of that name, or our whole device."""
    ours = (*target.gpu_flags, _KEEP_DOUBLES) if target and target.gpu_flags else CPU_FLAGS
    names = {flag.partition("=")[0] for flag in further}
    # Vulkan's default target has no doubles, which some lowerings use for their constants.
    if "vulkan" in (driver_for(ours), driver_for(further)) and "--iree-vulkan-target" not in names:
        ours = tuple(flag for flag in ours if flag != _KEEP_DOUBLES)
    if not names.isdisjoint(_DEVICE_FLAGS):
        is_local = driver_for(further).startswith("local")
        ours = tuple(flag for flag in ours if "hal" not in flag and (is_local or "cpu" not in flag))
    return [*(flag for flag in ours if flag.partition("=")[0] not in names), *further]


def driver_for(flags: Sequence[str]) -> str:
    """Return the device that runs what these flags compile."""
    named = " ".join(flag for flag in flags if flag.startswith(_DEVICE_FLAGS))
    return next((driver for word, driver in _DRIVERS.items() if word in named), "local-task")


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


def tensor_type(dtype: int, shape: Sequence[int]) -> str:
    """Spell a type for IREE's tools."""
    return "x".join([*map(str, shape), re.sub("^[su]i", "i", DTYPES[dtype].mlir or "")])


def open_device(uri: str) -> Any:
    from iree import runtime

    try:
        return runtime.get_device(uri)
    except (RuntimeError, ValueError, IndexError) as error:
        raise OnnxImportError(
            f"IREE has no device {quote(uri)} here: {_reason(str(error))}\n"
            "--compile checks a model without running it.",
            code="no-device",
        ) from error


def has_device(uri: str) -> bool:
    try:
        return open_device(uri) is not None
    except (ImportError, OnnxImportError):
        return False


class Binary:
    """A compiled module, mapped from its file."""

    def __init__(self, path: Path) -> None:
        from iree import runtime

        self.instance = runtime.VmInstance()
        try:
            with os_errors(f"read {quote(path)}"), path.open("rb") as file:
                self.mapping = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
            self.module = runtime.VmModule.wrap_buffer(self.instance, self.mapping)
        except (RuntimeError, ValueError, IndexError) as error:
            raise OnnxImportError(
                f"{quote(path)} is no module for this version of IREE: {_reason(str(error))}\n"
                "Compile it again.",
                code="bad-binary",
            ) from error

    def function(self, name: str = "") -> Any:
        """By default the only one. The others are __init and NAME$async."""
        names = (name for name in self.module.function_names if name != "__init")
        return self.module.lookup_function(name or min(names, key=len))

    def reflection(self) -> dict[str, str]:
        functions = map(self.function, self.module.function_names)
        return {key: text for function in functions for key, text in function.reflection.items()}


class Program:
    """A binary on a device. `parameters` maps a scope to a file or a ParameterIndex."""

    def __init__(
        self,
        binary: Path | Binary,
        parameters: Mapping[str, Any] | None = None,
        device: str | None = None,
    ) -> None:
        from iree import runtime

        self._binary = binary if isinstance(binary, Binary) else Binary(binary)
        self._is_local = (device := device or "local-task").startswith("local")
        self._device, instance = open_device(device), self._binary.instance
        modules = [runtime.create_hal_module(instance, self._device)]
        try:
            for scope, index in (parameters or {}).items():
                if isinstance(index, Path):
                    path, index = index, runtime.ParameterIndex()
                    index.load(
                        str(path), "safetensors" if path.suffix == ".safetensors" else "irpa"
                    )
                provider = index.create_provider(scope)
                modules.append(runtime.create_io_parameters_module(instance, provider))
            self._context = runtime.VmContext(instance, [*modules, self._binary.module])
        except (RuntimeError, ValueError, IndexError) as error:
            message = f"IREE cannot load the module: {_reason(str(error))}"
            raise OnnxImportError(message, code="run-failed") from error

    @property
    def binary(self) -> memoryview:
        return memoryview(self._binary.mapping)

    def run(self, inputs: Sequence[Array], function: str = "") -> list[RawResult]:
        from iree import runtime

        arguments, results = runtime.VmVariantList(len(inputs)), runtime.VmVariantList(1)
        for array in inputs:
            arguments.push_ref(self._upload(runtime, np.asarray(array)))
        try:
            self._context.invoke(self._binary.function(function), arguments, results)
        except (RuntimeError, ValueError, IndexError) as error:  # by the status
            raise OnnxImportError(
                f"it stopped: {_reason(str(error))}", code="run-failed"
            ) from error
        views = [results.get_as_object(i, runtime.HalBufferView) for i in range(len(results))]
        return [RawResult(tuple(v.shape), _download(runtime, self._device, v)) for v in views]

    def _upload(self, runtime: Any, array: Array) -> Any:
        dtype = from_array(np.zeros(0, array.dtype)).data_type
        element_type = getattr(runtime.HalElementType, _ELEMENT_TYPES.get(dtype, ""), None)
        if element_type is None:
            message = f"IREE takes no input of type {DTYPES[dtype].name}"
            raise OnnxImportError(message, code="run-failed")
        if DTYPES[dtype].bits < 8 or not array.size:
            data = np.frombuffer(from_array(array).raw_data or b"\0", np.uint8)
        else:
            data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        memory, usage = runtime.MemoryType.DEVICE_LOCAL, runtime.BufferUsage.DEFAULT
        if self._is_local:
            memory, usage = (
                memory | runtime.MemoryType.HOST_VISIBLE,
                usage | runtime.BufferUsage.MAPPING,
            )
        buffer = self._device.allocator.allocate_buffer_copy(memory, usage, self._device, data)
        return runtime.HalBufferView(buffer, list(array.shape), element_type)


def _reason(message: str) -> str:
    """Return why a module has stopped, without the runtime's source lines and its stack."""
    found = re.search(r"\b([A-Z_]{7,}); (.+?)(?:; while |; *\n|$)", message, re.DOTALL)
    return one_line(f"{found[2]} ({found[1]})" if found else message)


def _download(runtime: Any, device: Any, view: Any) -> bytearray:
    if not view.byte_length:
        return bytearray()
    buffer, usage = view.get_buffer(), runtime.BufferUsage
    if not buffer.allowed_usage() & int(usage.MAPPING_SCOPED):
        # The runtime's own `to_host` gives Vulkan a pointer that is not aligned for it.
        memory = runtime.MemoryType.HOST_LOCAL | runtime.MemoryType.DEVICE_VISIBLE
        source, done = buffer, device.create_semaphore(0)
        buffer = device.allocator.allocate_buffer(
            memory, usage.TRANSFER_TARGET | usage.MAPPING_SCOPED, source.byte_length()
        )
        device.queue_copy(source, buffer, [], [(done, 1)])
        runtime.HalFence.create_at(done, 1).wait()
    return bytearray(buffer.map().asarray([view.byte_length], np.dtype(np.uint8)).data)
