"""Moves the types that the file declares out of the protobuf, so that they bias no inference."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, partial

from onnx import TypeProto

from onnx_importer._ir import types
from onnx_importer._ir.nodes import Value
from onnx_importer._ir.proto.model_file import ModelFile
from onnx_importer._ir.sizes import symbol
from onnx_importer._ir.types import ValueType
from onnx_importer._read.prepare.inputs import with_sizes
from onnx_importer._support.diagnostics import Report
from onnx_importer._support.errors import OnnxImportError, listing, quote


@dataclass
class Declarations:
    """Types by the name of their value. Each name for a size has become a symbol."""

    signature: dict[str, ValueType] = field(default_factory=dict)
    claims: dict[str, ValueType] = field(default_factory=dict)  # of all but the model's inputs

    def attach(self, values: Mapping[str, Value | None], sizes: Mapping[str, int]) -> None:
        """Give each value its claim, with the sizes that the user fixed and no other names."""
        resolve = cache(lambda claim: types.without_symbols(with_sizes(claim, sizes)))
        for name, claim in self.claims.items():
            if claim != types.UNKNOWN and (value := values.get(name)) is not None:
                value.declared = resolve(claim)


def extract_declarations(file: ModelFile, report: Report) -> Declarations:
    found, main = Declarations(), file.graph
    convert = partial(types.from_proto, size_named=cache(partial(symbol, varies=True)))
    negative = [quote(v.name) for v in (*main.input, *main.output) if _has_negative_size(v.type)]
    if negative:
        report.note(
            f"repaired: read negative sizes as dynamic in {listing(negative)}", code="repaired"
        )
    for value in (*main.output, *main.input):
        found.signature[value.name] = convert(value.type)
    shapeless = [quote(v.name) for v in main.output if not types.is_ranked(found.signature[v.name])]
    if shapeless:
        report.note(
            f"repaired: inferred outputs that had no shape: {listing(shapeless)}", code="repaired"
        )
    for value in main.input:
        if found.signature[value.name] == types.UNKNOWN:
            raise OnnxImportError(
                f"input {quote(value.name)} has no type\nExport the model again.",
                code="invalid-model",
            )

    converted: dict[bytes, ValueType] = {}
    for index, graph in enumerate(file.index.graphs):
        arguments = graph.input[:] if index else []
        for value in (*graph.output[:], *arguments, *graph.value_info[:]):
            key = value.type.SerializeToString()
            if key not in converted:
                converted[key] = convert(value.type)
            earlier = found.claims.get(value.name, types.UNKNOWN)
            found.claims[value.name] = types.refine(earlier, converted[key])
        graph.ClearField("value_info")
        for value in (*graph.output[:], *arguments):
            value.ClearField("type")
    return found


def _has_negative_size(proto: TypeProto) -> bool:
    return any(dim.dim_value < 0 for dim in proto.tensor_type.shape.dim)
