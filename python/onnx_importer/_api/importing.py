"""`import_model` and its result."""

from __future__ import annotations

import dataclasses
import hashlib
import weakref
from typing import TYPE_CHECKING, Any

from onnx_importer._api.terms import public_errors, translated
from onnx_importer._support.diagnostics import Diagnostic, Report
from onnx_importer._support.errors import OnnxImportError
from onnx_importer._support.options import ImportOptions, Source, StrPath

if TYPE_CHECKING:
    from torch_mlir import ir

    from onnx_importer._pipeline import Imported


def import_model(
    model: Source,
    options: ImportOptions | None = None,
    *,
    context: ir.Context | None = None,
) -> ImportResult:
    """Import an ONNX file, a ModelProto, which is left as it is, its bytes, or a binary stream.

    The result's module belongs to `context` if one is given. Large weights are not read, so
    the model's files must stay in place for as long as the result is used.

    Raises OnnxImportError if the model cannot be imported.
    """
    with public_errors():
        from onnx_importer._pipeline import run_pipeline

        return ImportResult(run_pipeline(model, options or ImportOptions(), Report()), context)


class ImportResult:
    """An imported model. Only `import_model` makes one."""

    def __init__(self, imported: Imported, context: ir.Context | None) -> None:
        self._imported = imported
        self._context = context
        self._module: ir.Module | None = None
        self._fingerprint = b""
        weakref.finalize(self, imported.model.file.weights.close)

    @property
    def diagnostics(self) -> tuple[Diagnostic, ...]:
        """The warnings, advice and notes, in the order in which they arose."""
        return translated(self._imported.report.diagnostics)

    @property
    def module(self) -> ir.Module:
        """The live module, ready for a pass manager. Its weights are mapped, not copied."""
        if self._module is None:
            from onnx_importer._write.mlir import emit_with_weights

            imported = self._imported
            with public_errors():
                self._module = emit_with_weights(imported.model, imported.placement, self._context)
                self._fingerprint = _fingerprint(self._module)
        return self._module

    def save(
        self,
        path: StrPath,
        *,
        bytecode: bool = False,
        debug_info: bool = False,
        parameters: StrPath | None = None,
    ) -> None:
        """Write the module, with any changes made to it, atomically. "-" is standard output.

        A path that ends in .mlirbc implies `bytecode`. `debug_info` prints node names as
        locations in text. `parameters` names the .irpa or .safetensors file for the weights of
        an import with `externalize_params`.
        """
        from onnx_importer._write import Request
        from onnx_importer._write.mlir import Emitted

        imported = self._imported
        if parameters is not None and not imported.placement.uses_parameters:
            raise OnnxImportError(
                "there are no parameters to save\nSet externalize_params.", code="bad-option"
            )
        with public_errors():
            module = self._module
            if module is not None and _fingerprint(module) != self._fingerprint:
                changed = Emitted(lambda: module, resources={}, is_verified=False)
                imported = dataclasses.replace(imported, emitted=changed)
            imported.write(Request(path, bytecode, debug_info, parameters))

    def parameter_index(self) -> Any:
        """Return an `iree.runtime.ParameterIndex` that reads the model's own files."""
        from onnx_importer._write.parameter_index import build_parameter_index

        placement = self._imported.placement
        if not placement.uses_parameters:
            raise OnnxImportError(
                "there are no parameters to index\nSet externalize_params.", code="bad-option"
            )
        with public_errors():
            return build_parameter_index(placement.parameters, self._imported.model.file.weights)


def _fingerprint(module: ir.Module) -> bytes:
    # With a local scope, MLIR leaves the resources out.
    text = module.operation.get_asm(binary=True, use_local_scope=True, enable_debug_info=True)
    assert isinstance(text, bytes)
    return hashlib.sha256(text).digest()
