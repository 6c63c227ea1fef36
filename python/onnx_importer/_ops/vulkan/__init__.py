"""Vulkan's default target, whose kernels have only 32-bit numbers and little shared memory.

IREE emulates int64 and bytes, with some gaps. As only IREE reads this target's modules, these
rules may use its barrier.
"""

from __future__ import annotations

from typing import Any

from onnx import TensorProto as T

from onnx_importer._backends.targets import VULKAN
from onnx_importer._ir.tensors.dtypes import DTYPES
from onnx_importer._ir.types import innermost
from onnx_importer._ops.arithmetic import exact_remainder
from onnx_importer._ops.conv import conv_by_patches
from onnx_importer._ops.elementary import function_by_formula
from onnx_importer._ops.vulkan import bindings, int64, narrow, reductions
from onnx_importer._rewrite import Builder, DeclinedError, NodeView, Tensor, op
from onnx_importer._rewrite.rules import Results, workaround


@workaround(
    op.Mod,
    when=lambda n: n.x.dtype == T.FLOAT and not n.attr("fmod", 0),
    seen_in=VULKAN,
    wrong="the remainder of a large quotient is inexact",
)
def vulkan_remainder(b: Builder, x: Tensor, divisor: Tensor, **attributes: Any) -> Tensor:
    return exact_remainder(b, x, divisor, Tensor.opaque)


@workaround(
    op.Conv,
    when=lambda n: n.attr("group", 1) > 1 and n.operand(1).shape[1] == 1,
    seen_in=VULKAN,
    wrong="a depthwise convolution is miscompiled",
)
def vulkan_depthwise_conv(b: Builder, *operands: Tensor | None, **attributes: Any) -> Results:
    return conv_by_patches.apply(b)


def _has_other_floats(n: NodeView) -> bool:
    dtypes = (innermost(x.type).dtype for x in (*n.operands, *n.results))
    floats = (dtype for dtype in dtypes if dtype and DTYPES[dtype].is_float)
    return n.op_type != "Shape" and any(dtype != T.FLOAT for dtype in floats)


@workaround(
    when=_has_other_floats,
    seen_in=VULKAN,
    wrong="the default target misreads narrow floats, and computes doubles as floats",
)
def vulkan_other_floats(b: Builder, *operands: Tensor | None, **attributes: Any) -> Results:
    raise DeclinedError("for a chip that has them, turn this rule off and name the chip to IREE")


@workaround(op.Acos, seen_in=VULKAN, wrong="the device's function is coarse, and never NaN")
def vulkan_arc_cosine(b: Builder, x: Tensor) -> Results:
    return function_by_formula.apply(b)


def _is_padded_with_divided_size(y: Tensor) -> bool:
    """The size of a strided window's result is a quotient, which the copy's kernel repeats."""
    is_padded = any(u and (u.op_type == "Pad" or any(u.attr("pads", ()))) for u in y.users)
    sizes = (size for size in y.shape if not isinstance(size, int))
    return is_padded and any(size is None or size.origin is None for size in sizes)


def _cut_axis(n: NodeView) -> int | None:
    """Return the one static axis along which a Slice or a Split cuts, if it does nothing else."""
    if n.op_type == "Split":
        axis = n.x.axis(n.attr("axis", 0))
    elif n.has(3) and all(x.is_known and x.sizes == (1,) for x in n.operands[1:]):
        axis = n.x.axis(n.operand(3).as_int())
    else:
        return None
    return axis if all(isinstance(x.shape[axis], int) for x in (n.x, *n.results)) else None


@workaround(
    op.Slice,
    op.Split,
    when=lambda n: any(map(_is_padded_with_divided_size, n.results)) and _cut_axis(n) is not None,
    seen_in=VULKAN,
    fails="the kernel that pads a part divides its sizes in int64",
)
def vulkan_padded_part(b: Builder, x: Tensor, *bounds: Tensor | None, **attributes: Any) -> Results:
    axis = _cut_axis(b.node)
    assert axis is not None
    places = b.arange(x.size(axis)).reshape([-1 if i == axis else 1 for i in range(x.rank)])
    return [x.take(part.reshape([-1]), axis) for part in b.same_op(places, *bounds)]


RULES = [
    *int64.RULES,
    vulkan_other_floats,
    vulkan_remainder,
    vulkan_depthwise_conv,
    vulkan_arc_cosine,
    *narrow.RULES,
    *bindings.RULES,
    *reductions.RULES,
    vulkan_padded_part,
]
