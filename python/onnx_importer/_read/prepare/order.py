"""Sorts nodes so that each value is defined before its use, and refuses graphs with no order."""

from __future__ import annotations

from onnx import GraphProto, NodeProto

from onnx_importer._ir.proto.graphs import describe_node, replace_all, subgraphs
from onnx_importer._ir.proto.model_file import ModelFile
from onnx_importer._support.diagnostics import Report
from onnx_importer._support.errors import OnnxImportError, listing, quote

_REMEDY = "The graph is broken. Export the model again, or undo the edit that broke it."
_NO_NODE = -1  # the producer of an input or initializer


def sort_nodes(model: ModelFile, report: Report) -> None:
    sorter = _Sorter(has_subgraphs=len(model.index.graphs) > 1)
    for name, user in sorter.sort(model.graph).items():
        reader = "a graph output" if user is None else f"used by {describe_node(user)}"
        raise OnnxImportError(
            f"value {quote(name)} is {reader}, but nothing defines it\n{_REMEDY}",
            code="invalid-model",
        )
    if sorter.has_reordered:
        report.note("repaired: sorted the nodes topologically", code="repaired")
        model.drop_index()


class _Sorter:
    def __init__(self, has_subgraphs: bool) -> None:
        self._has_subgraphs = has_subgraphs
        self.has_reordered = False

    def sort(self, graph: GraphProto) -> dict[str, NodeProto | None]:
        """Sort the graph, and return each name that it takes from outside, with one user."""
        nodes = graph.node[:]
        producers = _find_producers(graph, nodes)
        free: dict[str, NodeProto | None] = {}
        needs, is_sorted = [], True
        for index, node in enumerate(nodes):
            names, captured = node.input[:], {}
            if self._has_subgraphs:
                for subgraph in subgraphs(node):
                    captured.update(self.sort(subgraph))
                names += captured
            for name in names:
                producer = producers.get(name)
                if producer is None:
                    free.setdefault(name, captured.get(name, node))
                elif producer >= index:
                    is_sorted = False
            needs.append(names)
        for value in graph.output[:]:
            if value.name not in producers or not value.name:
                free.setdefault(value.name, None)
        if not is_sorted:
            replace_all(graph.node, _in_order(nodes, needs, producers))
            self.has_reordered = True
        return free


def _find_producers(graph: GraphProto, nodes: list[NodeProto]) -> dict[str, int]:
    producers = dict.fromkeys(["", *(tensor.name for tensor in graph.initializer[:])], _NO_NODE)
    for value in graph.input[:]:
        if value.name and value.name in producers:
            raise OnnxImportError(
                f"input {quote(value.name)} is listed twice\n{_REMEDY}", code="invalid-model"
            )
        producers[value.name] = _NO_NODE
    for index, node in enumerate(nodes):
        for name in node.output[:]:
            if name not in producers:
                producers[name] = index
            elif name:
                raise OnnxImportError(
                    f"value {quote(name)} is defined a second time, by {describe_node(node)}\n"
                    f"{_REMEDY}",
                    code="invalid-model",
                )
    return producers


def _in_order(
    nodes: list[NodeProto], needs: list[list[str]], producers: dict[str, int]
) -> list[NodeProto]:
    """Keep the file's order, except that producers move up to just before their first user."""
    ordered, done = [], {_NO_NODE}
    for root in range(len(nodes)):
        if root in done:
            continue
        path, on_path = [(root, iter(needs[root]))], {root}
        while path:
            index, pending = path[-1]
            for name in pending:
                producer = producers.get(name, _NO_NODE)
                if producer in done:
                    continue
                if producer in on_path:
                    members = [member for member, _ in path]
                    cycle = [describe_node(nodes[i]) for i in members[members.index(producer) :]]
                    raise OnnxImportError(
                        f"the graph has a cycle through the value {quote(name)}: "
                        f"{listing(cycle)}\n{_REMEDY}",
                        code="invalid-model",
                    )
                path.append((producer, iter(needs[producer])))
                on_path.add(producer)
                break
            else:
                path.pop()
                on_path.remove(index)
                done.add(index)
                ordered.append(nodes[index])
    return ordered
