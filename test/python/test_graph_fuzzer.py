"""The graphs that the fuzzer grows. Nothing here compiles."""

from collections import Counter

import numpy as np
import onnx
from onnx import printer

from devtools.oracle import Oracle
from devtools.search.graphs import draw_graph
from models import floats, parse
from onnx_importer._ir.proto.graphs import walk_nodes


def test_graphs_are_valid_and_varied():
    drawn = list(filter(None, (draw_graph(f"test {seed}", None) for seed in range(16))))
    assert len(drawn) > 10
    seen = Counter()
    for model, feeds in drawn:
        nodes = list(walk_nodes(model.graph.node))
        assert 5 <= len(nodes) <= 40
        assert 1 <= len(model.graph.output) <= 3
        assert all(np.isfinite(result).all() for result in Oracle(model).run(feeds))
        uses = Counter(name for node in nodes for name in node.input)
        dims = (dim for x in model.graph.input for dim in x.type.tensor_type.shape.dim)
        seen["fan-out"] += any(uses[name] > 1 for node in nodes for name in node.output)
        seen["dynamic" if any(dim.dim_param for dim in dims) else "static"] += 1
        seen["subgraphs"] += len(nodes) > len(model.graph.node)
    assert all(seen[trait] > 1 for trait in ("fan-out", "dynamic", "static", "subgraphs")), seen


def test_a_seed_gives_one_graph():
    first, again, other = (printer.to_text(draw_graph(seed, None)[0]) for seed in "aab")
    assert first == again != other


def test_an_excerpt_keeps_nodes_of_its_source(work):
    steps = " ".join(f"v{i + 1} = Softsign(v{i})" for i in range(60))
    onnx.save(parse(f"(float[N, 4] v0) => (float[N, 4] v60) {{ {steps} }}"), work / "chain.onnx")
    for suffix, rows in (("npz", 2), ("2.npz", 5)):
        np.savez(work / f"chain.{suffix}", v0=floats(rows, 4))
    model, feeds = draw_graph("a", work / "chain.onnx")
    assert sum(node.op_type == "Softsign" for node in model.graph.node) >= 3
    assert model.graph.input[0].type.tensor_type.shape.dim[0].dim_param
    assert Oracle(model).run_kernels(feeds)
