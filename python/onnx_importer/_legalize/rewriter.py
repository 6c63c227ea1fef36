"""One pass that applies rules to every node, and again to the nodes that they make."""

from __future__ import annotations

from collections import Counter

from onnx import GraphProto, NodeProto

from onnx_importer._infer import Sweep
from onnx_importer._legalize.matching import MALFORMED, RuleBook
from onnx_importer._legalize.site import NeedsOpsetError, Site
from onnx_importer._legalize.value import Value, required
from onnx_importer._proto.graphs import names_used, node_name, operator_name, replace_all, subgraphs

_MAX_GENERATIONS = 40  # real rewrites nest a few deep, but a malformed node may never settle


class Rewriter:
    def __init__(self, sweep: Sweep, rules: RuleBook) -> None:
        self._sweep = sweep
        self._rules = rules
        self.applied: Counter[tuple[str, str]] = Counter()  # by operator and problem
        self.wanted_opset = 0

    def rewrite_graph(self, graph: GraphProto, generation: int = 0) -> bool:
        """Rewrite the graph, and tell whether anything in it changed."""
        applied_before = self.applied.total()
        done, has_changed = [], False
        pending = [(node, generation) for node in reversed(graph.node[:])]
        while pending:
            node, age = pending.pop()
            if age:
                self._sweep.visit(node)  # its operands may have gained types since it was made
            # Bodies go first, since their new types may allow a better form of their loop.
            if sum(self.rewrite_graph(subgraph, age) for subgraph in subgraphs(node)):
                self._sweep.visit(node)
            replacement = self._replace(node) if age < _MAX_GENERATIONS else None
            if replacement is None:
                done.append(node)
            else:
                pending += [(new, age + 1) for new in reversed(replacement)]
                has_changed = True
        if has_changed:
            replace_all(graph.node, done)
        return self.applied.total() > applied_before

    def _replace(self, node: NodeProto) -> list[NodeProto] | None:
        for rule in self._rules.matches(node, self._sweep):
            if rule.rewrite is None:
                continue
            site = Site(node, self._sweep)
            try:
                results = rule.rewrite(site)
                nodes = _bind(site, [results] if isinstance(results, Value) else list(results))
            except MALFORMED:
                continue
            except NeedsOpsetError as need:
                self.wanted_opset = max(self.wanted_opset, need.opset)
                return None
            self.applied[operator_name(node), rule.problem] += 1
            return nodes
        return None


def _bind(site: Site, results: list[Value | None]) -> list[NodeProto]:
    """Give the new results the names of the old ones."""
    producers = {name: node for node in site.nodes for name in node.output[:]}
    uses = Counter(name for node in site.nodes for name in names_used(node))
    uses.update(result.name for result in results if result)
    for index, name in enumerate(site.node.output):
        if not name:
            continue
        result = required(results[index] or None)
        if result.name in producers and uses[result.name] == 1:
            outputs = producers[result.name].output
            outputs[outputs[:].index(result.name)] = name
        else:
            alias = NodeProto(op_type="Identity", input=[result.name], output=[name])
            alias.name = node_name(site.node)
            site.nodes.append(alias)
    return site.nodes
