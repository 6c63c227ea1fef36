"""Spells a node's attributes."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable

from onnx import AttributeProto, TensorProto, TypeProto

from onnx_importer._ir import types
from onnx_importer._write.mlir.printing import string_literal, text_literal, torch_type


def has_tensor(attribute: AttributeProto) -> bool:
    return attribute.type in (AttributeProto.TENSOR, AttributeProto.TENSORS)


def spell_attribute(attribute: AttributeProto, spell_tensor: Callable[[TensorProto], str]) -> str:
    """Return the dictionary entry for any attribute but a graph."""
    return f"{text_literal(f'torch.onnx.{attribute.name}')} = {_value(attribute, spell_tensor)}"


def _value(attribute: AttributeProto, spell_tensor: Callable[[TensorProto], str]) -> str:
    match attribute.type:
        case AttributeProto.INT:
            return integer(attribute.i)
        case AttributeProto.INTS:
            return array(map(integer, attribute.ints[:]))
        case AttributeProto.FLOAT:
            return _real(attribute.f)
        case AttributeProto.FLOATS:
            return array(map(_real, attribute.floats[:]))
        case AttributeProto.STRING:
            return string_literal(attribute.s)
        case AttributeProto.STRINGS:
            return array(map(string_literal, attribute.strings[:]))
        case AttributeProto.TENSOR:
            return spell_tensor(attribute.t)
        case AttributeProto.TENSORS:
            return array(map(spell_tensor, attribute.tensors))
        case AttributeProto.TYPE_PROTO:
            return _type(attribute.tp)
        case AttributeProto.TYPE_PROTOS:
            return array(map(_type, attribute.type_protos))
    return "unit"  # an attribute without a value, which only --no-check lets by


def integer(value: int) -> str:
    return f"{value} : si64"


def array(items: Iterable[str]) -> str:
    return f"[{', '.join(items)}]"


def _real(value: float) -> str:
    return f"0x{struct.pack('>f', value).hex()} : f32"  # the bits, which suit a NaN too


def _type(proto: TypeProto) -> str:
    return torch_type(types.from_proto(proto))
