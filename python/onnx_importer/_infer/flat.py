"""A view of the model without control flow, for the two whole-graph engines.

Both assume that a Loop's carried values keep their first shape, and onnx's takes time in
proportion to values times subgraphs. So they see all other nodes in one graph, with the values
that control flow defines as inputs. The sweep types those.
"""

from __future__ import annotations

from collections.abc import Container

from onnx import GraphProto, ModelProto, ValueInfoProto

from onnx_importer._graph import types
from onnx_importer._proto.graphs import subgraphs
from onnx_importer._proto.model_file import Model


def flat_model(model: Model, left_out: Container[str] = ()) -> ModelProto:
    """Return the view. The results of nodes that are left out become inputs too."""
    flat = ModelProto(
        ir_version=max(model.proto.ir_version, 4), opset_import=model.proto.opset_import
    )
    flat.graph.name = model.graph.name
    if len(model.census.graphs) == 1 and not left_out:
        flat.graph.CopyFrom(model.graph)
        flat.graph.ClearField("output")
    else:
        _flatten(model, model.graph, flat.graph, left_out)
    return flat


def typed_value(model: Model, name: str) -> ValueInfoProto:
    known = model.types.get(name)
    return ValueInfoProto(name=name, type=None if known is None else types.to_proto(known))


def _flatten(model: Model, graph: GraphProto, flat: GraphProto, left_out: Container[str]) -> None:
    flat.input.extend(typed_value(model, value.name) for value in graph.input[:])
    flat.initializer.extend(graph.initializer[:])
    for node in graph.node[:]:
        inner, results = subgraphs(node), node.output[:]
        for subgraph in inner:
            _flatten(model, subgraph, flat, left_out)
        if inner or any(name in left_out for name in results):
            flat.input.extend(typed_value(model, name) for name in results if name)
        else:
            flat.node.append(node)
