"""Takes a subgraph out of its If, Loop or Scan, or takes results out of one."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, helper, numpy_helper

from onnx_importer._check.reduce.case import Case, key_of
from onnx_importer._ir.proto.graphs import names_defined, replace_all, subgraphs, walk_graphs
from onnx_importer._ir.proto.names import UniqueNames
from onnx_importer._support.errors import OnnxImportError

_HOISTABLE = ("If", "Loop", "Scan")


def bodies(case: Case) -> list[tuple[str, int]]:
    """Return each subgraph that can be hoisted: its node's key, and its place in that node."""
    owners = [node for node in reversed(case.nodes()) if node.op_type in _HOISTABLE]
    return [(key_of(node), index) for node in owners for index in range(len(subgraphs(node)))]


def hoist(case: Case, key: str, index: int) -> Case:
    """Put one branch, or the first iteration, in its node's place."""
    graph, position = next(
        (graph, position)
        for graph in walk_graphs(case.graph)
        for position, node in enumerate(graph.node)
        if key_of(node) == key
    )
    node = graph.node[position]
    body, glue = subgraphs(node)[index], _Glue(case, graph)
    nodes = [*glue.arguments(node, body), *body.node, *glue.results(node, body)]
    graph.initializer.extend(body.initializer)
    replace_all(graph.node, [*graph.node[:position], *nodes, *graph.node[position + 1 :]])
    return case


def expose(case: Case, name: str) -> None:
    """Hoist until the value is in the main graph."""
    while name not in names_defined(case.graph):
        owner, index = next(
            (node, index)
            for node in case.graph.node
            for index, body in enumerate(subgraphs(node))
            if any(name in names_defined(graph) for graph in walk_graphs(body))
        )
        if owner.op_type not in _HOISTABLE:
            raise OnnxImportError(f"values inside {owner.op_type} cannot be recorded")
        hoist(case, key_of(owner), index)


def unused_results(case: Case) -> list[str]:
    used = case.names_in_use()
    owners = [node for node in case.nodes() if node.op_type in ("If", "Loop")]
    return [name for node in owners for name in node.output if name and name not in used]


def drop_result(case: Case, name: str) -> Case:
    """Remove a result of an If or Loop. A carried value stays at its initial one."""
    node = next(node for node in case.nodes() if name in node.output)
    index, is_loop = list(node.output).index(name), node.op_type == "Loop"
    del node.output[index]
    for body in subgraphs(node):
        del body.output[index + is_loop]
        if is_loop and index + 2 < len(node.input):
            initial = helper.make_node(
                "Identity", [node.input[index + 2]], [body.input[index + 2].name]
            )
            replace_all(body.node, [initial, *body.node])
            del node.input[index + 2], body.input[index + 2]
    return case.prune()


class _Glue:
    """The nodes that stand for what the operator does around its subgraph."""

    def __init__(self, case: Case, graph: GraphProto) -> None:
        self._graph, self._opset = graph, case.opset
        self._names = UniqueNames(n for g in walk_graphs(case.graph) for n in names_defined(g))

    def arguments(self, node: NodeProto, body: GraphProto) -> Iterator[NodeProto]:
        given = list(node.input)
        if node.op_type == "Loop":
            given[:2] = self._constant(np.int64(0)), self._constant(np.True_)
        carried = len(given) - _attribute(node, "num_scan_inputs", 0)
        axes = [None] * carried + _attribute(node, "scan_input_axes", [0] * len(given))
        for source, argument, axis in zip(given, body.input, axes, strict=False):
            if axis is None:
                yield helper.make_node("Identity", [source], [argument.name])
            else:
                first = self._constant(np.int64(0))
                yield helper.make_node("Gather", [source, first], [argument.name], axis=axis)

    def results(self, node: NodeProto, body: GraphProto) -> Iterator[NodeProto]:
        skipped, carried = {
            "If": (0, len(node.output)),
            "Loop": (1, len(node.input) - 2),
            "Scan": (0, len(node.input) - _attribute(node, "num_scan_inputs", 0)),
        }[node.op_type]
        axes = [None] * carried + _attribute(node, "scan_output_axes", [0] * len(node.output))
        for value, name, axis in zip(body.output[skipped:], node.output, axes, strict=False):
            if not name:
                continue
            if axis is None:
                yield helper.make_node("Identity", [value.name], [name])
            elif self._opset < 13:
                yield helper.make_node("Unsqueeze", [value.name], [name], axes=[axis])
            else:
                yield helper.make_node("Unsqueeze", [value.name, self._constant([axis])], [name])

    def _constant(self, data: Any) -> str:
        name = self._names.fresh("constant")
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(data), name))
        return name


def _attribute(node: NodeProto, name: str, default: Any) -> Any:
    return next((helper.get_attribute_value(a) for a in node.attribute if a.name == name), default)
