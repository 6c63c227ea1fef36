"""The text of a large graph, from MLIR's print of one node of each form.

Exported graphs repeat a few dozen forms of node many thousand times, and MLIR would take longer
to parse and print them all than the rest of the import does. So it verifies and prints a sample,
whose lines are then filled in with other values. The result is what it prints for the whole.
"""

from __future__ import annotations

import re
from typing import TypeAlias

from onnx import TensorProto

from onnx_importer._ir import types
from onnx_importer._ir.nodes import ASSERT_EQUAL, Graph, Node, Value
from onnx_importer._ir.types import ValueType
from onnx_importer._write.mlir.attributes import has_tensor
from onnx_importer._write.mlir.placement import Placement
from onnx_importer._write.mlir.printing import assertion, torch_type
from onnx_importer._write.mlir.resources import Resources

MIN_NODES = 10_000  # MLIR takes a tenth of a second for that many
_OPERATION = re.compile(r' *(?:%\S+ = )?(torch\.operator "[^"]*"\()[^)]*(\).*)')
_RESOURCE = "torch.onnx.value = dense_resource<"
_ASSERTION = -1  # in the place of a form
_NONE = "    %none = torch.constant.none"

# The text before and after the operands, and after the key of a resource if there is one.
_Template: TypeAlias = tuple[str, str, str]


class Repeats:
    """The nodes of a graph without subgraphs, grouped by form."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._spellings: dict[ValueType, int] = _Spellings()
        self._forms: list[int] = []  # for each node, the index of the first of its form
        self._firsts: list[Node] = []
        # Inference gives equal nodes the very same type objects, which are quick to compare.
        by_identity: dict[tuple[object, ...], int] = {}
        by_spelling: dict[tuple[object, ...], int] = {}
        for node in graph.nodes:
            if not node.outputs and node.operator == ASSERT_EQUAL:
                self._forms.append(_ASSERTION)
                continue
            head = (node.domain, node.op_type, node.attributes, len(node.inputs))
            values = node.inputs + node.outputs
            key = (head, *[None if value is None else id(value.type) for value in values])
            if (form := by_identity.get(key)) is None:
                spelled = (None if v is None else self._spellings[v.type] for v in values)
                form = by_identity[key] = by_spelling.setdefault((head, *spelled), len(by_spelling))
                if form == len(self._firsts):
                    self._firsts.append(node)
            self._forms.append(form)

    def pay_off(self, placement: Placement) -> bool:
        """Tell whether the sample is much smaller, and has one line for each of its nodes."""
        constants = (v for node in self._graph.nodes for v in node.outputs if v is not None)
        return (
            2 * len(self._firsts) <= len(self._forms)
            and not any(node.subgraphs or not _is_simple(node) for node in self._firsts)
            and not any(_is_literal(node, placement) for node in self._firsts)
            and not (
                placement.parameters and any(v.name in placement.parameters for v in constants)
            )
        )

    def sample(self) -> Graph:
        """Return a graph with the same signature and initializers, and one node of each form."""
        original = self._graph
        stand_ins: dict[int, Value] = {}

        def define(value: Value) -> Value:
            copy = Value(value.name, value.type)
            copy.tensor, copy.is_weight = value.tensor, value.is_weight
            stand_ins.setdefault(self._spellings[value.type], copy)
            return copy

        def use(value: Value) -> Value:
            return stand_ins[self._spellings[value.type]]

        graph = Graph(original.name, list(map(define, original.inputs)))
        graph.initializers = list(map(define, original.initializers))
        for node in self._firsts:
            inputs = [None if value is None else use(value) for value in node.inputs]
            outputs = [None if value is None else define(value) for value in node.outputs]
            graph.nodes.append(Node(graph, *node.operator, "", inputs, outputs, node.attributes))
        graph.set_outputs(map(use, original.outputs))
        return graph

    def fill_in(self, printed: str, placement: Placement, resources: Resources) -> str:
        """Return the whole graph's text, given the sample's."""
        *lines, last, function_end, module_end = printed.rstrip("\n").split("\n")
        lines = [line for line in lines if line != _NONE]
        templates = list(map(_template, lines[-len(self._firsts) :]))
        lines = lines[: -len(self._firsts)]
        names, number = self._name_given_values(placement, resources)
        for node, form in zip(self._graph.nodes, self._forms, strict=True):
            if form == _ASSERTION:
                operands = [(names[v], torch_type(v.type)) for v in node.inputs if v is not None]
                defined = (f"%{number + offset}" for offset in range(3))
                lines += (f"    {x}" for x in assertion(node.attr("message"), operands, *defined))
                number += 3
                continue
            head, tail, after_key = templates[form]
            inputs, outputs = node.inputs, node.outputs
            if None in inputs and None not in names:
                names[None] = "%none"
                lines.append(_NONE)
            if after_key:
                owner = outputs[0].name if outputs[0] is not None and not inputs else node.name
                tail = f"{tail}{resources.key(owner, node.attr('value'))}{after_key}"
            operation = f"{head}{', '.join(map(names.__getitem__, inputs))}{tail}"
            if len(outputs) == 1 and outputs[0] is not None:
                name = names[outputs[0]] = f"%{number}"
            else:
                name = f"%{number}:{len(outputs)}"
                names.update((v, f"%{number}#{i}") for i, v in enumerate(outputs) if v is not None)
            lines.append(f"    {name} = {operation}")
            number += 1
        results = ", ".join(map(names.__getitem__, self._graph.outputs))
        lines.append(f"    return {results} : {last.partition(' : ')[2]}" if results else last)
        return "\n".join([*lines, function_end, module_end, ""])

    def _name_given_values(
        self, placement: Placement, resources: Resources
    ) -> tuple[dict[Value | None, str], int]:
        """Name the inputs and initializers as MLIR has. Also return the next free number."""
        names: dict[Value | None, str] = {}
        number = 0
        for value in (*self._graph.inputs, *self._graph.initializers):
            if value.name in placement.parameter_inputs or value.name in placement.parameters:
                names[value], number = f"%{number + 1}", number + 2  # a load, then a cast
            elif value.tensor is None:
                names[value] = f"%arg{len(names)}"
            else:
                resources.spell(value.name, value.tensor)
                names[value], number = f"%{number}", number + 1
        return names, number


class _Spellings(dict[ValueType, int]):
    """A number for each type, which is the same for those that MLIR cannot tell apart."""

    def __missing__(self, value_type: ValueType) -> int:
        plain = types.without_symbols(value_type)
        number = self[value_type] = len(self) if plain == value_type else self[plain]
        return number


def _is_literal(node: Node, placement: Placement) -> bool:
    return any(v.tensor is not None and placement.is_literal(v.tensor) for v in node.results)


def _is_simple(node: Node) -> bool:
    """Tell whether it has a result, and no tensor but perhaps one resource named "value"."""
    tensors = [proto for proto in node.attributes.protos.values() if has_tensor(proto)]
    if not tensors:
        return node.output(0) is not None
    is_value = list(node.attributes.protos) == ["value"] and tensors[0].HasField("t")
    is_resource = is_value and tensors[0].t.data_type != TensorProto.STRING
    return is_resource and node.is_op("Constant", "ConstantOfShape") and len(node.results) == 1


def _template(line: str) -> _Template:
    found = _OPERATION.fullmatch(line)
    assert found is not None, line
    head, tail = found.groups()
    if not tail.startswith(f") {{{_RESOURCE}"):
        return head, tail, ""
    before, _, rest = tail.partition(_RESOURCE)
    return head, before + _RESOURCE, rest[rest.index(">") :]
