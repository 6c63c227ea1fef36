"""The benchmark's models. Each builder writes one into a directory, and returns its path."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

from devtools.bench.forms import full_trees, parse, with_tables

_WIDTH = 1024
_node = helper.make_node


def _save(
    directory: Path,
    nodes: Sequence[NodeProto],
    tensors: Iterable[TensorProto] = (),
    opset: int = 17,
) -> Path:
    inputs = [
        helper.make_tensor_value_info("v0", TensorProto.FLOAT, [2, _WIDTH]),
        helper.make_tensor_value_info("flag", TensorProto.BOOL, []),
        helper.make_tensor_value_info("ids", TensorProto.INT64, [2]),
    ]
    last = max((node.output[0] for node in nodes if node.output[0][0] == "v"), key=_number)
    output = helper.make_tensor_value_info(last, TensorProto.FLOAT, [2, _WIDTH])
    graph = helper.make_graph(nodes, "main", inputs, [output])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)
    for tensor in tensors:
        model.graph.initializer.append(tensor)
    return _written(directory, model)


def _number(name: str) -> int:
    return int(name[1:])


def _external(name: str, rows: int, location: str, offset: int) -> TensorProto:
    tensor = TensorProto(name=name, data_type=TensorProto.FLOAT, dims=[rows, _WIDTH])
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in (("location", location), ("offset", offset), ("length", rows * _WIDTH * 4)):
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def _lookups(count: int) -> list[NodeProto]:
    gathers = [_node("Gather", [f"w{i}", "ids"], [f"rows{i}"]) for i in range(count)]
    return gathers + [_node("Add", [f"v{i}", f"rows{i}"], [f"v{i + 1}"]) for i in range(count)]


def weights(directory: Path, size: float, storage: str = "external") -> Path:
    """Tables of 100 MB. `storage` is internal, external, or sparse for a file of holes."""
    count, rows = round(size / 1e8), 10**8 // (_WIDTH * 4)
    table = np.random.default_rng(0).random((rows, _WIDTH), np.float32)
    if storage == "internal":
        tensors = (numpy_helper.from_array(table, f"w{i}") for i in range(count))
        return _save(directory, _lookups(count), tensors)
    tensors = (_external(f"w{i}", rows, "data", i * table.nbytes) for i in range(count))
    path = _save(directory, _lookups(count), tensors)
    with (directory / "data").open("wb") as file:
        for _ in range(count if storage == "external" else 0):
            table.tofile(file)
        file.truncate(count * table.nbytes)
    return path


def unsorted_chain(directory: Path, count: int) -> Path:
    nodes = [
        _node("Add", [f"v{i}", "v0"], [f"v{i + 1}"], f"n{i}")
        if i % 2
        else _node("Relu", [f"v{i}"], [f"v{i + 1}"], f"n{i}")
        for i in range(count)
    ]
    return _save(directory, nodes[::-1])


def _layers(directory: Path, signature: str, layer: str, count: int, **constants: Any) -> Path:
    """In a layer's text, # stands for its number and @ for the next one's."""
    body = "".join(layer.replace("#", str(i)).replace("@", str(i + 1)) for i in range(count))
    return _written(directory, parse(f"{signature} {{ {body} }}", **constants))


def _written(directory: Path, model: onnx.ModelProto) -> Path:
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "model.onnx").write_bytes(model.SerializeToString())
    return directory / "model.onnx"


def index_vectors(directory: Path) -> Path:
    vectors = {f"w{i}": np.arange(i, i + 8192) for i in range(2000)}
    signature = "(int64[8192] x0) => (int64[8192] x2000)"
    return _layers(directory, signature, "x@ = Add(x#, w#) ", 2000, **vectors)


def convolutions(directory: Path) -> Path:
    filters = {f"w{i}": np.full((16, 16, 3, 3), i, np.float32) for i in range(300)}
    signature = "(float[1, 16, 150, 150] x0) => (float[1, 16, 150, 150] x300)"
    return _layers(directory, signature, "x@ = Conv<pads = [1, 1, 1, 1]>(x#, w#) ", 300, **filters)


def classifier(directory: Path) -> Path:
    text = """(float[N, 32] x) => (int64[N] label, float[N, 400] y) {
        label, y = ai.onnx.ml.TreeEnsembleClassifier(x)
    }"""
    tables = full_trees(1000, 7, "class", 400) | {"classlabels_int64s": np.arange(400)}
    return _written(directory, with_tables(parse(text), tables))


def encoder(directory: Path, nodes: int) -> Path:
    """Self-attention in 25 nodes a layer, with its shapes computed as torch.onnx does it."""
    layer = """
        shape# = Shape(x#)  first# = Constant<value = int64 {0}>()  n# = Gather(shape#, first#)
        second# = Constant<value = int64 {1}>()  l# = Gather(shape#, second#)
        axis# = Constant<value = int64[1] {0}>()  batch# = Unsqueeze(n#, axis#)
        length# = Unsqueeze(l#, axis#)  heads# = Constant<value = int64[2] {2, 16}>()
        split# = Concat<axis = 0>(batch#, length#, heads#)  p# = MatMul(x#, w)  q# = Add(p#, g)
        h# = Reshape(q#, split#)  rows# = Transpose<perm = [0, 2, 1, 3]>(h#)
        columns# = Transpose<perm = [0, 2, 3, 1]>(h#)  s# = MatMul(rows#, columns#)
        a# = Softmax(s#)  o# = MatMul(a#, rows#)  t# = Transpose<perm = [0, 2, 1, 3]>(o#)
        width# = Constant<value = int64[1] {32}>()
        whole# = Concat<axis = 0>(batch#, length#, width#)  m# = Reshape(t#, whole#)
        d# = MatMul(m#, w)  r# = Add(d#, x#)  x@ = LayerNormalization(r#, g)
    """
    signature = f"(float[B, L, 32] x0) => (float[B, L, 32] x{nodes // 25})"
    arrays = {"w": np.ones((32, 32), "f"), "g": np.ones(32, "f")}
    return _layers(directory, signature, layer, nodes // 25, **arrays)


def decoder(directory: Path, layers: int, width: int = 256) -> Path:
    """As ONNX Runtime's model builder writes one in int4. The default width makes it branch."""
    product = f"com.microsoft.MatMulNBits<K = {width}, N = {width}, block_size = 32>"
    layer = f"""
        q# = {product}(x#, w, s)  k# = {product}(x#, w, s)  v# = {product}(x#, w, s)
        a#, keys#, values# = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 4>
            (q#, k#, v#, past_keys#, past_values#, last, total)
        o# = {product}(a#, w, s)  x@ = com.microsoft.SkipSimplifiedLayerNormalization(o#, x#, g)
    """
    names = [f"{part}{i}" for i in range(layers) for part in ("keys", "values")]
    past = "".join(f", float[B, 4, P, {width // 4}] past_{name}" for name in names)
    present = "".join(f", float[B, 4, T, {width // 4}] {name}" for name in names)
    signature = f"""(float[B, L, {width}] x0, int32[B] last, int32 total{past})
        => (float[B, L, {width}] x{layers}{present})"""
    codes, scales = np.ones((width, width // 32, 16), np.uint8), np.ones(width * width // 32, "f")
    return _layers(directory, signature, layer, layers, w=codes, s=scales, g=np.ones(width, "f"))


def branches(directory: Path, count: int) -> Path:
    def branch(op_type: str, i: int) -> object:
        result = helper.make_tensor_value_info(f"{op_type}{i}", TensorProto.FLOAT, [2, _WIDTH])
        return helper.make_graph([_node(op_type, [f"v{i}"], [result.name])], "branch", [], [result])

    nodes = [
        _node(
            "If",
            ["flag"],
            [f"v{i + 1}"],
            then_branch=branch("Relu", i),
            else_branch=branch("Neg", i),
        )
        for i in range(count)
    ]
    return _save(directory, nodes)


def initializers(directory: Path, count: int) -> Path:
    nodes = [_node("Add", [f"v{i}", f"w{i}"], [f"v{i + 1}"]) for i in range(count)]
    tensors = (numpy_helper.from_array(np.float32([i]), f"w{i}") for i in range(count))
    return _save(directory, nodes, tensors)


def data_files(directory: Path, count: int) -> Path:
    path = _save(
        directory, _lookups(count), (_external(f"w{i}", 2, f"w{i}", 0) for i in range(count))
    )
    for i in range(count):
        (directory / f"w{i}").write_bytes(bytes(2 * _WIDTH * 4))
    return path


def shape_arithmetic(directory: Path, count: int) -> Path:
    """Each Reshape's shape is known only once the one before it is folded."""
    nodes = []
    for i in range(count // 3):
        nodes.append(_node("Shape", [f"v{i}"], [f"shape{i}"]))
        nodes.append(_node("Abs", [f"shape{i}"], [f"target{i}"]))
        nodes.append(_node("Reshape", [f"v{i}", f"target{i}"], [f"v{i + 1}"]))
    return _save(directory, nodes)


def functions(directory: Path, count: int) -> Path:
    """Swish has no lowering, so every node is rewritten."""
    return _save(
        directory, [_node("Swish", [f"v{i}"], [f"v{i + 1}"]) for i in range(count)], opset=24
    )


def small_models(directory: Path, count: int) -> Path:
    for i in range(count):
        initializers(directory / str(i), 5 + i % 10)
    return directory
