"""Turns a model in memory into one in a file, so that all models take the same path."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from onnx import ModelProto

from onnx_importer._ir.tensors.weights import Span, WeightStore
from onnx_importer._read.load.wire import delimited_header


def spool_model(proto: ModelProto, weights: WeightStore) -> Span:
    """Write the model to the spool, which also shields the import from later changes to it."""
    return weights.spool(_pieces(proto))


def _pieces(proto: ModelProto) -> Iterator[bytes]:
    """Serialize a tensor or node at a time: that bounds memory, and works above 2 GB.

    Protobuf merges the occurrences of a message field, so each piece is a graph of its own.
    """
    yield _without(proto, "graph")
    if not proto.HasField("graph"):
        return
    graph_field = ModelProto.GRAPH_FIELD_NUMBER
    rest = _without(proto.graph, "initializer", "node")
    yield delimited_header(graph_field, len(rest)) + rest
    pending = bytearray()
    for name in ("initializer", "node"):
        number = proto.graph.DESCRIPTOR.fields_by_name[name].number
        for item in getattr(proto.graph, name):
            data = item.SerializeToString()
            header = delimited_header(number, len(data))
            pending += delimited_header(graph_field, len(header) + len(data)) + header
            if len(pending) + len(data) < 1 << 20:
                pending += data
                continue
            yield bytes(pending)
            yield data
            pending.clear()
    yield bytes(pending)


def _without(message: Any, *left_out: str) -> bytes:
    fields = {field.name: v for field, v in message.ListFields() if field.name not in left_out}
    return bytes(type(message)(**fields).SerializeToString())
