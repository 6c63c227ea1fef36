"""An `onnx.backend` that imports a model and runs it with IREE."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, ValueInfoProto, defs, helper
from onnx.backend import base

from onnx_importer._api.terms import public_errors, translated
from onnx_importer._backends.toolchains import CompileError, compile_module, iree, time_allowed
from onnx_importer._check.validate.input_sets import fitted, input_types
from onnx_importer._check.validate.runner import needs_parameters, restated
from onnx_importer._ir import types
from onnx_importer._ir.model import Model
from onnx_importer._ir.sizes import by_name
from onnx_importer._ir.tensors.arrays import Array
from onnx_importer._pipeline import Imported, blame, run_pipeline
from onnx_importer._support.diagnostics import Diagnostic, Report
from onnx_importer._support.errors import OnnxImportError, counted, listing, quote
from onnx_importer._support.options import ImportOptions, Source
from onnx_importer._support.packages import require_extra
from onnx_importer._support.scratch import scratch_directory
from onnx_importer._write import Request
from onnx_importer._write.parameter_index import build_parameter_index

__all__ = [
    "Backend",
    "PreparedModel",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]


class PreparedModel(base.BackendRep):
    """A compiled model. Only `prepare` makes one."""

    def __init__(self, imported: Imported, program: iree.Program) -> None:
        self._model, self._program = imported.model, program
        self._diagnostics = translated(imported.report.diagnostics)
        self._outputs = base.namedtupledict("Outputs", [v.name for v in self._model.graph.outputs])

    @property
    def diagnostics(self) -> tuple[Diagnostic, ...]:
        return self._diagnostics

    def run(self, inputs: Any, **_: Any) -> tuple[Any, ...]:
        """Take arrays by name or in order. The results can be indexed in both ways too."""
        names = [value.name for value in self._model.graph.inputs]
        with public_errors():
            if not isinstance(inputs, Mapping):
                arrays = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
                if len(arrays) != len(names):
                    message = f"the model has {counted(len(names), 'input')}, not {len(arrays)}"
                    raise OnnxImportError(message, code="bad-option")
                inputs = dict(zip(names, arrays, strict=True))
            _require_inputs(self._model, inputs)
            feeds = fitted(self._model, inputs, "the call")
            if not self._model.can_assert:  # else the module checks what it relies on
                _require_equal_sizes(self._model, feeds)
            try:
                results = self._program.run(list(feeds.values()))
            except OnnxImportError as error:
                raise restated(error, "IREE cannot run the module", "run-failed") from error
            dtypes = (types.innermost(value.type).dtype for value in self._model.graph.outputs)
            return self._outputs(
                *(r.as_array(d).copy() for r, d in zip(results, dtypes, strict=True))
            )


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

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
        options = options or ImportOptions()
        with public_errors():
            require_extra("onnx_importer.backend", needs_reference=False)
            if not cls.supports_device(device):
                raise OnnxImportError(f"the only device is CPU, not {device}", code="bad-option")
            imported = run_pipeline(model, options, Report())
            input_types(imported.model)
            if needs_parameters(imported, options):
                imported = imported.with_parameters(options)
            return PreparedModel(imported, _compile(imported, options, iree_flags, timeout))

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


def _require_inputs(model: Model, names: Iterable[str]) -> None:
    """A value that the module does not read must not seem to have had an effect."""
    wanted = [value.name for value in model.graph.inputs]
    constants = {tensor.name for tensor in model.file.graph.initializer}
    for name in (name for name in names if name not in wanted):
        if name in constants:
            message = (
                f"{quote(name)} was compiled in as a constant\n"
                "To give an input another value than its default, prepare it with --freeze-input."
            )
        else:
            known = listing(list(map(quote, wanted)), 10) or "none"
            message = f"there is no input {quote(str(name))}\nThe model has {known}."
        raise OnnxImportError(message, code="bad-option")


def _require_equal_sizes(model: Model, feeds: Mapping[str, Array]) -> None:
    first: dict[types.Dim, tuple[str, int]] = {}
    for name, known in input_types(model).items():
        for axis, (dim, size) in enumerate(zip(known.shape or (), feeds[name].shape, strict=True)):
            place = f"axis {axis} of {quote(name)}"
            if (
                dim is not None
                and (other := first.setdefault(by_name(dim), (place, size)))[1] != size
            ):
                raise OnnxImportError(
                    f"the size {quote(str(types.label_of(dim)))} is {other[1]} in {other[0]}, but "
                    f"{size} in {place}\nSizes of one name must be equal, unless --distinct-dim "
                    "names it.",
                    code="bad-option",
                )


def _compile(
    imported: Imported, options: ImportOptions, flags: Sequence[str], timeout: float | None
) -> iree.Program:
    placement, scopes = imported.placement, {}
    if placement.uses_parameters:
        weights = imported.model.file.weights
        scopes[placement.scope] = build_parameter_index(placement.parameters, weights)
    with scratch_directory(options, imported.report) as directory:
        module, binary = directory / "module.mlirbc", directory / "module.vmfb"
        imported.write(Request(module))
        try:
            compile_module(
                options.target, module, binary, time_allowed(imported.model, timeout), flags
            )
        except CompileError as error:
            raise CompileError(f"{error}{blame(imported, error)}") from error
        return iree.Program(binary, scopes)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
