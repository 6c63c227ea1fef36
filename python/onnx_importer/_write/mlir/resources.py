"""The attribute for each tensor: a resource that is only named, or one with its data."""

from __future__ import annotations

import re

from onnx import TensorProto
from torch_mlir import ir

from onnx_importer._ir.proto.names import UniqueNames
from onnx_importer._ir.tensors import layout
from onnx_importer._ir.tensors.mapping import MappedFiles
from onnx_importer._ir.tensors.weights import WeightStore, is_large, is_stub
from onnx_importer._write.mlir import printing

_LONGEST_KEY = 200
_ALIGNMENT = 8
_PENDING = "onnx_importer.pending"
_NOT_PLAIN = re.compile(r"[^A-Za-z0-9_.]")


class Resources:
    """Resources without data, which the write stage streams in under their keys."""

    mark = ""  # follows the attributes of each operation that has a tensor

    def __init__(self, elides: bool) -> None:
        self.tensors: dict[str, TensorProto] = {}
        self._elides = elides
        self._keys = UniqueNames()
        self._shared: dict[str | None, str] = {}

    def spell(self, name: str, tensor: TensorProto) -> str:
        if tensor.data_type == TensorProto.STRING:
            return printing.string_tensor(tensor)
        key = self.key(name, tensor)
        return self._resource(key, tensor) if key in self.tensors else _named(key, tensor)

    def literal(self, name: str, tensor: TensorProto) -> str:
        return f"torch.vtensor.literal({self.spell(name, tensor)})"

    def key(self, name: str, tensor: TensorProto) -> str:
        """Return the key of its resource. The copies that inlining makes of a weight share one."""
        if self._elides and is_large(tensor):
            return self._keys.fresh(f"__elided__{identifier(name)}")
        place = self._place(tensor) if is_stub(tensor) else None
        if place in self._shared:
            return self._shared[place]
        key = self._keys.fresh(identifier(name))
        self.tensors[key] = tensor
        if place is not None:
            self._shared[place] = key
        return key

    def _place(self, tensor: TensorProto) -> str:
        return tensor.external_data[0].value

    def _resource(self, key: str, tensor: TensorProto) -> str:
        return _named(key, tensor)


class MappedResources(Resources):
    """Resources whose data is a read-only mapping of its file.

    Text cannot refer to memory. So it has the key as a symbol, which `attach` then replaces.
    """

    mark = f", {_PENDING}"

    def __init__(self, elides: bool, weights: WeightStore) -> None:
        super().__init__(elides)
        self._weights = weights
        self._files = MappedFiles()
        self._made: dict[str, ir.Attribute] = {}

    def _place(self, tensor: TensorProto) -> str:
        """An attribute has one type, and a rule may read a weight as another."""
        return f"{super()._place(tensor)} {tensor.data_type} {tensor.dims}"

    def _resource(self, key: str, tensor: TensorProto) -> str:
        return f'@"{key}"'

    def literal(self, name: str, tensor: TensorProto) -> str:
        # Its verifier takes no symbol as the value.
        stand_in = _named("__pending__", tensor)
        return f"torch.vtensor.literal({stand_in}) {{{_PENDING} = {self.spell(name, tensor)}}}"

    def attach(self, module: ir.Module) -> None:
        def visit(operation: ir.Operation) -> ir.WalkResult:
            attributes = operation.attributes
            if _PENDING in attributes:
                if isinstance(key := attributes[_PENDING], ir.FlatSymbolRefAttr):
                    attributes["value"] = self._with_data(key)
                del attributes[_PENDING]
                for entry in [attributes[index] for index in range(len(attributes))]:
                    attributes[entry.name] = self._with_data(entry.attr)
            return ir.WalkResult.ADVANCE

        module.operation.walk(visit)

    def _with_data(self, attribute: ir.Attribute) -> ir.Attribute:
        if isinstance(attribute, ir.ArrayAttr):
            return ir.ArrayAttr.get([self._with_data(item) for item in attribute])
        if not isinstance(attribute, ir.FlatSymbolRefAttr):
            return attribute
        if attribute.value not in self._made:
            self._made[attribute.value] = self._make(attribute.value)
        return self._made[attribute.value]

    def _make(self, key: str) -> ir.Attribute:
        tensor = self.tensors[key]
        data = self._weights.data(tensor)
        buffer: bytes | memoryview
        if isinstance(data, bytes):
            buffer, alignment = b"".join(layout.unpacked_chunks(tensor, data)), _ALIGNMENT
        else:
            if layout.differs_from_raw(tensor):
                data = self._weights.spool(layout.unpacked_chunks(tensor, data))
            buffer = self._files.view(data)
            alignment = min(data.offset & -data.offset or _ALIGNMENT, _ALIGNMENT)
        tensor_type = ir.Type.parse(printing.builtin_type(tensor.data_type, tensor.dims[:]))
        return ir.DenseResourceElementsAttr.get_from_buffer(
            buffer, key, tensor_type, alignment=alignment
        )


def identifier(name: str) -> str:
    """Return the name as a bare MLIR identifier, spelled as torch-mlir's importer spells it."""
    plain = _NOT_PLAIN.sub("_", name[-_LONGEST_KEY:])
    return plain if plain == name and name.isidentifier() else f"_{plain}"


def _named(key: str, tensor: TensorProto) -> str:
    return f"dense_resource<{key}> : {printing.builtin_type(tensor.data_type, tensor.dims[:])}"
