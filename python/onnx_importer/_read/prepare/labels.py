"""Makes tensors of what classifiers return: a ZipMap is dropped, and strings become indices."""

from __future__ import annotations

from collections.abc import Sequence

from onnx import NodeProto, TensorProto

from onnx_importer._ir.proto.graphs import attribute_value, node_name, replace_all
from onnx_importer._ir.proto.model_file import ModelFile
from onnx_importer._ir.proto.schemas import ML
from onnx_importer._read.prepare.order import sort_nodes
from onnx_importer._read.prepare.strings import number_strings
from onnx_importer._support.diagnostics import Report
from onnx_importer._support.errors import listing, quote

CODES = ("zip-map-dropped", "labels-as-indices")
_MAX_LISTED = 1000


def labels_to_numbers(file: ModelFile, report: Report) -> None:
    if not any(domain == ML for domain, _ in file.index.nodes):
        return
    sort_nodes(file, report)
    for node in file.graph.node:
        if (node.domain, node.op_type) == (ML, "ZipMap"):
            _drop_zip_map(file, node, report)
    for group in number_strings(file):
        _forget_types(file, group.names)
        outputs = [value for value in file.graph.output if value.name in group.names]
        for value in outputs:
            value.type.tensor_type.elem_type = TensorProto.INT64
        if outputs:
            report.warning(
                f"strings became indices: {listing([quote(value.name) for value in outputs])} "
                f"counts from 0 through {_listed(list(group.numbers))}",
                code="labels-as-indices",
                nodes=map(node_name, group.makers),
            )
    file.drop_index()


def _drop_zip_map(file: ModelFile, zip_map: NodeProto, report: Report) -> None:
    names = list(zip_map.output)
    for node in file.graph.node:
        if not set(node.input).isdisjoint(names):
            if node.op_type != "Identity":
                return
            names += node.output
    outputs = [value for value in file.graph.output if value.name in names]
    labels = (attribute_value(zip_map, f"classlabels_{kind}") for kind in ("strings", "int64s"))
    report.warning(
        f"dropped a ZipMap: {listing([quote(value.name) for value in outputs]) or 'its result'} "
        f"is a matrix, whose columns are for {_listed(next(filter(None, labels), ()))}",
        code="zip-map-dropped",
        nodes=[node_name(zip_map)],
    )
    zip_map.domain, zip_map.op_type = "", "Identity"
    zip_map.ClearField("attribute")
    _forget_types(file, names)
    for value in outputs:
        value.ClearField("type")


def _forget_types(file: ModelFile, names: Sequence[str]) -> None:
    for graph in file.index.graphs:
        replace_all(graph.value_info, [v for v in graph.value_info if v.name not in names])


def _listed(labels: Sequence[bytes | int]) -> str:
    def spell(label: bytes | int) -> str:
        return quote(label.decode(errors="replace")) if isinstance(label, bytes) else str(label)

    return listing(list(map(spell, labels)), _MAX_LISTED)
