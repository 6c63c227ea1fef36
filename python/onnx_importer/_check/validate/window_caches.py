"""Gives the unspecified rows of a cache with a window a value to compare with.

GroupQueryAttention with `sliding_window_cache` fills only the first rows of its caches. ONNX
Runtime leaves the rest uninitialized, and the module makes them zero.
"""

from __future__ import annotations

from itertools import count

from onnx import ModelProto, NodeProto, parser

from onnx_importer._ir.proto.graphs import attribute_value, replace_all, walk_graphs

_FIRST_OPSET = 15  # of CastLike

# The schema's count of rows: total - step * ceil(max(total - capacity, 0) / step).
_ZEROING = """zeroing (raw, last) => (cache) {{
    zero = Constant<value_int = 0>()  one = Constant<value_int = 1>()
    window = Constant<value_int = {window}>()  nothing = Constant<value_float = 0.0>()
    per_sample = Constant<value_ints = [-1, 1, 1, 1]>()  column = Constant<value_ints = [-1, 1]>()
    rows_only = Shape<start = 2, end = 3>(raw)  capacity = Squeeze(rows_only)
    wide = Cast<to = 7>(last)  spread = Reshape(wide, per_sample)  total = Add(spread, one)
    slack = Sub(capacity, window)  step = Add(slack, one)
    over = Sub(total, capacity)  excess = Max(over, zero)  padded = Add(excess, slack)
    steps = Div(padded, step)  evicted = Mul(steps, step)  filled = Sub(total, evicted)
    rows = Range(zero, capacity, one)  row = Reshape(rows, column)  is_filled = Less(row, filled)
    floats = Cast<to = 1>(raw)  kept = Where(is_filled, floats, nothing)
    cache = CastLike(kept, raw)
}}"""


def zero_unspecified_rows(model: ModelProto) -> bool:
    """Return whether the model has such a cache."""
    if not any(
        o.domain in ("", "ai.onnx") and o.version >= _FIRST_OPSET for o in model.opset_import
    ):
        return False
    prefixes, is_changed = (f"onnx_importer.window.{n}." for n in count()), False
    # Innermost first, since replacing a graph's nodes copies their subgraphs.
    for graph in reversed(list(walk_graphs(model.graph))):
        nodes: list[NodeProto] = []
        for node in graph.node:
            nodes.append(node)
            for place in _caches(node):
                nodes += _zeroing(node, place, next(prefixes))
        if len(nodes) > len(graph.node):
            replace_all(graph.node, nodes)
            is_changed = True
    return is_changed


def _caches(node: NodeProto) -> list[int]:
    if node.op_type != "GroupQueryAttention" or not attribute_value(node, "sliding_window_cache"):
        return []
    return [place for place, name in enumerate(node.output) if name and place in (1, 2)]


def _zeroing(node: NodeProto, place: int, prefix: str) -> list[NodeProto]:
    """Rename one of the node's caches, and return the nodes that give it its name back."""
    outer = {"last": node.input[5], "cache": node.output[place]}
    node.output[place] = f"{prefix}raw"
    window = attribute_value(node, "local_window_size") or 0
    nodes = list(parser.parse_graph(_ZEROING.format(window=window)).node)
    for added in nodes:
        for names in (added.input, added.output):
            names[:] = [outer.get(name, prefix + name) for name in names]
    return nodes
