"""Makes the attribute for each tensor: a resource that is only named, or one with its data."""

from __future__ import annotations

import re

from onnx import TensorProto
from torch_mlir import ir

from onnx_importer._emit import spelling
from onnx_importer._proto.names import UniqueNames
from onnx_importer._tensors import layout
from onnx_importer._tensors.mapping import MappedFiles
from onnx_importer._tensors.weights import WeightStore, is_stub

_LONGEST_KEY = 200
_ALIGNMENT = 8


class NamedResources:
    """Resources without data, which the write stage streams in under their keys."""

    def __init__(self, elides: bool) -> None:
        self.tensors: dict[str, TensorProto] = {}
        self._elides = elides
        self._keys = UniqueNames()

    def attribute(self, name: str, tensor: TensorProto) -> ir.Attribute:
        if tensor.data_type == TensorProto.STRING:
            return ir.Attribute.parse(spelling.string_tensor(tensor))
        tensor_type = spelling.builtin_type(tensor.data_type, tensor.dims[:])
        if self._elides and is_stub(tensor):
            return _named(self._keys.fresh(f"__elided__{identifier(name)}"), tensor_type)
        key = self._keys.fresh(identifier(name))
        self.tensors[key] = tensor
        return self._resource(key, tensor, tensor_type)

    def _resource(self, key: str, tensor: TensorProto, tensor_type: str) -> ir.Attribute:
        return _named(key, tensor_type)


class MappedResources(NamedResources):
    """Resources whose data is a read-only mapping of its file."""

    def __init__(self, elides: bool, weights: WeightStore) -> None:
        super().__init__(elides)
        self._weights = weights
        self._files = MappedFiles()

    def _resource(self, key: str, tensor: TensorProto, tensor_type: str) -> ir.Attribute:
        data = self._weights.data(tensor)
        buffer: bytes | memoryview
        if isinstance(data, bytes):
            buffer, alignment = b"".join(layout.unpacked_chunks(tensor, data)), _ALIGNMENT
        else:
            if layout.differs_from_raw(tensor):
                data = self._weights.spool(layout.unpacked_chunks(tensor, data))
            buffer = self._files.view(data)
            alignment = min(data.offset & -data.offset or _ALIGNMENT, _ALIGNMENT)
        return ir.DenseResourceElementsAttr.get_from_buffer(
            buffer, key, ir.Type.parse(tensor_type), alignment=alignment
        )


def identifier(name: str) -> str:
    """Return the name as a bare MLIR identifier, spelled as torch-mlir's importer spells it."""
    plain = re.sub(r"[^A-Za-z0-9_.]", "_", name[-_LONGEST_KEY:])
    return plain if plain == name and name.isidentifier() else f"_{plain}"


def _named(key: str, tensor_type: str) -> ir.Attribute:
    return ir.Attribute.parse(f"dense_resource<{key}> : {tensor_type}")
