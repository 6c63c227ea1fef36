"""Shape arithmetic on integer vectors of which only some entries are known.

Such a vector is an array of objects. An entry is a number, a symbol, SOME_SIZE for an unknown
but non-negative number, or None. An evaluator cannot help here, as it needs every entry.
"""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
from onnx import NodeProto, TensorProto

from onnx_importer._graph.types import Dim, Shape, TensorType
from onnx_importer._proto.graphs import attribute_value
from onnx_importer._tensors.arrays import Array, to_array

SOME_SIZE = "?"

_RESHAPES = ("Cast", "Identity", "Reshape", "Squeeze", "Unsqueeze")
_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": lambda a, b: abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1),
}
OPERATORS = {
    *_RESHAPES,
    *_ARITHMETIC,
    *("Concat", "ConstantOfShape", "Equal", "Gather", "Slice", "Where"),
}


def shape_vector(node: NodeProto, shape: Shape) -> Array:
    """Return the result of a Shape or Size node whose operand has this shape."""
    if node.op_type == "Size":
        sizes = [size for size in shape if isinstance(size, int)]
        return np.array(math.prod(sizes) if len(sizes) == len(shape) else SOME_SIZE, object)
    part = shape[attribute_value(node, "start", 0) : attribute_value(node, "end")]
    return np.array([SOME_SIZE if size is None else size for size in part], object)


def compute(node: NodeProto, inputs: Sequence[Array | None], shape: tuple[int, ...]) -> Array:
    """Return the result of one of OPERATORS. Raises an error if an index or bound is unknown."""
    op_type = node.op_type
    given = [item.astype(object) for item in inputs if item is not None]
    if op_type in _RESHAPES:
        result = given[0]
    elif op_type == "ConstantOfShape":
        result = np.full(shape, to_array(attribute_value(node, "value")).item(), object)
    elif op_type == "Concat":
        result = np.concatenate(given)
    elif op_type == "Gather":
        result = given[0][given[1].astype(np.int64)]
    elif op_type == "Slice":
        steps = inputs[4] if len(inputs) > 4 else None
        step = 1 if steps is None else int(steps.item())
        start, end = int(given[1].item()), int(given[2].item())
        # Python's slices are empty where ONNX clamps the start to the first element.
        result = given[0][max(start, -len(given[0])) : end : step]
    elif op_type == "Where":
        result = np.frompyfunc(_where, 3, 1)(*given)
    elif op_type == "Equal":
        result = np.frompyfunc(_equal, 2, 1)(*given)
    else:
        result = np.frompyfunc(lambda a, b: _arithmetic(op_type, a, b), 2, 1)(*given)
    return np.asarray(result, object).reshape(shape)


def _where(condition: bool | None, a: Dim, b: Dim) -> Dim:
    if condition is None:
        return a if a == b else None
    return a if condition else b


def _equal(a: Dim, b: Dim) -> bool | None:
    if isinstance(a, int) and isinstance(b, int):
        return a == b
    for size, number in ((a, b), (b, a)):
        if isinstance(size, str) and isinstance(number, int) and number < 0:
            return False
    return None


def _arithmetic(op_type: str, a: Dim, b: Dim) -> Dim:
    if isinstance(a, int) and isinstance(b, int):
        return _ARITHMETIC[op_type](a, b)
    if b == (1 if op_type in ("Mul", "Div") else 0):
        return a
    return SOME_SIZE if op_type != "Sub" and _is_size(a) and _is_size(b) else None


def _is_size(entry: Dim) -> bool:
    return isinstance(entry, str) or (entry is not None and entry >= 0)


def result_type(node: NodeProto, data: TensorType, vector: Array) -> TensorType:
    """Return the type that a Reshape, Expand or ConstantOfShape has, given its shape operand."""
    entries: list[Dim] = [None if entry == SOME_SIZE else entry for entry in vector.tolist()]
    if node.op_type == "ConstantOfShape":
        fill = attribute_value(node, "value")
        return TensorType(TensorProto.FLOAT if fill is None else fill.data_type, tuple(entries))
    if node.op_type == "Reshape":
        copies_zero = not attribute_value(node, "allowzero", 0)
        return TensorType(data.dtype, _reshaped(data.shape, entries, copies_zero))
    if data.shape is None:
        return data
    old: list[Dim] = [*[1] * (len(entries) - len(data.shape)), *data.shape]
    entries = [*[1] * (len(old) - len(entries)), *entries]
    return TensorType(data.dtype, tuple(map(_broadcast, old, entries)))


def _broadcast(a: Dim, b: Dim) -> Dim:
    if a == b or b == 1:
        return a
    if a == 1 or isinstance(b, int):
        return b
    return a if isinstance(a, int) else None


def _reshaped(old: Shape | None, new: list[Dim], copies_zero: bool) -> Shape:
    for axis, entry in enumerate(new):
        if entry == 0 and copies_zero:
            new[axis] = old[axis] if old is not None and axis < len(old) else None
    rest = None
    if old is not None and None not in old and None not in new:
        # The size that -1 stands for is known if the symbols cancel.
        symbols = Counter(dim for dim in old if isinstance(dim, str))
        symbols.subtract(dim for dim in new if isinstance(dim, str))
        total = math.prod(dim for dim in old if isinstance(dim, int))
        taken = math.prod(dim for dim in new if isinstance(dim, int) and dim != -1)
        if taken > 0 and total % taken == 0 and not any(symbols.values()):
            rest = total // taken
    return tuple(rest if isinstance(dim, int) and dim < 0 else dim for dim in new)
