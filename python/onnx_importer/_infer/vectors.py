"""Shape arithmetic on vectors whose entries are numbers, expressions or unknown.

An evaluator cannot help here, as it needs every entry. A bool is 0 or 1.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any, TypeAlias

from onnx import TensorProto

from onnx_importer._ir import sizes, types
from onnx_importer._ir.nodes import Node, Value
from onnx_importer._ir.operands import OPEN_ENDS
from onnx_importer._ir.sizes import Size
from onnx_importer._ir.tensors.arrays import to_array
from onnx_importer._ir.types import Dim, Shape, TensorType
from onnx_importer._support.thresholds import MAX_FOLDED_ELEMENTS

Vector: TypeAlias = tuple[Dim, ...]  # a scalar has one entry

RANGES: dict[int, range] = {
    TensorProto.INT64: range(-(2**63), 2**63),
    TensorProto.INT32: range(-(2**31), 2**31),
    TensorProto.BOOL: range(2),
}


def of_shape(node: Node, shape: Shape) -> Vector:
    """Return the result of a Shape or Size node whose operand has this shape."""
    if node.op_type == "Size":
        return (product(shape),)
    return shape[node.attr("start", 0) : node.attr("end")]


def product(entries: Vector) -> Dim:
    known = [entry for entry in entries if entry is not None]
    return sizes.product(known) if len(known) == len(entries) else None


def compute(node: Node, result: Value) -> Vector | None:
    """Return a result of a node whose operands' contents are computed, or None to pass."""
    function, length = _OPERATORS.get(node.op_type), _length(result)
    if function is None or length is None:
        return None
    operands: list[Vector | None] = []
    for value in node.inputs[:1] if node.op_type == "CastLike" else node.inputs:
        if value is None or isinstance(value.contents, tuple):
            operands.append(None if value is None else value.contents)
        elif (count := _length(value)) is not None:
            operands.append((None,) * count)
        else:
            return None
    try:
        entries = function(node, length, *operands)
    except (ArithmeticError, IndexError, TypeError, ValueError):  # an unknown or invalid index
        return None
    dtype = types.innermost(result.type).dtype
    if dtype == TensorProto.BOOL and node.op_type.startswith("Cast"):
        entries = tuple(None if entry is None else _not(sizes.equal(entry, 0)) for entry in entries)
    allowed = RANGES[dtype]
    for entry in entries:
        if isinstance(entry, int) and entry not in allowed:
            return None
    return entries if len(entries) == length else None


def _length(value: Value) -> int | None:
    known = value.type
    if not isinstance(known, TensorType) or known.dtype not in RANGES or known.shape is None:
        return None
    length = known.shape[0] if known.shape else 1
    is_vector = len(known.shape) <= 1 and isinstance(length, int) and length <= MAX_FOLDED_ELEMENTS
    return length if is_vector and isinstance(length, int) else None


_Function: TypeAlias = Callable[..., Vector]


def _stretched(vector: Vector, length: int) -> Vector:
    return vector * length if len(vector) == 1 else vector


def _entrywise(function: Callable[..., Any], needs_all: bool = True) -> _Function:
    def entry(*operands: Dim) -> Dim:
        result = None if needs_all and None in operands else function(*operands)
        return int(result) if isinstance(result, bool) else result

    return lambda _, length, *vectors: tuple(map(entry, *(_stretched(v, length) for v in vectors)))


def _not(truth: bool | int | None) -> int | None:
    return None if truth is None else int(not truth)


def _divide(a: Size, b: Size) -> Dim:
    """ONNX rounds toward zero."""
    if isinstance(a, int) and isinstance(b, int):
        return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)
    if b == 0 or not sizes.at_least(b, 0):
        return None
    return a // b if sizes.at_least(a, 0) or sizes.remainder(a, b) == 0 else None


def _modulo(node: Node, length: int, *vectors: Vector) -> Vector:
    def entry(a: Size, b: Size) -> Dim:
        rounds_down = not node.attr("fmod", 0) or sizes.at_least(a, 0)
        return sizes.remainder(a, b) if rounds_down and b != 0 and sizes.at_least(b, 0) else None

    if all(isinstance(item, int) for vector in vectors for item in vector):
        if node.attr("fmod", 0):
            return _entrywise(lambda a, b: a - _divide(a, b) * b)(node, length, *vectors)
        return _entrywise(operator.mod)(node, length, *vectors)
    return _entrywise(entry)(node, length, *vectors)


def _where(condition: Dim, a: Dim, b: Dim) -> Dim:
    if condition is None:
        return a if a == b else None
    return b if condition == 0 else a


def _gather(_: Node, __: int, data: Vector, indices: tuple[int, ...]) -> Vector:
    return tuple([data[index] for index in indices])


def _slice(node: Node, _: int, data: Vector, *bounds: Any) -> Vector:
    starts, ends, _axes, steps = (*bounds, None, None)[:4] if bounds else (None,) * 4
    (start,), (end,) = starts or node.attr("starts"), ends or node.attr("ends")
    (step,) = steps or (1,)
    stop = None if end in OPEN_ENDS else operator.index(end)
    # Python's slices are empty where ONNX clamps the start to the first element.
    return data[max(start, -len(data)) : stop : operator.index(step)]


def _filled(node: Node, length: int, _: Vector) -> Vector:
    return (int(to_array(node.attr("value")).item()),) * length


def _product(node: Node, _: int, data: Vector, axes: Vector | None = None) -> Vector:
    return data if node.attr("noop_with_empty_axes", 0) and not axes else (product(data),)


def _same(_: Node, length: int, data: Vector, *__: Vector | None) -> Vector:
    return _stretched(data, length)


_OPERATORS: dict[str, _Function] = {
    **dict.fromkeys(("Cast", "CastLike", "Identity"), _same),
    **dict.fromkeys(("Expand", "Reshape", "Squeeze", "Unsqueeze"), _same),
    "Abs": _entrywise(lambda a: sizes.maximum(a, -a)),
    "Add": _entrywise(operator.add),
    "And": _entrywise(lambda a, b: _where(a, b, 0), needs_all=False),
    "Concat": lambda _, __, *vectors: tuple(entry for vector in vectors for entry in vector),
    "ConstantOfShape": _filled,
    "Div": _entrywise(_divide),
    "Equal": _entrywise(sizes.equal),
    "Gather": _gather,
    "Greater": _entrywise(lambda a, b: _not(sizes.at_least(b, a))),
    "GreaterOrEqual": _entrywise(sizes.at_least),
    "Less": _entrywise(lambda a, b: _not(sizes.at_least(a, b))),
    "LessOrEqual": _entrywise(lambda a, b: sizes.at_least(b, a)),
    "Max": _entrywise(lambda *entries: reduce(sizes.maximum, entries)),
    "Min": _entrywise(lambda *entries: reduce(sizes.minimum, entries)),
    "Mod": _modulo,
    "Mul": _entrywise(operator.mul),
    "Neg": _entrywise(operator.neg),
    "Not": _entrywise(_not),
    "Or": _entrywise(lambda a, b: _where(a, 1, b), needs_all=False),
    "Range": lambda _, length, start, __, step: tuple(
        start[0] + step[0] * i for i in range(length)
    ),
    "ReduceProd": _product,
    "Slice": _slice,
    "Sub": _entrywise(operator.sub),
    "Where": _entrywise(_where, needs_all=False),
}
