"""A few connected nodes of an exported model, with the values that really reach them."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnx
from onnx import NodeProto, ValueInfoProto, numpy_helper

from devtools.oracle import Oracle
from devtools.search.draft import Name
from devtools.search.graphs.growth import MOST_NODES, Growth, declaration
from onnx_importer._ir.proto.graphs import operands_of, replace_all, subgraphs


def cut_excerpt(g: Growth, source: Path) -> bool:
    """Start a graph with an excerpt. NAME.npz and NAME.2.npz tell which sizes are dynamic."""
    model = onnx.load(source)
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    nodes = [node for node in model.graph.node if not subgraphs(node)]
    fixed, sizes = _without_data(nodes, set(weights))
    nodes = _connected(g, [node for node in nodes if node.output[0] not in fixed], sizes)
    made = {name for node in nodes for name in node.output}
    cut = [x for x in dict.fromkeys(x for n in nodes for x in operands_of(n)) if x not in made]
    if model.functions or not (wanted := [name for name in cut if name not in weights]):
        return False
    replace_all(model.graph.output, [ValueInfoProto(name=name) for name in wanted])
    oracle = Oracle(model)
    runs = [oracle.run(dict(np.load(source.with_suffix(x)))) for x in (".npz", ".2.npz")]

    g.opsets = {entry.domain: entry.version for entry in model.opset_import}
    g.opset = g.opsets[""]
    g.graph.initializer.extend(weights[name] for name in cut if name in weights)
    for name, array, other in zip(wanted, *runs, strict=True):
        if name in fixed:
            g.graph.initializer.append(numpy_helper.from_array(array, name))
        elif array.ndim == other.ndim:
            pairs = zip(array.shape, other.shape, strict=True)
            g.graph.input.append(
                declaration(name, array, [a if a == b else f"n{a}_{b}" for a, b in pairs])
            )
            g.feeds[name] = array
    return _adopt(g, nodes)


def _without_data(nodes: list[NodeProto], fixed: set[str]) -> tuple[set[str], set[str]]:
    """Return the values that follow from constants, and those that also follow from sizes."""
    sizes: set[str] = set()
    for node in nodes:
        read = set(operands_of(node))
        if read <= fixed:
            fixed.update(node.output)
        elif node.op_type in ("Shape", "Size") or all(x in fixed or x in sizes for x in read):
            sizes.update(node.output)
    return fixed, sizes


def _connected(g: Growth, nodes: list[NodeProto], sizes: set[str]) -> list[NodeProto]:
    """Spread from one node. Each brings the arithmetic on sizes that it needs, whole."""
    producers = {name: index for index, node in enumerate(nodes) for name in node.output}
    users: dict[str, list[int]] = {}
    for index, node in enumerate(nodes):
        for name in node.input:
            users.setdefault(name, []).append(index)
    chosen, wanted = set[int](), g.between(5, MOST_NODES - 10)
    near = [g.random.randrange(len(nodes))] if nodes else []
    while near and len(chosen) < wanted:
        pending = [near.pop(g.random.randrange(len(near)))]
        while pending:
            if (index := pending.pop()) in chosen:
                continue
            chosen.add(index)
            for name in (name for name in nodes[index].input if name in producers):
                (pending if name in sizes else near).append(producers[name])
            near += (user for name in nodes[index].output for user in users.get(name, ()))
    return [nodes[index] for index in sorted(chosen)]


def _adopt(g: Growth, nodes: list[NodeProto]) -> bool:
    """Each node is a step, which later moves may repeat and vary. One that fails ends a path."""
    for node in nodes:

        def step(node: NodeProto = node) -> list[Name]:
            g.add_nodes([node])
            return [Name(name) for name in node.output if name]

        g.attempt(step, is_given=True)
    return bool(g.steps)
