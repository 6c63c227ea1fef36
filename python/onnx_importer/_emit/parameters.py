"""IREE's globals for parameters. The bindings lack its dialects, so these are generic ops."""

from __future__ import annotations

from torch_mlir import ir

from onnx_importer._emit import spelling
from onnx_importer._emit.resources import identifier
from onnx_importer._graph import types
from onnx_importer._proto.names import UniqueNames


class ParameterGlobals:
    """Needs a current context and location."""

    def __init__(self, function: ir.Operation, function_name: str, scope: str) -> None:
        self._before_function = ir.InsertionPoint(function)
        self._symbols = UniqueNames([function_name])
        self._scope = spelling.string_literal(scope.encode(errors="surrogateescape"))

    def load(self, key: str, value_type: types.ValueType, result_type: ir.Type) -> ir.Value:
        """Declare the parameter, and load it at the current insertion point."""
        dims = types.static_shape(value_type)
        assert dims is not None
        # The symbol may end up in C identifiers and file names, while the key is only data.
        symbol = self._symbols.fresh(identifier(key))
        text = spelling.builtin_type(types.innermost(value_type).dtype, dims, signless=True)
        tensor_type, location = ir.Type.parse(text), ir.Location.name(key)
        reference = f"{self._scope}::{spelling.string_literal(key.encode())}"
        declaration = {
            "sym_name": ir.StringAttr.get(symbol),
            "sym_visibility": ir.StringAttr.get("private"),
            "type": ir.TypeAttr.get(tensor_type),
            "initial_value": ir.Attribute.parse(f"#stream.parameter.named<{reference}> : {text}"),
        }
        ir.Operation.create(
            "util.global", attributes=declaration, loc=location, ip=self._before_function
        )
        target: dict[str, ir.Attribute] = {"global": ir.FlatSymbolRefAttr.get(symbol)}
        loaded = ir.Operation.create("util.global.load", [tensor_type], [], target, loc=location)
        return ir.Operation.create(
            "torch_c.from_builtin_tensor", [result_type], [loaded.result], loc=location
        ).result
