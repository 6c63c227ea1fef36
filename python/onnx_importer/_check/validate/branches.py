"""Finds the branches of a model that no set of inputs runs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper

from onnx_importer._check.validate.input_sets import InputSet
from onnx_importer._check.validate.original import Original
from onnx_importer._ir.model import Model
from onnx_importer._ir.proto.graphs import node_name, replace_all, subgraphs


class Branch(NamedTuple):
    node: str
    attribute: str  # then_branch or else_branch


def branches_not_run(model: Model, original: Original, sets: Sequence[InputSet]) -> list[Branch]:
    """An If that the import has decided is no longer in the module, and does not count."""
    undecided = {node.name for node in model.graph.walk() if node.is_op("If")}
    if not undecided or not model.file.has_subgraphs:
        return []
    traced = ModelProto()
    traced.CopyFrom(original.proto)
    marks = _trace(traced.graph, undecided, (f"onnx_importer.ran.{n}" for n in count()))
    if not marks:
        return []
    path = original.save("branches.onnx", traced, [name for _, name in marks])
    runs = [original.run(item.feeds, path)[-len(marks) :] for item in sets]
    return [branch for i, (branch, _) in enumerate(marks) if not any(run[i] > 0 for run in runs)]


def _trace(graph: GraphProto, wanted: set[str], fresh: Iterator[str]) -> list[tuple[Branch, str]]:
    """Give the graph a scalar for each branch inside it, which is positive if that has run."""
    marks: list[tuple[Branch, str]] = []
    nodes: list[NodeProto] = []
    for node in graph.node:
        nodes.append(node)
        if node.domain or node.op_type not in ("If", "Loop", "Scan"):
            continue
        name = node_name(node)
        for attribute in [a for a in node.attribute if a.HasField("g")]:
            inner = _trace(attribute.g, wanted, fresh)
            if node.op_type == "If" and name in wanted:
                inner.append((Branch(name, attribute.name), _constant(attribute.g, 1, fresh)))
            for branch, mark in inner:
                _return(node, attribute.g, mark, fresh)
                if node.op_type == "If":
                    marks.append((branch, node.output[-1]))
                else:  # there is one for each iteration
                    marks.append((branch, next(fresh)))
                    nodes.append(
                        helper.make_node("ReduceSum", node.output[-1:], [marks[-1][1]], keepdims=0)
                    )
    replace_all(graph.node, nodes)
    return marks


def _return(node: NodeProto, body: GraphProto, mark: str, fresh: Iterator[str]) -> None:
    for graph in subgraphs(node):
        name = mark if graph is body else _constant(graph, 0, fresh)
        graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, []))
    node.output.append(next(fresh))
    for attribute in node.attribute:
        if attribute.name in ("scan_output_axes", "scan_output_directions"):
            attribute.ints.append(0)


def _constant(graph: GraphProto, number: float, fresh: Iterator[str]) -> str:
    value = helper.make_tensor("", TensorProto.FLOAT, [], [number])
    graph.node.append(helper.make_node("Constant", [], [name := next(fresh)], value=value))
    return name
