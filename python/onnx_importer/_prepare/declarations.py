"""Moves the types that the file declares out of the graph, so that they cannot bias inference."""

from __future__ import annotations

from onnx import TypeProto

from onnx_importer._graph import types
from onnx_importer._proto.model_file import Model
from onnx_importer._reporting.diagnostics import Report
from onnx_importer._reporting.errors import OnnxImportError, listing, quote


def extract_declarations(model: Model, report: Report) -> None:
    main = model.graph
    negative = [quote(v.name) for v in (*main.input, *main.output) if _has_negative_size(v.type)]
    if negative:
        report.note(
            f"repaired: read negative sizes as dynamic in {listing(negative)}", code="repaired"
        )
    for value in (*main.output, *main.input):
        model.signature[value.name] = types.from_proto(value.type)
    shapeless = [quote(v.name) for v in main.output if not types.is_ranked(model.signature[v.name])]
    if shapeless:
        report.note(
            f"repaired: inferred outputs that had no shape: {listing(shapeless)}", code="repaired"
        )
    for value in main.input:
        declared = model.signature[value.name]
        if declared == types.UNKNOWN:
            raise OnnxImportError(
                f"input {quote(value.name)} has no type\nExport the model again.",
                code="invalid-model",
            )

    converted: dict[bytes, types.ValueType] = {}
    for index, graph in enumerate(model.census.graphs):
        arguments = graph.input[:] if index else []
        for value in (*graph.output[:], *arguments, *graph.value_info[:]):
            key = value.type.SerializeToString()
            if key not in converted:
                converted[key] = types.from_proto(value.type)
            earlier = model.declared.get(value.name, types.UNKNOWN)
            model.declared[value.name] = types.refine(earlier, converted[key])
        graph.ClearField("value_info")
        for value in (*graph.output[:], *arguments):
            value.ClearField("type")


def _has_negative_size(proto: TypeProto) -> bool:
    return any(dim.dim_value < 0 for dim in proto.tensor_type.shape.dim)
