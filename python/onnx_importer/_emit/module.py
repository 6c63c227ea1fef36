"""The module and its one function."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from onnx import TensorProto
from torch_mlir import ir

# torch_mlir.dialects.torch exports the same function, but first defines every op's wrapper.
from torch_mlir._mlir_libs._torchMlir import register_dialect

from onnx_importer._emit.attributes import Attributes
from onnx_importer._emit.body import BodyEmitter
from onnx_importer._emit.parameters import ParameterGlobals
from onnx_importer._emit.placement import Placement
from onnx_importer._emit.resources import MappedResources, NamedResources
from onnx_importer._graph import types
from onnx_importer._proto.model_file import Model
from onnx_importer._reporting.errors import OnnxImportError, one_line


@dataclass(frozen=True)
class Emitted:
    module: ir.Module
    resources: dict[str, TensorProto]  # those that the module names but does not hold, by key
    is_verified: bool


def emit_skeleton(model: Model, placement: Placement, verify: bool) -> Emitted:
    """Build the module without any tensor data, for the write stage to complete."""
    # Loading every dialect and starting threads would cost more than a small import does.
    context = ir.Context(load_on_create_dialects=["func"])
    context.enable_multithreading(False)
    resources = NamedResources(placement.elides)
    module = _build(model, placement, resources, context)
    if verify:
        try:
            module.operation.verify()
        except ir.MLIRError as error:
            raise OnnxImportError(
                f"the module for {model.label} is not valid MLIR: {one_line(error)}\n"
                "Pass --no-verify to write it anyway.",
                code="internal",
            ) from error
    return Emitted(module, resources.tensors, verify)


def emit_with_weights(model: Model, placement: Placement, context: ir.Context | None) -> ir.Module:
    """Build a complete module, whose large weights are mapped from their files."""
    resources = MappedResources(placement.elides, model.weights)
    return _build(model, placement, resources, ir.Context() if context is None else context)


def _build(
    model: Model, placement: Placement, resources: NamedResources, context: ir.Context
) -> ir.Module:
    register_dialect(context)
    if placement.parameters or placement.parameter_inputs:
        context.allow_unregistered_dialects = True
    graph = model.graph
    inputs = [v.name for v in graph.input if v.name not in placement.parameter_inputs]
    outputs = [value.name for value in graph.output]
    with context, ir.Location.unknown():
        module = ir.Module.create()
        if placement.elides:
            module.operation.attributes["torch.onnx_meta.weights_elided"] = ir.UnitAttr.get()
        attributes = Attributes(resources)
        function = ir.Operation.create(
            "func.func",
            attributes={
                "sym_name": ir.StringAttr.get(graph.name),
                **_model_attributes(model, attributes),
                **_signature_attributes(model, "input", inputs),
                **_signature_attributes(model, "output", outputs),
            },
            regions=1,
            loc=ir.Location.name(f"graph:{graph.name}"),
            ip=ir.InsertionPoint(module.body),
        )
        globals_ = ParameterGlobals(function, graph.name, placement.scope)
        body = BodyEmitter(model, placement, attributes, globals_)
        signature = [[body.type_of(name) for name in names] for names in (inputs, outputs)]
        function.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(*signature))
        body.emit(graph, function.regions[0], "func.return")
    return module


def _model_attributes(model: Model, attributes: Attributes) -> dict[str, ir.Attribute]:
    found = {
        "opset_version": attributes.integer(model.opset),
        "ir_version": attributes.integer(model.proto.ir_version),
        "producer_name": ir.StringAttr.get(model.proto.producer_name),
        "producer_version": ir.StringAttr.get(model.proto.producer_version),
    }
    others = {name: attributes.integer(version) for name, version in model.opsets.items() if name}
    if others:
        found["opset_versions"] = ir.DictAttr.get(others)
    return {f"torch.onnx_meta.{name}": value for name, value in found.items()}


def _signature_attributes(model: Model, side: str, names: Sequence[str]) -> dict[str, ir.Attribute]:
    found = {f"torch.onnx_meta.{side}_names": _strings(names)}
    dim_names = [_dim_names(model, name) for name in names]
    if any(map(any, dim_names)):
        found[f"torch.onnx_meta.{side}_dim_names"] = ir.ArrayAttr.get(
            list(map(_strings, dim_names))
        )
    return found


def _dim_names(model: Model, name: str) -> list[str]:
    """Return the file's name for each size that is still dynamic, and "" for the others."""
    actual = types.innermost(model.type_of(name)).shape or ()
    declared = types.innermost(model.signature[name]).shape or ()
    if len(declared) != len(actual):
        return [""] * len(actual)
    return [
        label if isinstance(label, str) and not isinstance(size, int) else ""
        for label, size in zip(declared, actual, strict=True)
    ]


def _strings(items: Sequence[str]) -> ir.Attribute:
    return ir.ArrayAttr.get([ir.StringAttr.get(item) for item in items])
