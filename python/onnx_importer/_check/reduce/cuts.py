"""Ways to remove nodes."""

from __future__ import annotations

from collections.abc import Collection

from onnx import helper

from onnx_importer._check.reduce.case import Case, key_of
from onnx_importer._check.reduce.values import Values
from onnx_importer._ir import types
from onnx_importer._ir.proto.graphs import (
    node_name,
    operands_of,
    replace_all,
    subgraphs,
    walk_graphs,
    walk_nodes,
)


def cut(case: Case, keys: Collection[str], values: Values, hides: bool = False) -> Case:
    """Remove nodes at any depth. What they made is fed in, and what they read is returned.

    An output is compiled otherwise than an inner value. `hides` keeps those in that have a user.
    """
    used, keys = case.names_in_use(), set(keys)
    for node in reversed(case.nodes()):
        if not all(values.is_tensor(name) for name in node.output if name in used):
            keys.discard(key_of(node))  # a sequence cannot be fed
    removed = [node for node in case.nodes() if key_of(node) in keys]
    made = {name for node in removed for name in node.output if name}
    read = {name for node in removed for name in operands_of(node) if values.is_tensor(name)}
    for graph in reversed(list(walk_graphs(case.graph))):
        replace_all(graph.node, [node for node in graph.node if key_of(node) not in keys])

    if hides:
        read -= {name for node in case.nodes() for name in node.input}
    returned = read | {value.name for value in case.graph.output}
    case.set_outputs([name for n in case.graph.node for name in n.output if name in returned])
    _return_own_values(case)
    values.supply(case, made & case.prune().names_in_use())
    return case


def far_from(case: Case, names: Collection[str], steps: int) -> list[str]:
    """Return the keys of the nodes that lie over so many steps from those of these names.

    A step leads to the maker of an operand or the user of a result. An If or Loop that holds a
    near node is near too.
    """
    nodes = case.nodes()
    near = [node for node in nodes if node_name(node) in names]
    for _ in range(steps):
        made = {name for node in near for name in node.output if name}
        read = {name for node in near for name in node.input if name}
        near += [n for n in nodes if made.intersection(n.input) or read.intersection(n.output)]
        near = list({key_of(node): node for node in near}.values())
    keys = set(map(key_of, near))
    return [key_of(node) for node in nodes if keys.isdisjoint(map(key_of, walk_nodes([node])))]


def bypass(case: Case, keys: Collection[str], values: Values) -> Case:
    """Put an operand in the place of each node's result, which keeps its neighbours joined."""
    sources = bypassable(case, values)
    renamed: dict[str, str] = {}
    for node in case.nodes():
        if key_of(node) in keys:
            source = sources[key_of(node)]
            renamed[key_of(node)] = renamed.get(source, source)
    for graph in walk_graphs(case.graph):
        for node in graph.node:
            replace_all(node.input, [renamed.get(name, name) for name in node.input])
        for value in graph.output:
            value.name = renamed.get(value.name, value.name)
    computed = {name for node in case.graph.node for name in node.output}
    case.set_outputs({value.name: 0 for value in case.graph.output if value.name in computed})
    _return_own_values(case)
    return case.prune()


def bypassable(case: Case, values: Values) -> dict[str, str]:
    """Return, by each node's key, an operand that has the type of its first result."""
    found = {}
    for node in case.nodes():
        wanted = types.without_symbols(values.types.get(key_of(node), types.UNKNOWN))
        for name in filter(None, reversed(node.input)):
            if name in values.types and types.without_symbols(values.types[name]) == wanted:
                found[key_of(node)] = name
    return found


def drop_outputs(case: Case, names: Collection[str]) -> Case:
    case.set_outputs([value.name for value in case.graph.output if value.name not in names])
    return case.prune()


def _return_own_values(case: Case) -> None:
    """ONNX Runtime lets no subgraph return an outer value as it is, or one value twice."""
    taken = case.names_in_use().union(*(node.output for node in case.nodes()))
    for graph in [graph for node in case.nodes() for graph in subgraphs(node)]:
        own = {name for node in graph.node for name in node.output} | {v.name for v in graph.input}
        for value in graph.output:
            if value.name in own:
                own.remove(value.name)
                continue
            name = value.name
            while name in taken:
                name += "_"
            taken.add(name)
            graph.node.append(helper.make_node("Identity", [value.name], [name]))
            value.name = name
