"""IREE's globals for parameters. The bindings lack its dialects, so these are generic ops."""

from __future__ import annotations

from onnx_importer._ir import types
from onnx_importer._ir.proto.names import UniqueNames
from onnx_importer._write.mlir import printing
from onnx_importer._write.mlir.printing import text_literal
from onnx_importer._write.mlir.resources import identifier


class ParameterGlobals:
    def __init__(self, function_name: str, scope: str) -> None:
        self.lines: list[str] = []
        self._symbols = UniqueNames([function_name])
        self._scope = text_literal(scope)

    def declare(self, key: str, value_type: types.ValueType) -> tuple[str, str]:
        """Return the symbol and the type of a new global."""
        dims = types.static_shape(value_type)
        assert dims is not None
        # The symbol may end up in C identifiers and file names, while the key is only data.
        symbol = text_literal(self._symbols.fresh(identifier(key)))
        builtin = printing.builtin_type(types.innermost(value_type).dtype, dims, signless=True)
        parameter = f"#stream.parameter.named<{self._scope}::{text_literal(key)}> : {builtin}"
        self.lines.append(
            f'"util.global"() {{sym_name = {symbol}, sym_visibility = "private", type = {builtin}, '
            f"initial_value = {parameter}}} : () -> () loc({text_literal(key)})"
        )
        return symbol, builtin
