"""Keeps ONNX Runtime's integer products exact on every CPU.

On x86 without VNNI, it adds pairs of uint8 by int8 products in 16 bits, which saturates. Its uint8
by uint8 products do not, and adding 128 to a weight and to its zero point changes no result.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

from onnx import ModelProto, NodeProto, TensorProto, helper, shape_inference

from onnx_importer._ir.proto.graphs import replace_all, walk_graphs, walk_nodes


class _Product(NamedTuple):
    """Places among a node's operands."""

    activation: tuple[int, ...]  # it and its zero point, unless the node quantizes it to uint8
    weights: tuple[tuple[int, int], ...]  # each with its zero point


_PRODUCTS = {
    "MatMulInteger": _Product((0, 2), ((1, 3),)),
    "ConvInteger": _Product((0, 2), ((1, 3),)),
    "QLinearMatMul": _Product((0, 2), ((3, 5),)),
    "QLinearConv": _Product((0, 2), ((3, 5),)),
    "QGemm": _Product((0, 2), ((3, 5),)),
    "MatMulIntegerToFloat": _Product((0, 4), ((1, 5),)),
    "QAttention": _Product((0, 6), ((1, 7),)),
    "DynamicQuantizeMatMul": _Product((), ((1, 3),)),
    "DynamicQuantizeLSTM": _Product((), ((1, 9), (2, 11))),
}


def make_weights_unsigned(model: ModelProto) -> bool:
    """Shift the int8 weights that multiply uint8, and return whether there were any."""
    if not any(map(_is_product, walk_nodes(model.graph.node))):
        return False
    signed, fresh = _signed_values(model), (f"onnx_importer.unsigned.{n}" for n in count())
    is_changed = False
    # Innermost first, since replacing a graph's nodes copies their subgraphs.
    for graph in reversed(list(walk_graphs(model.graph))):
        nodes: list[NodeProto] = []
        for node in graph.node:
            for place in _places_to_shift(node, signed):
                node.input.extend([""] * (place + 1 - len(node.input)))
                nodes += _shifted(node.input[place], fresh)
                node.input[place], is_changed = nodes[-1].output[0], True
            nodes.append(node)
        replace_all(graph.node, nodes)
    if not any(opset.domain in ("", "ai.onnx") for opset in model.opset_import):
        model.opset_import.add(domain="", version=13)
    return is_changed


def _is_product(node: NodeProto) -> bool:
    return node.op_type in _PRODUCTS and node.domain in ("", "ai.onnx", "com.microsoft")


def _signed_values(model: ModelProto) -> set[str]:
    signed = set()
    for graph in walk_graphs(shape_inference.infer_shapes(model).graph):
        signed |= {item.name for item in graph.initializer if item.data_type == TensorProto.INT8}
        values = (*graph.input, *graph.value_info, *graph.output)
        signed |= {v.name for v in values if v.type.tensor_type.elem_type == TensorProto.INT8}
    return signed


def _places_to_shift(node: NodeProto, signed: set[str]) -> list[int]:
    if not _is_product(node):
        return []
    product = _PRODUCTS[node.op_type]
    places = {place for place, name in enumerate(node.input) if name in signed}
    if places.intersection(product.activation):
        return []
    return [place for pair in product.weights if places.intersection(pair) for place in pair]


def _shifted(name: str, fresh: Iterator[str]) -> list[NodeProto]:
    """Return nodes that end in the value plus 128, as uint8. One that is absent stands for 0."""
    offset, wide, total, result = (next(fresh) for _ in range(4))
    half = helper.make_tensor("", TensorProto.INT32, [], [128])
    nodes = [helper.make_node("Constant", [], [offset], value=half)]
    if name:
        nodes.append(helper.make_node("Cast", [name], [wide], to=TensorProto.INT32))
        nodes.append(helper.make_node("Add", [wide, offset], [total]))
    return [*nodes, helper.make_node("Cast", nodes[-1].output, [result], to=TensorProto.UINT8)]
