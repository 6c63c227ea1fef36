"""An `onnx.backend` that imports a model and runs it with IREE."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, ValueInfoProto, defs, helper
from onnx.backend import base

from onnx_importer._api.terms import public_errors, translated
from onnx_importer._backends.signature import REFLECTION_KEY, Signature, read_signature
from onnx_importer._backends.targets import target_for_driver
from onnx_importer._backends.toolchains import iree
from onnx_importer._check.validate.input_sets import fitted
from onnx_importer._check.validate.runner import restated
from onnx_importer._compile import compile_or_blame, needs_parameters, parameter_file
from onnx_importer._ir.tensors.arrays import Array
from onnx_importer._ir.tensors.weights import DataFile, Span
from onnx_importer._pipeline import run_pipeline
from onnx_importer._support.checks import Checks
from onnx_importer._support.diagnostics import Diagnostic, Report
from onnx_importer._support.errors import OnnxImportError, counted, listing, os_errors, quote
from onnx_importer._support.options import ImportOptions, Source, StrPath
from onnx_importer._support.packages import require_extra, version_of
from onnx_importer._support.scratch import scratch_directory
from onnx_importer._write import Generated, Piece, require_writable, write_files
from onnx_importer._write.irpa import irpa_pieces
from onnx_importer._write.parameter_index import build_parameter_index

__all__ = [
    "Backend",
    "PreparedModel",
    "is_compatible",
    "load",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]


class PreparedModel(base.BackendRep):
    """A compiled model. Only `prepare` and `load` make one."""

    def __init__(
        self,
        program: iree.Program,
        signature: Signature,
        parameters: Callable[[], dict[str, list[Piece]]] = dict,
        sources: Sequence[DataFile] = (),
        diagnostics: Iterable[Diagnostic] = (),
    ) -> None:
        """`parameters` gives the pieces of their file, if there are any, by its suffix."""
        self._program, self._signature = program, signature
        self._parameters, self._sources = parameters, sources
        self._diagnostics, self._input_types = translated(diagnostics), signature.input_types
        self._outputs = base.namedtupledict("Outputs", self.output_names)

    @property
    def diagnostics(self) -> tuple[Diagnostic, ...]:
        return self._diagnostics

    @property
    def input_names(self) -> tuple[str, ...]:
        return tuple(self._signature.inputs)

    @property
    def output_names(self) -> tuple[str, ...]:
        return tuple(name for name, _ in self._signature.outputs)

    def run(self, inputs: Any, **_: Any) -> tuple[Any, ...]:
        """Take arrays by name or in order. The results can be indexed in both ways too."""
        names = self.input_names
        with public_errors():
            if not isinstance(inputs, Mapping):
                arrays = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
                if len(arrays) != len(names):
                    raise _bad(f"the model has {counted(len(names), 'input')}, not {len(arrays)}")
                inputs = dict(zip(names, arrays, strict=True))
            _require_inputs(self._signature, inputs)
            feeds = fitted(self._input_types, inputs, "the call")
            _require_equal_sizes(self._signature, feeds)
            try:
                results = self._program.run(list(feeds.values()))
            except OnnxImportError as error:
                raise restated(error, "IREE cannot run the module", "run-failed") from error
            typed = zip(results, self._signature.outputs, strict=True)
            return self._outputs(*(result.as_array(dtype) for result, (_, dtype) in typed))

    def save(self, path: StrPath) -> None:
        """Write it for `load`. Any parameters go to a file of their own beside it."""
        with public_errors():
            binary = self._program.binary
            files: dict[StrPath, list[Piece]] = {path: [Generated(len(binary), [binary])]}
            for suffix, pieces in self._parameters().items():
                files[parameter_file(path).with_suffix(suffix)] = pieces
            require_writable(list(files), self._sources)
            write_files(files, is_binary=True)


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Take onnx's "CPU", or the URI of one of IREE's devices that is there."""
        return _uri(device) is None or iree.has_device(device)

    @classmethod
    def prepare(
        cls,
        model: Source,
        device: str = "CPU",
        *,
        options: ImportOptions | None = None,
        iree_flags: Sequence[str] = (),
        timeout: float | None = None,
        **_: Any,
    ) -> PreparedModel:
        """Import and compile. Large weights stay in the model's files, as parameters."""
        options, uri = options or ImportOptions(), _uri(device)
        with public_errors():
            require_extra("onnx_importer.backend", needs_reference=False)
            if uri is not None:
                iree.open_device(uri)  # before the work
                options = dataclasses.replace(
                    options, target=options.target or target_for_driver(uri)
                )
            imported = run_pipeline(model, options, Report())
            if needs_parameters(imported, options):
                imported = imported.with_parameters(options)
            with scratch_directory(options, imported.report) as directory:
                checks = Checks(timeout=timeout, iree_flags=iree_flags)
                compile_or_blame(imported, options, checks, path := directory / "module.vmfb")
                binary = iree.Binary(path)
            signature, file = _signature_in(binary, path), imported.model.file
            weights = imported.placement.parameters, file.weights
            scopes = (
                {}
                if signature.scope is None
                else {signature.scope: build_parameter_index(*weights)}
            )
            return PreparedModel(
                _program(binary, signature, scopes, uri),
                signature,
                lambda: {".irpa": irpa_pieces(*weights)} if scopes else {},
                file.source_files,
                imported.report.diagnostics,
            )

    @classmethod
    def run_node(
        cls,
        node: NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Any = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        feeds = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        arguments = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        ]
        results = [ValueInfoProto(name=name) for name in node.output if name]
        model = ModelProto(
            ir_version=10, graph=helper.make_graph([node], "node", arguments, results)
        )
        model.opset_import.add(version=kwargs.pop("opset_version", defs.onnx_opset_version()))
        return cls.prepare(model, device, **kwargs).run(feeds)


