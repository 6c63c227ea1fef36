"""Spells a graph's constants and nodes as the operations of a block.

MLIR parses text several times as fast as its Python bindings build operations.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from onnx_importer._backends.support import lowering_name
from onnx_importer._ir import types
from onnx_importer._ir.attributes import Attributes
from onnx_importer._ir.nodes import ASSERT_EQUAL, Graph, Node, Value, describe_node
from onnx_importer._ir.operands import is_while_loop
from onnx_importer._ir.tensors.dtypes import no_spelling
from onnx_importer._support.errors import quote
from onnx_importer._write.mlir.attributes import has_tensor, spell_attribute
from onnx_importer._write.mlir.barriers import barrier
from onnx_importer._write.mlir.parameters import ParameterGlobals
from onnx_importer._write.mlir.placement import Placement
from onnx_importer._write.mlir.printing import (
    NoSpellingError,
    TypeAliases,
    assertion,
    number_as_tensor,
    text_literal,
)
from onnx_importer._write.mlir.resources import Resources

_NONE, _BOOL = "!torch.none", "!torch.bool"
_AS_BOOL = "torch.aten.Bool.Tensor {} : {} -> !torch.bool"
_Operand = tuple[str, str]  # a name and a type


class BodyEmitter:
    def __init__(self, placement: Placement, resources: Resources, function_name: str) -> None:
        self.lines: list[str] = []
        self.aliases = TypeAliases()
        self.globals = ParameterGlobals(function_name, placement.scope)
        self._placement = placement
        self._resources = resources
        self._defined: dict[Value | None, _Operand] = {}  # None: this block's omitted operand
        self._heads: dict[tuple[str, str, Attributes], tuple[str, str]] = {}

    def type_of(self, value: Value) -> str:
        try:
            return self.aliases[value.type]
        except NoSpellingError as error:
            raise no_spelling(f"value {quote(value.name)}", str(error)) from None

    def arguments(self, values: Sequence[Value]) -> str:
        """Define a block's arguments, and return their list."""
        items = []
        for index, value in enumerate(values):
            name, spelled = f"%a{len(self.lines)}_{index}", self.type_of(value)
            self._defined[value] = name, spelled
            items.append(f"{name}: {spelled} loc({text_literal(value.name)})")
        return ", ".join(items)

    def emit(self, graph: Graph, terminator: str, carried: Sequence[Value] = ()) -> None:
        """Emit a graph. A Loop's body yields its `carried` arguments again, after a condition."""
        for value in graph.inputs:
            if value not in self._defined:
                self._load_parameter(value)
        names, spelled = _lists(self._emit_block(graph, carried))
        self.lines.append(f'"{terminator}"({names}) : ({spelled}) -> () loc(unknown)')

    def _emit_block(self, graph: Graph, carried: Sequence[Value]) -> list[_Operand]:
        outer_none = self._defined.pop(None, None)
        for value in graph.initializers:
            self._emit_constant(value, text_literal(value.name))
        for node in graph.nodes:
            self._emit_node(node)
        self._defined.pop(None, None)
        if outer_none is not None:
            self._defined[None] = outer_none
        return self._carrying(graph.outputs, 1, carried)

    def _carrying(
        self, values: Sequence[Value | None], start: int, carried: Sequence[Value]
    ) -> list[_Operand]:
        """Return the values, with those from `start` on cast to a loop's less static types."""
        operands = [self._defined[value] for value in values]
        for index, (value, argument) in enumerate(
            zip(values[start:], carried, strict=False), start
        ):
            if value is None or types.contradicts(value.type, argument.type):
                continue
            if all(isinstance(v.type, types.TensorType) for v in (value, argument)):
                operands[index] = self._cast(operands[index], argument)
        return operands

    def _add(self, operation: str, location: str) -> str:
        """Add an operation with one result, and return the name of that."""
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {operation} loc({location})")
        return name

    def _load_parameter(self, value: Value) -> None:
        spelled, location = self.type_of(value), text_literal(value.name)
        symbol, builtin = self.globals.declare(value.name, value.type)
        loaded = self._add(
            f'"util.global.load"() {{global = @{symbol}}} : () -> {builtin}', location
        )
        cast = f'"torch_c.from_builtin_tensor"({loaded}) : ({builtin}) -> {spelled}'
        self._defined[value] = self._add(cast, location), spelled

    def _emit_constant(self, value: Value, location: str) -> None:
        assert value.tensor is not None
        if value.is_weight and value.name in self._placement.parameters:
            self._load_parameter(value)
            return
        spelled, resources = self.type_of(value), self._resources
        if self._placement.is_literal(value.tensor):
            operation = f"{resources.literal(value.name, value.tensor)} : {spelled}"
        else:
            data = f"{resources.spell(value.name, value.tensor)}{resources.mark}"
            operation = (
                f'torch.operator "onnx.Constant"() {{torch.onnx.value = {data}}} : () -> {spelled}'
            )
        self._defined[value] = self._add(operation, location), spelled

    def _emit_node(self, node: Node) -> None:
        defined, lines, outputs = self._defined, self.lines, node.outputs
        location = _location(node)
        if len(outputs) == 1 and outputs[0] is not None and outputs[0].tensor is not None:
            self._emit_constant(outputs[0], location)
            return
        if not outputs and node.operator == ASSERT_EQUAL:
            self._emit_assertion(node, location)
            return
        if node.op_type == "Identity" and outputs[0] is not None and outputs[0].is_opaque:
            self._emit_barrier(node, location)
            return
        if node.subgraphs and (is_while_loop(node) or _is_loop_with_barrier(node)):
            self._emit_loop(node, location)
            return
        if None in node.inputs and None not in defined:
            defined[None] = self._add("torch.constant.none", "unknown"), _NONE
        graphs: list[Graph] = []
        carried: list[Value] = []
        if node.subgraphs:
            # Regions are in the order of their attributes' names: "else" before "then".
            graphs = [node.subgraphs[name] for name in sorted(node.subgraphs)]
            carried = graphs[0].inputs[2:] if node.is_op("Loop") else []
            names, operand_types = _lists(self._carrying(node.inputs, 2, carried))
        else:
            names, operand_types = _lists([defined[value] for value in node.inputs])
        results = []
        for index, value in enumerate(outputs):
            result = f"%v{len(lines)}_{index}", _NONE if value is None else self.type_of(value)
            results.append(result)
            if value is not None:
                defined[value] = result
        result_names, result_types = _lists(results)
        operator, attributes = self._head(node)
        operation = (
            f"{result_names}{' = ' if results else ''}torch.operator {operator}({names}) "
            f"{{{attributes}}} : ({operand_types}) -> ({result_types})"
        )
        if not graphs:
            lines.append(f"{operation} loc({location})")
            return
        for index, graph in enumerate(graphs):
            lines.append(f"{'},' if index else operation} {{")
            lines.append(f"^bb0({self.arguments(graph.inputs)}):")
            self.emit(graph, "torch.operator_terminator", carried)
        lines.append(f"}} loc({location})")

    def _emit_barrier(self, node: Node, location: str) -> None:
        (operand,), (result,) = node.inputs, node.results
        name, spelled = self._cast(self._defined[operand], result)
        is_constant = operand is not None and operand.tensor is not None
        add = partial(self._add, location=location)
        self._defined[result] = (
            barrier(add, name, types.innermost(result.type), is_constant),
            spelled,
        )

    def _emit_loop(self, node: Node, location: str) -> None:
        """Emit torch's own loop: that of ONNX is lowered without its condition, or barriers."""
        add, (body,) = partial(self._add, location=location), node.subgraphs.values()
        carried, name = body.inputs[2:], f"%w{len(self.lines)}"
        limit, condition, *initial = self._carrying(node.inputs, 2, carried)
        trips = add("torch.aten.item {} : {} -> !torch.int".format(*limit))
        is_while = is_while_loop(node)
        if is_while:
            # A first condition that folds to true would make it counted. This one does not fold.
            one, zero = add("torch.constant.float 1.0"), add("torch.constant.int 0")
            true = add(
                f"torch.aten.gt.float_int {one}, {zero} : !torch.float, !torch.int -> {_BOOL}"
            )
            first = add(_AS_BOOL.format(*condition))
            starts = add(f"torch.aten.__and__.bool {true}, {first} : {_BOOL}, {_BOOL} -> {_BOOL}")
        else:
            starts = add("torch.constant.bool true")
        names, spelled = _lists(initial)
        self.lines.append(
            f"{name}:{len(initial)} = torch.prim.Loop {trips}, {starts}, init({names}) {{"
        )
        self.lines.append(f"^bb0({name}_i: !torch.int loc(unknown), {self.arguments(carried)}):")
        if not is_while:
            counter = number_as_tensor(add, f"{name}_i", types.innermost(body.inputs[0].type))
            self._defined[body.inputs[0]] = counter, self.type_of(body.inputs[0])
            self._defined[body.inputs[1]] = condition
        condition, *updated = self._emit_block(body, carried)
        goes_on = add(_AS_BOOL.format(*condition)) if is_while else starts
        self.lines += [
            "torch.prim.Loop.condition {}, iter({} : {}) loc(unknown)".format(
                goes_on, *_lists(updated)
            ),
            f"}} : (!torch.int, {_BOOL}, {spelled}) -> ({spelled}) loc({location})",
        ]
        for index, value in enumerate(node.results):
            self._defined[value] = self._cast((f"{name}#{index}", initial[index][1]), value)

    def _cast(self, operand: _Operand, like: Value) -> _Operand:
        (name, given), wanted = operand, self.type_of(like)
        if given == wanted:
            return operand
        cast = f"torch.tensor_static_info_cast {name} : {given} to {wanted}"
        return self._add(cast, "unknown"), wanted

    def _emit_assertion(self, node: Node, location: str) -> None:
        operands = [self._defined[value] for value in node.inputs]
        names = (f"%v{len(self.lines)}_{index}" for index in range(3))
        lines = assertion(node.attr("message"), operands, *names)
        self.lines += (f"{line} loc({location})" for line in lines)

    def _head(self, node: Node) -> tuple[str, str]:
        """Return the operator's name and its attributes."""
        key = (node.domain, node.op_type, node.attributes)
        if (found := self._heads.get(key)) is not None:
            return found
        protos = [proto for _, proto in sorted(node.attributes.protos.items())]
        try:
            entries = [
                spell_attribute(a, partial(self._resources.spell, node.name)) for a in protos
            ]
        except NoSpellingError as error:
            raise no_spelling(describe_node(node), str(error)) from None
        if node.domain:
            entries.append(f"torch.onnx_meta.domain = {text_literal(node.domain)}")
        name, text = text_literal(f"onnx.{lowering_name(*node.operator)}"), ", ".join(entries)
        if any(map(has_tensor, protos)):  # each takes its key from its own node
            return name, text + self._resources.mark
        return self._heads.setdefault(key, (name, text))


def _is_loop_with_barrier(node: Node) -> bool:
    """One that the rules have left is counted. One that was kept from them may not fit at all."""
    if not node.is_op("Loop") or None in node.inputs or len(node.inputs) != len(node.outputs) + 2:
        return False
    return any(value.is_opaque for value in node.subgraphs["body"].values())


def _lists(operands: list[_Operand]) -> tuple[str, str]:
    if len(operands) == 1:
        return operands[0]
    return ", ".join([name for name, _ in operands]), ", ".join([kind for _, kind in operands])


def _location(node: Node) -> str:
    """Return the node's name, around the ids of the rules that made it."""
    if not node.provenance:
        return text_literal(node.name)
    ids = dict.fromkeys(rule for rule, _ in node.provenance)
    return (
        text_literal(node.name) + "".join(f"({text_literal(rule)}" for rule in ids) + ")" * len(ids)
    )
