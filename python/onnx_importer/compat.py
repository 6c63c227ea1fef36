"""The classes of `torch_mlir.extras.onnx_importer`, for programs that were written against them."""

from __future__ import annotations

import dataclasses
import warnings
from dataclasses import dataclass, field

from onnx import GraphProto, ModelProto
from torch_mlir import ir

from onnx_importer._api.importing import import_model
from onnx_importer._support.errors import OnnxImportError
from onnx_importer._support.options import ImportOptions

__all__ = ["Config", "GraphInfo", "ModelInfo", "NodeImporter", "OnnxImportError"]


@dataclass
class Config:
    """The first three fields are torch-mlir's. docs/migrating.md says what each does here."""

    elide_initialized_inputs: bool = True
    function_expansion_allowlists_by_domain: dict[str, set[str]] | None = field(
        default_factory=dict
    )
    function_expansion_denylists_by_domain: dict[str, set[str]] = field(default_factory=dict)
    # torch-mlir's classes leave the checker to their caller.
    options: ImportOptions = field(default_factory=lambda: ImportOptions(check=False))


class ModelInfo:
    def __init__(self, model_proto: ModelProto, *, config: Config | None = None) -> None:
        self.model_proto, self.config = model_proto, config or Config()
        self.main_graph = GraphInfo(self, model_proto.graph)

    def create_module(self, context: ir.Context | None = None) -> ir.Module:
        return ir.Module.create(ir.Location.unknown(context or ir.Context()))


class GraphInfo:
    def __init__(self, model_info: ModelInfo, graph_proto: GraphProto) -> None:
        self.model_info, self.graph_proto = model_info, graph_proto
        self.initializer_map = {tensor.name: tensor for tensor in graph_proto.initializer}
        self.declared_input_map = {value.name: value for value in graph_proto.input}
        self.output_map = {value.name: value for value in graph_proto.output}
        self.input_map = {
            v.name: v for v in graph_proto.input if v.name not in self.initializer_map
        }
        has_defaults = len(self.input_map) < len(self.declared_input_map)
        if has_defaults and not model_info.config.elide_initialized_inputs:
            raise OnnxImportError(
                "an input has an initializer\nSet elide_initialized_inputs.", code="bad-option"
            )


class NodeImporter:
    """Only `define_function` makes one."""

    def __init__(self, graph_info: GraphInfo, module: ir.Operation, is_private: bool) -> None:
        self._graph_info, self._module, self._is_private = graph_info, module, is_private

    @classmethod
    def define_function(
        cls,
        graph_info: GraphInfo,
        module_op: ir.Operation | ir.Module,
        context_cache: object = None,
        module_cache: object = None,
        private: bool = False,
    ) -> NodeImporter:
        return cls(graph_info, module_op.operation, private)

    def import_all(self, func: bool = True) -> None:
        """Add the function to the module. The import's warnings become Python's."""
        info, context = self._graph_info.model_info, self._module.context
        if not func or self._graph_info.graph_proto is not info.main_graph.graph_proto:
            raise OnnxImportError(
                "only a main graph can be imported, as a function", code="bad-option"
            )
        options = info.config.options
        if info.config.function_expansion_allowlists_by_domain is None:
            options = dataclasses.replace(options, expand_all_functions=True)
        result = import_model(info.model_proto, options, context=context)
        symbols = ir.SymbolTable(self._module)
        operations = list(result.module.body.operations)
        if self._is_private:
            operations[-1].attributes["sym_visibility"] = ir.StringAttr.get("private", context)
        for operation in operations:
            self._module.regions[0].blocks[0].append(operation)
            symbols.insert(operation)  # renames it if its name is taken
        for diagnostic in result.diagnostics:
            if diagnostic.severity == "warning":
                warnings.warn(diagnostic.message, stacklevel=2)
