"""onnx's own inference, through files in the temporary directory."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from onnx import ModelProto, TypeProto, checker, shape_inference

from onnx_importer._ir import types
from onnx_importer._ir.nodes import Node, Value
from onnx_importer._ir.proto.graphs import replace_all, subgraphs
from onnx_importer._ir.proto.model_file import ModelFile
from onnx_importer._ir.types import UNKNOWN, ValueType
from onnx_importer._support.diagnostics import Report
from onnx_importer._support.errors import TEMP_DIR_REMEDY, one_line, os_errors, quote


class FileTypes:
    """What onnx found, which is also what ONNX Runtime finds when it loads the model."""

    def __init__(self, inferred: bytes = b"") -> None:
        self._inferred = inferred

    def agrees_on_operands(self, node: Node) -> bool:
        """Tell whether onnx sees the node's operands as they are."""
        pairs = ((self._type_of(value), value.type) for value in node.inputs if value is not None)
        return all(
            types.is_ranked(theirs)
            and types.innermost(theirs).dtype == types.innermost(ours).dtype
            and types.static_shape(theirs) == types.static_shape(ours)
            for theirs, ours in pairs
        )

    def _type_of(self, value: Value) -> ValueType:
        if value.tensor is not None:
            return value.type
        return types.from_proto(self._protos[value.name]) if value.name in self._protos else UNKNOWN

    @cached_property
    def _protos(self) -> dict[str, TypeProto]:
        graph = ModelProto.FromString(self._inferred).graph
        return {value.name: value.type for value in (*graph.input, *graph.value_info[:])}


def infer_through_files(file: ModelFile, directory: Path, report: Report) -> FileTypes:
    source, result = directory / "graph.onnx", directory / "inferred.onnx"
    with os_errors(f"write temporary files in {quote(directory.parent)}", TEMP_DIR_REMEDY):
        source.write_bytes(_plain_part(file).SerializeToString())
        try:
            # The sweep propagates data instead: onnx would spend memory on each element of
            # every vector, whatever its size.
            with _plain_name(source, "rb") as given, _plain_name(result, "wb") as inferred:
                shape_inference.infer_shapes_path(given, inferred)
        except (shape_inference.InferenceError, ValueError, checker.ValidationError) as error:
            report.note(f"onnx's inference stopped: {one_line(error)}", code="not-inferred")
            return FileTypes(source.read_bytes())  # the sweep names the node at fault
        # onnx does not notice a failed write. The last field is the opsets.
        written = result.read_bytes()
        if not written.endswith(
            ModelProto(opset_import=file.proto.opset_import).SerializeToString()
        ):
            raise OSError("onnx could not write all of its result")
        return FileTypes(written)


@contextmanager
def _plain_name(path: Path, mode: str) -> Iterator[Path]:
    """onnx takes only names that are UTF-8."""
    if str(path).isascii():
        yield path
    else:
        with path.open(mode) as file:
            yield Path(f"/dev/fd/{file.fileno()}")


def _plain_part(file: ModelFile) -> ModelProto:
    """Return the model without control flow.

    onnx assumes that a Loop's carried values keep their first shape, and takes time in proportion
    to values times subgraphs.
    """
    plain = ModelProto(
        ir_version=max(file.proto.ir_version, 4), opset_import=file.proto.opset_import
    )
    plain.graph.CopyFrom(file.graph)
    plain.graph.ClearField("output")
    if file.has_subgraphs:
        replace_all(plain.graph.node, [node for node in file.graph.node if not subgraphs(node)])
    return plain
