"""DLRM with 26 embedding tables of 10 GB in all, one file per tensor, at opset 11."""

from __future__ import annotations

from itertools import pairwise
from pathlib import Path

import numpy as np
from onnx import numpy_helper, parser

import walkthrough

# fmt: off
FULL_ROWS = [
    10_000_000, 39_000, 17_000, 7_400, 20_000, 3, 7_100, 1_500, 63, 10_000_000, 3_000_000,
    400_000, 10, 2_200, 12_000, 155, 4, 976, 14, 10_000_000, 4_600_000, 500_000, 450_000,
    13_000, 108, 36,
]
# fmt: on
WIDTH = 64
BOTTOM, TOP = [13, 512, 256, WIDTH], [415, 512, 512, 256, 1]

# What torch.onnx writes for nn.EmbeddingBag: a Loop over the bags, with a scan output.
BAG = """
    number{t} = Constant<value = int64 {{{t}}}>()
    ids{t} = Gather(lS_i, number{t})
    offsets{t} = Gather(lS_o, number{t})
    total{t} = Shape(ids{t})
    starts{t} = Concat<axis = 0>(offsets{t}, total{t})
    ends{t} = Slice(starts{t}, one, end, zero)
    ends_shape{t} = Shape(ends{t})
    bags{t} = Gather(ends_shape{t}, first)
    pooled{t} = Loop(bags{t}, always) <body = bag (int64 i, bool go) => (bool again,
        float[64] sum) {{
        start = Gather(starts{t}, i)
        stop = Gather(ends{t}, i)
        from = Unsqueeze<axes = [0]>(start)
        to = Unsqueeze<axes = [0]>(stop)
        members = Slice(ids{t}, from, to, zero)
        rows = Gather(table{t}, members)
        sum = ReduceSum<axes = [0], keepdims = 0>(rows)
        again = Cast<to = 9>(always)
    }}>"""


def mlp(name: str, source: str, sizes: list[int], last: str) -> tuple[str, dict[str, list[int]]]:
    """Return the nodes, whose result is `name`, and the shapes of the weights."""
    nodes, weights = "", {}
    for i, (inputs, outputs) in enumerate(pairwise(sizes)):
        is_last = i == len(sizes) - 2
        layer, result = f"{name}{i}", name if is_last else f"{name}{i}_out"
        weights |= {f"{layer}_weight": [outputs, inputs], f"{layer}_bias": [outputs]}
        nodes += f"""
            {layer} = Gemm<transB = 1>({source}, {layer}_weight, {layer}_bias)
            {result} = {last if is_last else "Relu"}({layer})"""
        source = result
    return nodes, weights


def build(directory: Path, full: bool) -> walkthrough.Feeds:
    rows = FULL_ROWS if full else [min(count, 1000) for count in FULL_ROWS]
    tables, batch, lookups = len(rows), 16, 48
    bottom, bottom_weights = mlp("dense", "x", BOTTOM, "Relu")
    top, top_weights = mlp("p", "features", TOP, "Sigmoid")
    model = parser.parse_model(f"""
        <ir_version: 6, opset_import: ["": 11]>
        dlrm (float[{batch}, 13] x, int64[{tables}, {batch}] lS_o, int64[{tables}, {lookups}] lS_i)
            => (float[{batch}, 1] p)
        <int64 first = {{0}}, int64[1] zero = {{0}}, int64[1] one = {{1}}, bool always = {{1}},
         int64[1] end = {{{2**63 - 1}}}, int64[3] by_vector = {{{batch}, -1, {WIDTH}}}>
        {{
            {bottom}
            {"".join(BAG.format(t=t) for t in range(tables))}
            joined = Concat<axis = 1>(dense, {", ".join(f"pooled{t}" for t in range(tables))})
            vectors = Reshape(joined, by_vector)
            transposed = Transpose<perm = [0, 2, 1]>(vectors)
            products = MatMul(vectors, transposed)
            flat = Flatten(products)
            pairs = Gather<axis = 1>(flat, below_diagonal)
            features = Concat<axis = 1>(dense, pairs)
            {top}
        }}""")
    below_diagonal = np.flatnonzero(np.tri(tables + 1, k=-1))
    model.graph.initializer.append(numpy_helper.from_array(below_diagonal, "below_diagonal"))
    shapes = {f"table{t}": [count, WIDTH] for t, count in enumerate(rows)}
    for seed, (name, dims) in enumerate((shapes | bottom_weights | top_weights).items()):
        tensor = walkthrough.random_external_tensor(directory, name, dims, seed)
        model.graph.initializer.append(tensor)
    (directory / "model.onnx").write_bytes(model.SerializeToString())

    generator = np.random.default_rng(0)
    offsets = np.sort(generator.integers(0, lookups, (tables, batch)))
    offsets[:, 0] = 0
    return {
        "x": generator.random((batch, 13), np.float32),
        "lS_o": offsets,
        "lS_i": np.stack([generator.integers(0, count, lookups) for count in rows]),
    }


if __name__ == "__main__":
    walkthrough.main(__doc__, build)
