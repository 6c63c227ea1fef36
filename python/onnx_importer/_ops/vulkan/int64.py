"""The gaps in IREE's emulation of int64."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from onnx import TensorProto as T

from onnx_importer._backends.targets import VULKAN
from onnx_importer._infer.operators.broadcasting import ELEMENTWISE
from onnx_importer._ir.operands import value_operands
from onnx_importer._ops.arithmetic import are_sizes
from onnx_importer._ops.concat import SCALARIZED
from onnx_importer._ops.formulas.axes import on_host
from onnx_importer._ops.reshape import VIEWS
from onnx_importer._rewrite import Builder, NodeView, Tensor, op, product
from onnx_importer._rewrite.rules import Results, workaround

_MOST_INLINED = 32  # IREE copies a constant of up to 256 bytes into its kernel
_COUNTING = ("ArgMax", "ArgMin", "NonZero", "Shape", "Size")
_MOVING = (*VIEWS, "Expand", "Gather", "Slice", "Transpose")
_KEEPING_RANGE = ("Abs", "Add", "Concat", "Div", "Max", "Min", "Mod", "Neg", "Range", "Sub")


def _is_size_arithmetic(n: NodeView) -> bool:
    return n.y.is_static and n.y.rank < 2 and n.y.dtype in (T.INT64, T.BOOL) and are_sizes([n.y])


def _inlined_constants(n: NodeView) -> list[int]:
    found = [
        index
        for index, x in enumerate(n.inputs)
        if x is not None and x.dtype == T.INT64 and x.value not in value_operands(n.node)
        if x.is_static and math.prod(x.sizes) <= _MOST_INLINED and not x.value.is_opaque
        if x.is_known and len(set(x.ints())) > 1
    ]
    return [] if not found or (_is_size_arithmetic(n) and n.op_type in SCALARIZED) else found


@workaround(
    *(getattr(op, name) for name in ELEMENTWISE.split()),
    op.Cast,
    op.Expand,
    op.Gather,
    op.GatherElements,
    op.GatherND,
    op.ScatterElements,
    op.ScatterND,
    when=lambda n: bool(_inlined_constants(n)),
    seen_in=VULKAN,
    fails="a kernel cannot hold a constant of int64",
)
def vulkan_int64_constant(b: Builder, *operands: Tensor | None, **attributes: Any) -> Results:
    hidden = {i: b.const(b.node.operand(i).array()).opaque() for i in _inlined_constants(b.node)}
    return b.same_op(*(hidden.get(i, x) for i, x in enumerate(operands)))


@workaround(
    op.Div,
    op.Mod,
    when=lambda n: n.x.dtype == T.INT64 and not n.y.is_known,
    seen_in=VULKAN,
    fails="a kernel cannot divide int64",
)
def vulkan_int64_division(b: Builder, x: Tensor, divisor: Tensor, **attributes: Any) -> Tensor:
    """Sizes are divided on the host."""
    if b.node.y.is_single and are_sizes([x, divisor]):
        scalars = (v.entry(0) if v.rank else v for v in (x, divisor))
        quotient: Tensor = b.same_op(
            *(on_host(b, v) if _is_from_kernel(v) else v for v in scalars)
        )[0]
        return on_host(b, quotient).unsqueeze(*range(b.node.y.rank))
    if b.node.op_type == "Mod" and not b.node.attr("fmod", 0) and _is_power_of_two(divisor):
        return x.apply("BitwiseAnd", divisor - 1)
    for operand in (x, divisor):
        if not _is_index(operand):
            is_cut = ~operand.cast(T.INT32).opaque().cast(T.INT64).equals(operand)
            count = is_cut.cast(T.INT32).reduce("Sum", range(is_cut.rank), keep=False)
            b.assert_equal(count.cast(T.INT64), 0, "Vulkan divides only what 32 bits hold")
    narrow: Tensor = b.same_op(x.cast(T.INT32).opaque(), divisor.cast(T.INT32))[0]
    return narrow.cast(T.INT64)


def _is_power_of_two(x: Tensor) -> bool:
    return x.is_known and all(number > 0 and number.bit_count() == 1 for number in x.ints())


def _is_from_kernel(size: Tensor, steps: int = 8) -> bool:
    """torch-mlir keeps arithmetic on int64 on the host, but not what has been through int32."""
    node = size.producer(*SCALARIZED) if steps and not size.is_known else None
    return node is not None and any(
        x.dtype == T.INT32 or _is_from_kernel(x, steps - 1) for x in node.operands
    )


def _is_index(x: Tensor, steps: int = 8) -> bool:
    """Tell whether x counts elements, which Vulkan does in 32 bits, or is a sum of a few counts."""
    if x.is_known:
        return bool((np.abs(x.array().astype(float)) < 1 << 24).all())
    if (cast := x.producer("Cast")) is not None and cast.x.dtype in (T.INT32, T.BOOL):
        return True
    if x.producer(*_COUNTING) is not None:
        return True
    if not steps or (node := x.producer(*_KEEPING_RANGE, *_MOVING)) is None:
        return False
    operands = [node.x] if node.op_type in _MOVING else node.operands
    return all(_is_index(item, steps - 1) for item in operands)


@workaround(op.NonZero, seen_in=VULKAN, fails="its lowering divides int64")
def vulkan_non_zero(b: Builder, x: Tensor) -> Tensor:
    """Each element that is not 0 writes its place at its rank among those. The rest share one."""
    extents = x.extents()
    total = product(extents)
    is_found = x.cast(T.BOOL).reshape([total])
    ranks, numbers = is_found.cast(T.INT64).apply("CumSum", 0), b.arange(total + 1)
    targets = is_found.where(ranks - 1, total)
    listed = b.op("ScatterElements", numbers, targets, b.arange(total))
    count = b.concat([b.const([0]), ranks], 0).take(total, 0)
    places, rows = listed.take(b.arange(count), 0).unsqueeze(0), []
    for extent in reversed(extents[1:]):
        before = places // b.as_tensor(extent).apply("Max", 1)
        rows.append(places - before * extent)
        places = before
    return b.concat([places, *reversed(rows)], 0)


@workaround(
    op.Abs, when=lambda n: n.x.dtype == T.INT64, seen_in=VULKAN, fails="int64 has no magnitude"
)
def vulkan_int64_magnitude(b: Builder, x: Tensor) -> Tensor:
    return (x < 0).where(-x, x).opaque()


RULES = [vulkan_int64_constant, vulkan_int64_division, vulkan_non_zero, vulkan_int64_magnitude]
