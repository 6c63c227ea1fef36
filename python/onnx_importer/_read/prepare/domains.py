"""Gives every node a domain that the model imports, with "" for the default one."""

from __future__ import annotations

from onnx import defs

from onnx_importer._ir.proto.graphs import replace_all, walk_nodes
from onnx_importer._ir.proto.model_file import ModelFile
from onnx_importer._ir.proto.schemas import MICROSOFT, ML, find_schema
from onnx_importer._support.diagnostics import Report
from onnx_importer._support.errors import quote

_DEFAULT_ALIAS = "ai.onnx"
# With no standard operator in the model any opset is right, and every lowering accepts this.
_NEUTRAL_OPSET = 22
# What ONNX Runtime registers in the default domain, for opsets in which ONNX has no such name.
_RUNTIME_OPERATORS = frozenset(
    {
        "Affine",
        "Crop",
        "DisentangledAttention_TRT",
        "DynamicSlice",
        "EfficientNMS_TRT",
        "GRUUnit",
        "GivenTensorFill",
        "ImageScaler",
        "LayerNormalization",
        "MeanVarianceNormalization",
        "MemcpyFromHost",
        "MemcpyToHost",
        "MultilevelCropAndResize_TRT",
        "ParametricSoftplus",
        "PyramidROIAlign_TRT",
        "Scale",
        "ScaledTanh",
        "SimplifiedLayerNormalization",
        "ThresholdedRelu",
    }
)


def unify_default_domain(model: ModelFile, report: Report) -> None:
    for imports in (model.proto.opset_import, *(f.opset_import for f in model.proto.functions)):
        latest = {}  # as in ONNX Runtime, a domain's last import counts
        for entry in imports:
            if entry.domain == _DEFAULT_ALIAS:
                entry.domain = ""
            latest[entry.domain] = entry
        replace_all(imports, latest.values())
    for function in model.proto.functions:
        if function.domain == _DEFAULT_ALIAS:
            function.domain = ""
        for node in walk_nodes(function.node):
            if node.domain == _DEFAULT_ALIAS:
                node.domain = ""
    for domain, op_type in list(model.index.nodes):
        if domain == _DEFAULT_ALIAS:
            _move(model, domain, op_type, "")
    if "" not in model.opsets and any(not domain for domain, _ in model.index.nodes):
        model.set_opset("", defs.onnx_opset_version())
        report.warning(
            f"the model imports no default opset; like ONNX Runtime, "
            f"the import takes the newest, {model.opset}",
            code="opset",
        )


def repair_domains(model: ModelFile, clear_domain: bool, report: Report) -> None:
    if "" not in model.opsets:
        model.set_opset("", _NEUTRAL_OPSET)
    for domain, op_type in list(model.index.nodes):
        if clear_domain and domain:
            _move(model, domain, op_type, "")
    for domain, op_type in list(model.index.nodes):
        is_runtime_own = not domain and op_type in _RUNTIME_OPERATORS
        if is_runtime_own and find_schema("", op_type, model.opset) is None:
            _move(model, "", op_type, MICROSOFT)
            report.note(
                f"repaired: moved ONNX Runtime's own {op_type} to the domain {MICROSOFT}",
                code="repaired",
            )
    for domain in sorted({domain for domain, _ in model.index.nodes} - model.opsets.keys()):
        model.set_opset(domain, defs.onnx_ml_opset_version() if domain == ML else 1)
        report.note(
            f"repaired: added an opset import for the domain {quote(domain)}", code="repaired"
        )


def _move(model: ModelFile, domain: str, op_type: str, new_domain: str) -> None:
    nodes = model.index.nodes.pop((domain, op_type))
    for node in nodes:
        node.domain = new_domain
    model.index.nodes.setdefault((new_domain, op_type), []).extend(nodes)