def load(
    path: StrPath, device: str | None = None, *, parameters: StrPath | None = None
) -> PreparedModel:
    """Open what `save` or a compile wrote. The default device is the one it was made for."""
    with public_errors():
        require_extra("onnx_importer.backend", needs_reference=False, needs_compiler=False)
        binary, uri = iree.Binary(Path(path)), device and (_uri(device) or "local-task")
        signature = _signature_in(binary, path)
        if signature.scope is None:
            if parameters is not None:
                raise _bad(f"{quote(path)} holds its weights, and takes no parameters")
            return PreparedModel(_program(binary, signature, {}, uri), signature)
        beside = [parameter_file(path).with_suffix(x) for x in (".irpa", ".safetensors")]
        archive = Path(parameters or next(filter(os.path.exists, beside), beside[0]))
        with os_errors(f"read the parameters {quote(archive)}", "Name their file as `parameters`."):
            status = archive.stat()
        whole = Span(DataFile(str(archive.absolute()), status), 0, status.st_size)
        suffix = archive.suffix if archive.suffix == ".safetensors" else ".irpa"
        program = _program(binary, signature, {signature.scope: archive}, uri)
        return PreparedModel(program, signature, partial(dict, {suffix: [whole]}))


def _uri(device: str) -> str | None:
    return None if device.partition(":")[0] == "CPU" else device


def _signature_in(binary: iree.Binary, path: StrPath) -> Signature:
    if (text := binary.reflection().get(REFLECTION_KEY)) is None:
        raise OnnxImportError(
            f"{quote(path)} has no names for its inputs\n"
            "Compile it with: onnx-importer MODEL -o FILE.vmfb",
            code="bad-binary",
        )
    signature, ours = read_signature(text), version_of("iree-base-runtime") or ""
    if signature is None or signature.iree.split(".")[:2] != ours.split(".")[:2]:
        maker = f"IREE {signature.iree}, but this is {ours}" if signature else "a later importer"
        raise OnnxImportError(
            f"{quote(path)} is from {maker}\nCompile it again.", code="bad-binary"
        )
    return signature


def _program(
    binary: iree.Binary, signature: Signature, scopes: Mapping[str, Any], uri: str | None
) -> iree.Program:
    kinds = [name.partition(":")[0].partition("-")[0] for name in (signature.device, uri or "")]
    if uri is not None and kinds[0] != kinds[1]:
        raise _bad(
            f"the module was compiled for {signature.device}, and cannot run on {quote(uri)}"
        )
    return iree.Program(binary, scopes, uri or signature.device)


def _require_inputs(signature: Signature, names: Iterable[str]) -> None:
    """A value that the module does not read must not seem to have had an effect."""
    for name in (name for name in names if name not in signature.inputs):
        if name in signature.defaults:
            raise _bad(
                f"{quote(name)} was compiled in as a constant\n"
                "To give it another value, prepare it with --freeze-input or --from."
            )
        known = listing(list(map(quote, signature.inputs)), 10) or "none"
        raise _bad(f"there is no input {quote(str(name))}\nThe model has {known}.")


def _require_equal_sizes(signature: Signature, feeds: Mapping[str, Array]) -> None:
    for label, places in signature.equal_sizes:
        found = {feeds[name].shape[axis]: f"axis {axis} of {quote(name)}" for name, axis in places}
        if len(found) > 1:
            first, second, *_ = (f"{size} in {place}" for size, place in found.items())
            raise _bad(
                f"the size {quote(label)} is {first}, but {second}\n"
                "Sizes of one name must be equal, unless --distinct-dim names it."
            )


def _bad(message: str) -> OnnxImportError:
    return OnnxImportError(message, code="bad-option")


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
