"""Emits a graph's constants and nodes into a block."""

from __future__ import annotations

from collections.abc import Sequence

from onnx import AttributeProto, GraphProto, NodeProto, TensorProto
from torch_mlir import ir

from onnx_importer._emit.attributes import Attributes
from onnx_importer._emit.parameters import ParameterGlobals
from onnx_importer._emit.placement import Placement
from onnx_importer._emit.spelling import NoSpellingError
from onnx_importer._graph import types
from onnx_importer._lowerings.table import lowering_name
from onnx_importer._proto.graphs import constant_tensor, describe_node
from onnx_importer._proto.model_file import Model
from onnx_importer._reporting.errors import quote
from onnx_importer._tensors.dtypes import no_spelling


class BodyEmitter:
    """Needs a current context and location. Names are unique, so one table serves all scopes."""

    def __init__(
        self, model: Model, placement: Placement, attributes: Attributes, globals_: ParameterGlobals
    ) -> None:
        self._model = model
        self._placement = placement
        self._attributes = attributes
        self._globals = globals_
        # Passing these two is quicker than letting the bindings look them up for each node.
        self._context = ir.Context.current
        self._at_end: ir.InsertionPoint | None = None
        self._values: dict[str, ir.Value] = {}
        self._identities: dict[tuple[str, str], dict[str, ir.Attribute]] = {}

    def type_of(self, name: str) -> ir.Type:
        if not name:
            return self._attributes.none_type  # an omitted result
        try:
            return self._attributes.type(self._model.types.get(name, types.UNKNOWN))
        except NoSpellingError as error:
            raise no_spelling(f"value {quote(name)}", str(error)) from None

    def emit(
        self, graph: GraphProto, region: ir.Region, terminator: str, carried: Sequence[str] = ()
    ) -> None:
        """Emit a graph. A Loop's body yields its `carried` arguments again, after a condition."""
        inputs = [value.name for value in graph.input[:]]
        arguments = [name for name in inputs if name not in self._placement.parameter_inputs]
        block = region.blocks.append(
            *map(self.type_of, arguments), arg_locs=[ir.Location.name(n) for n in arguments]
        )
        self._values.update(zip(arguments, block.arguments, strict=True))
        outer_none = self._values.pop("", None)
        outer_end, self._at_end = self._at_end, ir.InsertionPoint(block)
        with self._at_end:
            for name in inputs[len(arguments) :]:
                self._load_parameter(name)
            for tensor in graph.initializer[:]:
                self._emit_constant(tensor.name, tensor, tensor.name)
            for node in graph.node[:]:
                self._emit_node(node)
            results = self._carrying([value.name for value in graph.output[:]], 1, carried)
            ir.Operation.create(terminator, [], results)
        self._at_end = outer_end
        self._values.pop("", None)
        if outer_none is not None:
            self._values[""] = outer_none

    def _carrying(self, names: list[str], start: int, carried: Sequence[str]) -> list[ir.Value]:
        """Return the values, with those from `start` on cast to a loop's less static types."""
        values = [self._values[name] for name in names]
        for index, argument in zip(range(start, len(names)), carried, strict=False):
            given, wanted = self._model.type_of(names[index]), self._model.type_of(argument)
            are_tensors = all(isinstance(t, types.TensorType) for t in (given, wanted))
            is_compatible = are_tensors and names[index] and not types.contradicts(given, wanted)
            if is_compatible and values[index].type != self.type_of(argument):
                values[index] = ir.Operation.create(
                    "torch.tensor_static_info_cast", [self.type_of(argument)], [values[index]]
                ).result
        return values

    def _load_parameter(self, name: str) -> None:
        self._values[name] = self._globals.load(name, self._model.types[name], self.type_of(name))

    def _emit_constant(self, name: str, tensor: TensorProto, location: str) -> None:
        if name in self._placement.parameters:
            self._load_parameter(name)
            return
        value = self._attributes.resources.attribute(name, tensor)
        self._values[name] = ir.Operation.create(
            "torch.operator",
            [self._attributes.type(types.of_tensor(tensor))],
            attributes={**self._identity("", "Constant"), "torch.onnx.value": value},
            loc=ir.Location.name(location),
        ).result

    def _emit_node(self, node: NodeProto) -> None:
        inputs, outputs, op_type = node.input[:], node.output[:], node.op_type
        first_output = outputs[0] if outputs else ""
        location = node.name or first_output
        if op_type == "Constant" and first_output and (t := constant_tensor(node)) is not None:
            self._emit_constant(first_output, t, location)
            return
        values = self._values
        if "" in inputs and "" not in values:
            none_type = self._attributes.none_type
            values[""] = ir.Operation.create("torch.constant.none", [none_type]).result
        attributes = self._identity(node.domain, op_type)
        graphs: list[GraphProto] = []
        if node.attribute:
            attributes = dict(attributes)
            self._convert_attributes(node, location, attributes, graphs)
        is_loop = op_type == "Loop" and not node.domain and graphs
        carried = [value.name for value in graphs[0].input[2:]] if is_loop else ()
        operation = ir.Operation.create(
            "torch.operator",
            [self.type_of(name) for name in outputs],
            self._carrying(inputs, 2, carried) if carried else [values[name] for name in inputs],
            attributes,
            None,
            len(graphs),
            ir.Location.name(location, None, self._context),
            self._at_end,
        )
        if len(outputs) == 1 and first_output:
            values[first_output] = operation.result
        else:
            values.update((n, v) for n, v in zip(outputs, operation.results, strict=True) if n)
        for index, graph in enumerate(graphs):
            self.emit(graph, operation.regions[index], "torch.operator_terminator", carried)

    def _convert_attributes(
        self, node: NodeProto, owner: str, into: dict[str, ir.Attribute], graphs: list[GraphProto]
    ) -> None:
        # Regions are in the order of their attributes' names: "else" before "then".
        for attribute in sorted(node.attribute[:], key=lambda item: item.name):
            kind = attribute.type
            if kind == AttributeProto.GRAPH:
                graphs.append(attribute.g)
            elif kind == AttributeProto.GRAPHS:
                graphs += attribute.graphs
            else:
                try:
                    converted = self._attributes.convert(attribute, owner)
                except NoSpellingError as error:
                    raise no_spelling(describe_node(node), str(error)) from None
                into[f"torch.onnx.{attribute.name}"] = converted

    def _identity(self, domain: str, op_type: str) -> dict[str, ir.Attribute]:
        """Return the attributes that say which operator this is."""
        found = self._identities.get((domain, op_type))
        if found is None:
            found = {"name": ir.StringAttr.get(f"onnx.{lowering_name(domain, op_type)}")}
            if domain:
                found["torch.onnx_meta.domain"] = ir.StringAttr.get(domain)
            self._identities[domain, op_type] = found
        return found
