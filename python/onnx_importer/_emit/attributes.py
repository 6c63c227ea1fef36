"""Cached MLIR types and attributes for one context."""

from __future__ import annotations

from typing import Any

from onnx import AttributeProto
from torch_mlir import ir

from onnx_importer._emit import spelling
from onnx_importer._emit.resources import NamedResources
from onnx_importer._graph import types
from onnx_importer._graph.types import ValueType


class Attributes:
    """Needs a current context and location."""

    def __init__(self, resources: NamedResources) -> None:
        self.resources = resources
        self.none_type = ir.Type.parse("!torch.none")
        self._si64 = ir.IntegerType.get_signed(64)
        self._types: dict[ValueType, ir.Type] = {}
        self._plain: dict[bytes, ir.Attribute] = {}

    def type(self, value_type: ValueType) -> ir.Type:
        found = self._types.get(value_type)
        if found is None:
            found = self._types[value_type] = ir.Type.parse(spelling.torch_type(value_type))
        return found

    def integer(self, value: int) -> ir.Attribute:
        return ir.IntegerAttr.get(self._si64, value)

    def convert(self, attribute: AttributeProto, owner: str) -> ir.Attribute:
        """Convert any attribute but a graph. A tensor takes its key from the owner."""
        kind = attribute.type
        if kind == AttributeProto.TENSOR:
            return self.resources.attribute(owner, attribute.t)
        if kind == AttributeProto.TENSORS:
            return ir.ArrayAttr.get([self.resources.attribute(owner, t) for t in attribute.tensors])
        key = attribute.SerializeToString()
        if key not in self._plain:
            self._plain[key] = self._convert_plain(attribute)
        return self._plain[key]

    def _convert_plain(self, attribute: AttributeProto) -> ir.Attribute:
        match attribute.type:
            case AttributeProto.INT:
                return self.integer(attribute.i)
            case AttributeProto.INTS:
                return ir.ArrayAttr.get([self.integer(value) for value in attribute.ints[:]])
            case AttributeProto.FLOAT:
                return ir.FloatAttr.get_f32(attribute.f)
            case AttributeProto.FLOATS:
                return ir.ArrayAttr.get([ir.FloatAttr.get_f32(f) for f in attribute.floats[:]])
            case AttributeProto.STRING:
                return ir.StringAttr.get(attribute.s)
            case AttributeProto.STRINGS:
                return ir.ArrayAttr.get([ir.StringAttr.get(s) for s in attribute.strings[:]])
            case AttributeProto.TYPE_PROTO:
                return self._type_attribute(attribute.tp)
            case AttributeProto.TYPE_PROTOS:
                return ir.ArrayAttr.get([self._type_attribute(t) for t in attribute.type_protos])
        return ir.UnitAttr.get()  # an attribute without a value, which only --no-check lets by

    def _type_attribute(self, proto: Any) -> ir.Attribute:
        return ir.TypeAttr.get(self.type(types.from_proto(proto)))
