"""Runs onnx's checker on the weightless graph."""

from __future__ import annotations

import onnx
from onnx import ModelProto, TensorProto, checker

from onnx_importer._ir import types
from onnx_importer._ir.proto.graphs import (
    describe_node,
    operator_name,
    replace_all,
    subgraphs,
    walk_nodes,
)
from onnx_importer._ir.proto.model_file import ModelFile
from onnx_importer._support.errors import NO_CHECK_REMEDY, OnnxImportError, one_line


def run_checker(model: ModelFile) -> None:
    proto = ModelProto()
    proto.CopyFrom(model.proto)
    # Like ONNX Runtime, hold no model to the narrower rules of an old IR version.
    proto.ir_version = max(proto.ir_version, onnx.IR_VERSION)
    # The checker insists on a shape for these, though it does not use it.
    placeholder = types.to_proto(types.TensorType(TensorProto.FLOAT, ()))
    for value in (*proto.graph.input, *proto.graph.output):
        value.type.CopyFrom(placeholder)
    # The checker refuses this deprecated version, which ONNX Runtime runs. This one is alike.
    if 18 <= model.opset < 21 and ("", "GroupNormalization") in model.index.nodes:
        for node in walk_nodes(proto.graph.node):
            if (node.domain, node.op_type) == ("", "GroupNormalization"):
                node.op_type = "InstanceNormalization"
                replace_all(node.attribute, [a for a in node.attribute if a.name != "num_groups"])
    try:
        checker.check_model(proto)
    except (checker.ValidationError, ValueError) as error:
        culprit, reason = _blame(model, proto, str(error))
        raise OnnxImportError(
            f"onnx's checker rejects {culprit}: {one_line(reason.split('==> Context')[0])}\n"
            f"{NO_CHECK_REMEDY}",
            code="invalid-model",
        ) from error
    _check_control_flow(model)


def _check_control_flow(model: ModelFile) -> None:
    """onnx leaves these counts to its inference, which sees no control flow here."""
    for op_type, extra_results in (("If", 0), ("Loop", 1), ("Scan", 0)):
        for node in model.index.nodes.get(("", op_type), ()):
            has_lengths = op_type == "Scan" and model.opset < 9
            arguments = 0 if op_type == "If" else len(node.input) - has_lengths
            wanted = (arguments, len(node.output) + extra_results)
            for body in subgraphs(node):
                if (found := (len(body.input), len(body.output))) != wanted:
                    raise OnnxImportError(
                        f"{describe_node(node)} needs a body with {wanted[0]} inputs and "
                        f"{wanted[1]} outputs, not {found[0]} and {found[1]}\n{NO_CHECK_REMEDY}",
                        code="invalid-model",
                    )


def _blame(model: ModelFile, proto: ModelProto, message: str) -> tuple[str, str]:
    """Find the node at fault, which the checker's message identifies only if it has a name."""
    if "Bad node spec" not in message:
        return model.label, message
    context = checker.C.CheckerContext()
    context.ir_version = onnx.IR_VERSION
    context.opset_imports = model.opsets
    parents = []
    for node in walk_nodes(proto.graph.node):
        if subgraphs(node):  # cannot be checked alone, as it uses outer values
            parents += [node] if f"OpType: {operator_name(node)}" in message else []
            continue
        try:
            checker.check_node(node, context)
        except checker.ValidationError as error:
            return describe_node(node), str(error)
    return describe_node(parents[0]) if parents else model.label, message
