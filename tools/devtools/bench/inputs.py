"""The benchmark's models. Each builder writes one into a directory, and returns its path."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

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
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "model.onnx").write_bytes(model.SerializeToString())
    return directory / "model.onnx"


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


def chain(directory: Path, count: int, order: int = 1) -> Path:
    nodes = [
        _node("Add", [f"v{i}", "v0"], [f"v{i + 1}"], f"n{i}")
        if i % 2
        else _node("Relu", [f"v{i}"], [f"v{i + 1}"], f"n{i}")
        for i in range(count)
    ]
    return _save(directory, nodes[::order])


def unsorted_chain(directory: Path, count: int) -> Path:
    return chain(directory, count, order=-1)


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
