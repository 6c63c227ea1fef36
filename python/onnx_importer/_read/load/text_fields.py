"""Names that are not UTF-8, which protobuf hands over as bytes instead of str."""

from __future__ import annotations

from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError
from onnx import ModelProto

from onnx_importer._ir.proto.graphs import replace_all


@cache
def _validating_model_class() -> Any:
    """Return ModelProto under proto3 rules, whose parser validates every string."""
    schema = descriptor_pb2.FileDescriptorProto.FromString(ModelProto.DESCRIPTOR.file.serialized_pb)
    schema.syntax = "proto3"
    for message in schema.message_type:
        for field in message.field:
            if field.type == field.TYPE_MESSAGE:  # each item is merged into one, which is quicker
                field.label = field.LABEL_OPTIONAL
    pool = descriptor_pool.DescriptorPool()
    pool.Add(schema)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("onnx.ModelProto"))


def has_invalid_text(serialized_model: bytes) -> bool:
    try:
        _validating_model_class().FromString(serialized_model)
    except DecodeError:
        return True
    return False


def escape_invalid_text(message: Any) -> None:
    r"""Write each invalid byte of each string field as \xNN."""
    for field, value in message.ListFields():
        if field.type == field.TYPE_MESSAGE:
            for inner in value if field.is_repeated else [value]:
                escape_invalid_text(inner)
        elif field.type == field.TYPE_STRING:
            if field.is_repeated:
                replace_all(value, map(_escaped, value))
            else:
                setattr(message, field.name, _escaped(value))


def _escaped(text: str | bytes) -> str:
    return text if isinstance(text, str) else text.decode(errors="backslashreplace")
