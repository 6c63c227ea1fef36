"""Broadcasting of dynamic sizes, spelled out: a Gather stretches a size that turns out to be 1."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from onnx_importer._backends.targets import EVERY_BACKEND
from onnx_importer._infer.operators.broadcasting import ELEMENTWISE, broadcast, common_by_name
from onnx_importer._ir import sizes, types
from onnx_importer._ir.editing import is_used
from onnx_importer._ir.nodes import Operator, operator_name
from onnx_importer._ir.proto.schemas import MICROSOFT
from onnx_importer._ops.formulas.axes import is_zero, on_host
from onnx_importer._ops.formulas.namesakes import sameness
from onnx_importer._rewrite import Builder, Extent, NodeView, Tensor, UnknownError, op
from onnx_importer._rewrite.forms import form
from onnx_importer._rewrite.rules import Results, decomposition, workaround


class _Operands(NamedTuple):
    operands: Sequence[int] | None = None  # None for all
    matrix_axes: int = 0  # at the end, which do not broadcast
    is_one_way: bool = False  # the first operand has the result's shape


BROADCASTING: dict[Operator, _Operands] = {
    **{("", name): _Operands() for name in ELEMENTWISE.split()},
    **{("", name): _Operands((0, 1), 2) for name in ("MatMul", "MatMulInteger")},
    **{
        ("", name): _Operands(is_one_way=True)
        for name in ("LayerNormalization", "RMSNormalization")
    },
    (MICROSOFT, "FusedMatMul"): _Operands((0, 1), 2),
    (MICROSOFT, "QLinearAdd"): _Operands((0, 3)),
    (MICROSOFT, "QLinearMul"): _Operands((0, 3)),
    (MICROSOFT, "SkipSimplifiedLayerNormalization"): _Operands((0, 1), 2, is_one_way=True),
}


class _Axes(NamedTuple):
    """Operands and their axes, counted from the end."""

    doubtful: list[tuple[int, int]]  # whose size may be 1 where the result's is not
    named: list[tuple[int, int, int]]  # two operands whose sizes only a name makes equal


def doubtful_axes(node: NodeView) -> list[tuple[int, int]]:
    return _axes_of(node).doubtful


def _axes_of(node: NodeView) -> _Axes:
    operand_types = [None if value is None else value.type for value in node.node.inputs]
    return _classify_axes(BROADCASTING[node.node.operator], *operand_types)


@lru_cache(maxsize=1024)  # most nodes of a large graph are asked
def _classify_axes(rule: _Operands, *operand_types: types.ValueType | None) -> _Axes:
    shapes = {}
    for index, known in enumerate(operand_types):
        if known is not None and index in (rule.operands or [index]):
            if (shape := types.innermost(known).shape) is None:
                raise UnknownError("type", "an operand's rank is not known")
            shapes[index] = shape[: max(len(shape) - rule.matrix_axes, 0)]
    result = shapes.get(0, ()) if rule.is_one_way else broadcast(shapes.values())
    found = _Axes([], [])
    for axis in range(-len(result), 0):
        column = {index: shape[axis] for index, shape in shapes.items() if len(shape) >= -axis}
        others = [index for index, size in column.items() if sizes.may_stretch(size, result[axis])]
        place = axis - rule.matrix_axes
        if others and common_by_name([*column.values()]) == result[axis] is not None:
            first = next(index for index, size in column.items() if size == result[axis])
            found.named.extend((first, index, place) for index in others)
        else:
            found.doubtful.extend((index, place) for index in others)
    found.doubtful.sort()
    return found


def unchecked_names(node: NodeView) -> list[tuple[Tensor, Tensor, int]]:
    """Return pairs of operands with an axis, if the module has yet to compare those sizes."""
    if not (named := _axes_of(node).named) or not is_used(node.node):
        return []
    pairs = ((node.operand(first), node.operand(second), axis) for first, second, axis in named)
    return [(x, y, i) for x, y, i in pairs if not node.is_checked(sameness(x.shape[i], y.shape[i]))]


def _operands(node: NodeView) -> dict[int, Tensor]:
    chosen = BROADCASTING[node.node.operator].operands or range(len(node.inputs))
    return {index: node.operand(index) for index in chosen if node.has(index)}


@workaround(
    *map(operator_name, BROADCASTING),
    when=lambda n: bool(doubtful_axes(n)),
    seen_in=EVERY_BACKEND,
    wrong="a dynamic size that is 1 at run time does not broadcast",
)
def broadcast_dynamic(b: Builder, *operands: Tensor | None, **attributes: Any) -> Results:
    original = _operands(b.node)
    peers = [original[0]] if BROADCASTING[b.node.node.operator].is_one_way else [*original.values()]
    stretched = dict(original)
    for index, axis in doubtful_axes(b.node):
        stretched[index] = _stretch(b, stretched[index], axis, _common_extent(b, peers, axis))
    return b.same_op(*(stretched.get(index, operand) for index, operand in enumerate(operands)))


def _common_extent(b: Builder, tensors: Sequence[Tensor], axis: int) -> Extent:
    """Return the size to which an axis, counted from the end, broadcasts."""
    reaching = [tensor for tensor in tensors if tensor.rank >= -axis and tensor.shape[axis] != 1]
    (size,) = broadcast([(1,), *((tensor.shape[axis],) for tensor in reaching)])
    if isinstance(size, int):
        return size
    exact = [tensor for tensor in reaching if tensor.shape[axis] == size]
    first, *others = (tensor.extent(axis) for tensor in exact[:1] or reaching)
    for other in others:
        first = broadcast_extent(b, first, other)
    return first


def broadcast_extent(b: Builder, first: Extent, second: Extent) -> Extent:
    """Not the larger of the two: 1 and 0 give 0."""
    if isinstance(first, int):
        return second if first == 1 else first
    # IREE must not see how it was computed, or a kernel may be unable to count its own work.
    if b.is_for_gpu:
        return on_host(b, first + (second - first) * is_zero(first - 1))
    return first + (second - first) * first.equals(1).cast(first.dtype)


def _stretch(b: Builder, x: Tensor, axis: int, extent: Extent) -> Tensor:
    return x.take(b.arange(extent).apply("Min", x.extent(axis) - 1), axis)


def _may_grow(node: NodeView) -> bool:
    pairs = zip(reversed(node.x.shape), reversed(node.y.shape), strict=False)
    return any(sizes.may_stretch(size, result) for size, result in pairs)


def _has_shorter_shape(n: NodeView) -> bool:
    return n.operand(1).size(0) < n.x.rank


@decomposition(op.Expand, when=_has_shorter_shape)
def expand_by_every_size(b: Builder, x: Tensor, shape: Tensor) -> Tensor:
    """Expand only the sizes that are statically 1, and name every size of the result."""
    length, result, extents = shape.size(0), x, []
    for axis in range(-max(length, x.rank), 0):
        size = b.node.y.shape[axis]
        own = x.extent(axis) if x.rank >= -axis else 1
        wanted = shape.entry(length + axis) if length >= -axis else 1
        extent = size if isinstance(size, int) else broadcast_extent(b, own, wanted)
        if x.rank >= -axis and sizes.may_stretch(x.shape[axis], size):
            result = _stretch(b, result, axis, extent)
        extents.append(result.extent(axis) if isinstance(own, Tensor) else extent)
    is_done = x.rank >= length and all(
        old != 1 or new == 1 for old, new in zip(x.shape, b.node.y.shape, strict=True)
    )
    return result if is_done else result.expand(extents)


@workaround(op.Expand, when=_may_grow, seen_in=EVERY_BACKEND, fails="a dynamic size cannot grow")
def expand_dynamic(b: Builder, x: Tensor, shape: Tensor) -> Results:
    return expand_by_every_size.apply(b)


FORMS = [
    form(op.Expand, apart={"expand-shorter-shape": _has_shorter_shape}, promote=True),
    form(op.Tile, promote=True),
]
RULES = [broadcast_dynamic, expand_by_every_size, expand_dynamic]
