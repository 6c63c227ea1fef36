"""Keeps the kernel of a Softmax or a normalization apart from the nodes beside it.

From --iree-opt-level=O2 on, IREE fuses those in, and takes for granted that the whole vectorizes.
With dynamic sizes it may not, and then what lies between the kernel's passes lands on the stack.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from onnx_importer._backends.targets import IREE
from onnx_importer._infer.operators.broadcasting import ELEMENTWISE
from onnx_importer._ops.long_sums import reduced_axes
from onnx_importer._ops.normalization import layer_norm_by_formula
from onnx_importer._rewrite import Builder, NodeView, Tensor, op, product
from onnx_importer._rewrite.forms import ANY
from onnx_importer._rewrite.rules import Results, workaround

_FUSED = (*ELEMENTWISE.split(), "Cast", "Erf", "IsNaN", "Neg", "Relu", "Sigmoid", "Tanh")
_REORDERING = ("Concat", "Gather", "Transpose")
_NORMALIZATIONS = ("InstanceNormalization", "LayerNormalization")
_MOST_STEPS, _MOST_USERS = 3, 32  # which bound the search
_STACK_FLOATS = 4096  # half of what IREE allows a kernel


def _apart(b: Builder, x: Tensor) -> Tensor:
    """Return x so that no fusion crosses it. A reshape to several dynamic sizes copies nothing."""
    extents = x.extents()
    if _dynamic_sizes(x) > 1:
        return x.reshape([product(extents)]).reshape(extents)
    static = {axis: size for axis, size in enumerate(extents) if isinstance(size, int)}
    axis = next((i for i in range(x.rank) if static.get(i, 2) > 1), 0)
    return x.gathered(axis)


def _dynamic_sizes(x: Tensor) -> int:
    return sum(not isinstance(size, int) for size in x.shape)


def _is_fusable(x: Tensor) -> bool:
    """Tell whether another kernel could compute x, and x is too large for the stack."""
    is_small = x.is_static and math.prod(x.sizes) <= _STACK_FLOATS
    return x.rank > 1 and not is_small and x.producer(*_FUSED, *_REORDERING) is not None


def _readers(x: Tensor) -> Iterator[str | None]:
    """Yield the operators that read its elements. None stands for a graph that returns it."""
    for user in x.users:
        if user is not None and user.op_type == "Identity":
            yield from _readers(user.y)
        elif user is None or user.op_type != "Shape":
            yield None if user is None else user.op_type


def _fits_static_rows(n: NodeView) -> bool:
    """On a CPU only a lone Transpose does: a mask that is transposed and added fails at O2."""
    if n.x.axis(n.attr("axis", -1)) != n.x.rank - 1 or not isinstance(n.x.shape[-1], int):
        return False
    moved = n.x.producer("Transpose")
    return n.builder.is_for_gpu or (moved is not None and not _is_fusable(moved.x))


def _fused_sides(n: NodeView) -> tuple[bool, bool]:
    if n.x.is_static or n.x.rank < 2:
        return False, False
    users = list(_readers(n.y))
    is_reduced_again = len(users) > 1 and any(x and x.startswith(("Arg", "Reduce")) for x in users)
    has_static_items = all(isinstance(size, int) for size in n.x.shape[1:])
    may_take_in = (has_static_items or _fits_static_rows(n)) and len(list(_readers(n.x))) == 1
    is_fused_out = not has_static_items and any(user in _FUSED for user in users)
    return not may_take_in and _is_fusable(n.x), is_reduced_again or is_fused_out


@workaround(
    op.Softmax,
    when=lambda n: any(_fused_sides(n)),
    seen_in=IREE,
    fails="from O2 on, a neighbour that is fused in puts a dynamic tensor on the stack",
)
def softmax_apart(b: Builder, x: Tensor, **attributes: Any) -> Tensor:
    before, after = _fused_sides(b.node)
    y: Tensor = b.same_op(_apart(b, x) if before else x)[0]
    return _apart(b, y) if after else y


def _is_mean_of_rows(n: NodeView) -> bool:
    is_known = n.op_type == "ReduceMean" and (not n.has(1) or n.operand(1).is_known)
    return is_known and n.x.rank - 1 in reduced_axes(n)


def _is_square(n: NodeView) -> bool:
    if n.op_type == "Pow":
        return (
            n.y.shape == n.x.shape
            and n.operand(1).is_known
            and bool((n.operand(1).array() == 2).all())
        )
    return n.op_type == "Mul" and n.x.is_copy_of(n.operand(1))


def _normalizers(x: Tensor) -> tuple[int, bool]:
    """Count the users that normalize x, and tell whether they centre it. Exporters spell it out."""
    if len(x.value.uses) > _MOST_USERS or not x.has_user(*_NORMALIZATIONS, "Mul", "Pow", "Sub"):
        return 0, False
    users = list(filter(None, x.users))
    if any(user.op_type in _NORMALIZATIONS and user.x.value is x.value for user in users):
        return 1, True
    if any(map(_is_mean_of_rows, users)) and any(user.op_type == "Sub" for user in users):
        return 2, True
    for square in filter(_is_square, users if len(users) > 1 else ()):
        if any(map(_is_mean_of_rows, filter(None, square.y.users))):
            return len(users), False
    return 0, False


def _is_read_out_of_order(x: Tensor, steps: int = _MOST_STEPS) -> bool:
    if x.producer(*_REORDERING) is not None:
        return True
    node = x.producer(*_FUSED) if steps else None
    return node is not None and any(
        _is_read_out_of_order(item, steps - 1)
        for item in node.operands
        if item.rank > 1 and not _normalizers(item)[0]
    )


def _is_kept_on_stack(x: Tensor) -> bool:
    """The kernel has no buffer for its operand if that is also a result, or is gathered."""
    count, centres = _normalizers(x)
    if not count or not _is_fusable(x):
        return False
    return (centres and len(list(_readers(x))) > count) or _is_read_out_of_order(x)


_ON_STACK: dict[str, Any] = {
    "seen_in": IREE,
    "fails": "from O2 on, a normalization keeps an operand that is fused into it on the stack",
}


@workaround(
    op.Add,
    op.Cast,
    op.Gather,
    op.Mul,
    op.Transpose,
    op.Where,
    when=lambda n: _dynamic_sizes(y := n.y) > 1 and _is_kept_on_stack(y),
    **_ON_STACK,
)
def normalized_operand_apart(b: Builder, *operands: Tensor | None, **attributes: Any) -> Results:
    return _apart(b, b.same_op(*operands)[0])


def _needs_two_kernels(n: NodeView) -> bool:
    """Without a reshape to hide behind, the operand stays with the mean, and the rest is apart."""
    has_rows = any(size != 1 for size in n.x.shape[:-1])
    return has_rows and _dynamic_sizes(n.x) < 2 and _is_kept_on_stack(n.x)


@workaround(
    op.LayerNormalization, when=_needs_two_kernels, neutral={"stash_type": ANY}, **_ON_STACK
)
def layer_norm_apart(b: Builder, *operands: Tensor | None, **attributes: Any) -> Results:
    return layer_norm_by_formula.apply(b)


@workaround(
    op.ReduceMean, when=lambda n: _is_mean_of_rows(n) and _needs_two_kernels(n), **_ON_STACK
)
def row_mean_apart(b: Builder, *operands: Tensor | None, **attributes: Any) -> Tensor:
    return _apart(b, b.same_op(*operands)[0])


def _squares_shared_deviation(n: NodeView) -> bool:
    if (difference := n.x.producer("Sub")) is None or not _is_square(n):
        return False
    mean = difference.operand(1)
    is_shared = any(user is None or user.node is not n.node for user in n.x.users)
    return is_shared and mean.shape[-1:] == (1,) and mean.producer("Gather") is not None


@workaround(op.Mul, op.Pow, when=_squares_shared_deviation, **_ON_STACK)
def deviation_apart(b: Builder, x: Tensor, other: Tensor) -> Tensor:
    """Subtract again, the other way round, so that the deviations need not be kept."""
    difference = x.producer("Sub")
    assert difference is not None
    negated = difference.operand(1) - difference.x
    return negated * negated


RULES = [softmax_apart, normalized_operand_apart, layer_norm_apart, row_mean_apart, deviation_apart]
