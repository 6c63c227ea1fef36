"""How a node's operands and attributes are bound to the parameters of a rule's function.

    def lp_norm_guarded(b: Builder, x: Tensor, *, axis: int, p: int) -> Tensor: ...

Positional parameters are operands, and `Tensor | None` marks an optional one. Keyword parameters
are attributes, with the schema's defaults unless they have their own. A parameter whose type is a
NamedTuple stands for that tuple's fields. `*operands` and `**attributes` take all the rest, and
suit only a rule that passes those on. Whatever no parameter takes makes the rule decline.
"""

from __future__ import annotations

import inspect
import typing
from collections.abc import Container, Mapping, Sequence
from functools import cache
from types import NoneType, UnionType
from typing import Any, TypeVar

from onnx import defs

from onnx_importer._ir.attributes import Attributes
from onnx_importer._ir.proto.schemas import find_schema
from onnx_importer._rewrite.refusals import DeclinedError, InvalidNodeError
from onnx_importer._rewrite.tensor import Tensor
from onnx_importer._rewrite.view import NodeView
from onnx_importer._support.errors import printable, shorten

_Group = TypeVar("_Group", bound=tuple[Any, ...])
_REQUIRED = inspect.Parameter.empty


def bind_operands(
    node: NodeView, parameters: Sequence[inspect.Parameter], lacks: Sequence[str]
) -> list[Tensor | None]:
    given = node.inputs
    bound: list[Tensor | None] = []
    for index, parameter in enumerate(parameters):
        is_optional = NoneType in typing.get_args(parameter.annotation)
        if parameter.kind is parameter.VAR_POSITIONAL:
            rest = range(index, len(given))
            return [*bound, *map(node.optional if is_optional else node.operand, rest)]
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            if not is_optional and not node.has(index):
                raise InvalidNodeError(f"it lacks the operand {parameter.name}")
            bound.append(node.optional(index))
    schema = schema_of(node)
    names = [item.name for item in schema.inputs][len(bound) :] if schema else lacks
    for offset, operand in enumerate(given[len(bound) :]):
        if operand is not None:
            name = names[offset] if offset < len(names) else f"operand {len(bound) + offset}"
            raise unsupported(node, name)
    return bound


def bind_attributes(
    node: NodeView, parameters: Sequence[inspect.Parameter], neutral: Mapping[str, Container[Any]]
) -> dict[str, Any]:
    left = dict(node.attributes)
    bound: dict[str, Any] = {}
    for parameter in parameters:
        name, hint = parameter.name, parameter.annotation
        if parameter.kind is parameter.VAR_KEYWORD:
            return bound | left
        if parameter.kind is parameter.KEYWORD_ONLY:
            is_group = hasattr(hint, "_fields")
            bound[name] = (
                read_group(node, hint) if is_group else _read(node, name, hint, parameter.default)
            )
            for taken in hint._fields if is_group else [name]:
                left.pop(taken, None)
    for name, value in left.items():
        if value not in neutral.get(name, ()) and value != schema_defaults(node).get(name):
            raise unsupported(node, name)
    return bound


def unsupported(node: NodeView, feature: str) -> DeclinedError:
    return DeclinedError(f"{node.op_type} with {shorten(printable(feature), 80)} is not supported")


def read_group(node: NodeView, group: type[_Group]) -> _Group:
    """Return the node's attributes as the fields of a NamedTuple."""
    defaults = getattr(group, "_field_defaults", {})
    hints = _field_hints(group).items()
    return group(*(_read(node, name, hint, defaults.get(name, _REQUIRED)) for name, hint in hints))


_field_hints = cache(typing.get_type_hints)


def _read(node: NodeView, name: str, hint: Any, default: Any) -> Any:
    value = node.node.subgraphs.get(name) or node.attr(name)
    if value is None:
        value = schema_defaults(node).get(name, _REQUIRED) if default is _REQUIRED else default
        if value is _REQUIRED:
            raise InvalidNodeError(f"it lacks the attribute {name}")
    elif not _has_type(value, hint):
        raise InvalidNodeError(f"its attribute {name} has the wrong type")
    return value


def _has_type(value: Any, hint: Any) -> bool:
    if isinstance(hint, UnionType):
        return any(_has_type(value, option) for option in typing.get_args(hint))
    if typing.get_origin(hint) is Sequence:
        (item_hint,) = typing.get_args(hint)
        return isinstance(value, list) and all(isinstance(item, item_hint) for item in value)
    return hint is _REQUIRED or isinstance(value, hint)


def schema_of(node: NodeView) -> defs.OpSchema | None:
    domain = node.node.domain
    return find_schema(domain, node.op_type, node.builder.sweep.model.opsets.get(domain, 0))


def schema_defaults(node: NodeView) -> Mapping[str, Any]:
    schema = schema_of(node)
    return {} if schema is None else _defaults(schema)


@cache
def _defaults(schema: defs.OpSchema) -> Mapping[str, Any]:
    protos = (attribute.default_value for attribute in schema.attributes.values())
    return Attributes(proto for proto in protos if proto.type).values
