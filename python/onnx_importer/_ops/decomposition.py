"""A decomposition, and how a node's operands and attributes are bound to its parameters.

    @decomposition("LpNormalization")
    def guarded_norm(b: Builder, x: Tensor, *, axis: int, p: int) -> Tensor: ...

Positional parameters are operands, and `Tensor | None` marks an optional one. Keyword parameters
are attributes, with the schema's defaults unless they have their own. A parameter whose type is a
NamedTuple stands for that tuple's fields. `*operands` and `**attributes` take all the rest, and
suit only a decomposition that passes those on. Whatever no parameter takes makes it decline.
"""

from __future__ import annotations

import inspect
import typing
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from types import ModuleType, NoneType, UnionType
from typing import Any, Generic, TypeAlias, TypeVar

from onnx import defs

from onnx_importer._builder import Builder, DeclinedError, InvalidNodeError, Operation, Tensor
from onnx_importer._builder.builder import WRITTEN_OPSET
from onnx_importer._graph.attributes import Attributes
from onnx_importer._graph.nodes import Operator
from onnx_importer._proto.schemas import find_schema
from onnx_importer._reporting.errors import printable, shorten

# One Tensor for each of the node's results, in order. Any that the node omits may be left out.
Results: TypeAlias = Tensor | Sequence[Tensor | None]
_Group = TypeVar("_Group", bound=tuple[Any, ...])
_Outcome = TypeVar("_Outcome")
_REQUIRED = inspect.Parameter.empty


class _AnyValue:
    def __contains__(self, _: object) -> bool:
        return True


ANY_VALUE: Container[Any] = _AnyValue()


@dataclass(frozen=True, eq=False)
class Fix(Generic[_Outcome]):
    function: Callable[..., _Outcome]
    operators: frozenset[Operator]  # empty for any
    only_if: Callable[[Operator, Mapping[str, int]], bool] | None = None  # given the model's opsets
    since: int = WRITTEN_OPSET  # the first opset with the form that it reads

    @property
    def name(self) -> str:
        return self.function.__name__

    def covers(self, operator: Operator, opsets: Mapping[str, int]) -> bool:
        is_listed = not self.operators or operator in self.operators
        return is_listed and (self.only_if is None or self.only_if(operator, opsets))


class Edit(Fix[Mapping[str, Any]]):
    """Sets attributes that change no type. That is done in place, at a tenth of a rewrite's cost.

    Its function takes the node, and returns them. None removes one.
    """


@dataclass(frozen=True, eq=False)
class Decomposition(Fix[Results]):
    # For operators without a schema: the values at which an attribute changes no result, and the
    # names of the operands after those that it takes.
    neutral: Mapping[str, Container[Any]] = field(default_factory=dict)
    lacks: Sequence[str] = ()

    def __call__(self, b: Builder, *operands: Tensor | None, **attributes: Any) -> Any:
        """Use it as a step of another decomposition."""
        return self.function(b, *operands, **attributes)

    def apply(self, b: Builder) -> list[Tensor | None]:
        """Build the replacement of the builder's node, and return an item for each result."""
        b.require_opset(self.since)
        node = b.node
        found = self.function(b, *self._bind_operands(node), **self._bind_attributes(node))
        results: list[Tensor | None] = [found] if isinstance(found, Tensor) else list(found)
        results = [*results, *[None] * len(node.outputs)][: len(node.outputs)]
        for index, (result, wanted) in enumerate(zip(results, node.outputs, strict=True)):
            if result is None and wanted is not None:
                raise unsupported(node, f"result {index}")
        return results

    @cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.function, eval_str=True).parameters.values())[1:]

    def _bind_operands(self, node: Operation) -> list[Tensor | None]:
        given = node.inputs
        bound: list[Tensor | None] = []
        for index, parameter in enumerate(self._parameters):
            is_optional = NoneType in typing.get_args(parameter.annotation)
            if parameter.kind is parameter.VAR_POSITIONAL:
                rest = range(index, len(given))
                return [*bound, *map(node.optional if is_optional else node.operand, rest)]
            if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
                if not is_optional and not node.has(index):
                    raise InvalidNodeError(f"it lacks the operand {parameter.name}")
                bound.append(node.optional(index))
        schema = _schema(node)
        names = [item.name for item in schema.inputs][len(bound) :] if schema else self.lacks
        for offset, operand in enumerate(given[len(bound) :]):
            if operand is not None:
                name = names[offset] if offset < len(names) else f"operand {len(bound) + offset}"
                raise unsupported(node, name)
        return bound

    def _bind_attributes(self, node: Operation) -> dict[str, Any]:
        left = dict(node.attributes)
        bound: dict[str, Any] = {}
        for parameter in self._parameters:
            name, hint = parameter.name, parameter.annotation
            if parameter.kind is parameter.VAR_KEYWORD:
                return bound | left
            if parameter.kind is parameter.KEYWORD_ONLY:
                is_group = hasattr(hint, "_fields")
                bound[name] = (
                    read_group(node, hint)
                    if is_group
                    else _read(node, name, hint, parameter.default)
                )
                for taken in hint._fields if is_group else [name]:
                    left.pop(taken, None)
        for name, value in left.items():
            if value not in self.neutral.get(name, ()) and value != _defaults(node).get(name):
                raise unsupported(node, name)
        return bound


def edit(
    names: str = "", *, domain: str = "", since: int = 1
) -> Callable[[Callable[[Operation], Mapping[str, Any]]], Edit]:
    operators = frozenset((domain, name) for name in names.split())
    return lambda function: Edit(function, operators, since=since)


def decomposition(
    names: str = "", *, domain: str = "", **details: Any
) -> Callable[[Callable[..., Results]], Decomposition]:
    """Make a decomposition of the space-separated operators. See Decomposition for details."""
    operators = frozenset((domain, name) for name in names.split())
    return lambda function: Decomposition(function, operators, **details)


def unsupported(node: Operation, feature: str) -> DeclinedError:
    return DeclinedError(f"{node.op_type} with {shorten(printable(feature), 80)} is not supported")


def read_group(node: Operation, group: type[_Group]) -> _Group:
    """Return the node's attributes as the fields of a NamedTuple."""
    defaults = getattr(group, "_field_defaults", {})
    hints = _field_hints(group).items()
    return group(*(_read(node, name, hint, defaults.get(name, _REQUIRED)) for name, hint in hints))


_field_hints = cache(typing.get_type_hints)


def _read(node: Operation, name: str, hint: Any, default: Any) -> Any:
    value = node.node.subgraphs.get(name) or node.attr(name)
    if value is None:
        value = _defaults(node).get(name, _REQUIRED) if default is _REQUIRED else default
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
    return isinstance(value, hint)


def _schema(node: Operation) -> defs.OpSchema | None:
    domain = node.node.domain
    return find_schema(domain, node.op_type, node.builder.sweep.model.opsets.get(domain, 0))


def _defaults(node: Operation) -> Mapping[str, Any]:
    schema = _schema(node)
    return {} if schema is None else _schema_defaults(schema)


@cache
def _schema_defaults(schema: defs.OpSchema) -> Mapping[str, Any]:
    protos = (attribute.default_value for attribute in schema.attributes.values())
    return Attributes(proto for proto in protos if proto.type).values


def defined_in(*modules: ModuleType) -> list[Decomposition]:
    """Return the decompositions of modules in which each operator has just one."""
    found = (item for module in modules for item in vars(module).values())
    return list(dict.fromkeys(item for item in found if isinstance(item, Decomposition)))
