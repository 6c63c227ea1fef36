"""Vulkan's default target, whose kernels have only 32-bit numbers and little shared memory.

IREE emulates int64 and bytes, with some gaps. As only IREE reads this target's modules, these
rules may use its barrier.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from onnx import TensorProto as T

from onnx_importer._backends.targets import VULKAN
from onnx_importer._infer.operators.broadcasting import ELEMENTWISE
from onnx_importer._infer.vectors import product as size_product
from onnx_importer._ir import sizes
from onnx_importer._ir.operands import value_operands
from onnx_importer._ir.tensors.dtypes import DTYPES
from onnx_importer._ir.types import TensorType, innermost
from onnx_importer._ops.arithmetic import are_sizes, exact_remainder
from onnx_importer._ops.concat import SCALARIZED
from onnx_importer._ops.conv import conv_by_patches, conv_integer_as_conv, qlinear_conv_as_conv
from onnx_importer._ops.matmul import matmul_integer_as_matmul, qlinear_matmul_as_integers
from onnx_importer._ops.reshape import VIEWS
from onnx_importer._rewrite import Builder, DeclinedError, NodeView, Tensor, op, product
from onnx_importer._rewrite.rules import Results, workaround

_MOST_INLINED = 32  # IREE copies a constant of up to 256 bytes into its kernel
_FUSED = (*ELEMENTWISE.split(), "Abs", "Cast", "DequantizeLinear", "Exp", "Neg", "Transpose")
_COUNTING = ("ArgMax", "ArgMin", "NonZero", "Shape", "Size")
_MOVING = (*VIEWS, "Expand", "Gather", "Slice", "Transpose")
_KEEPING_RANGE = ("Abs", "Add", "Concat", "Div", "Max", "Min", "Mod", "Neg", "Range", "Sub")
_REDUCING = ("Arg", "Reduce")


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
    """Sizes are divided on the host. IREE would copy that into each kernel that reads them."""
    if b.node.y.is_single and are_sizes([x, divisor]):
        quotient: Tensor = b.same_op(*(v.entry(0) if v.rank else v for v in (x, divisor)))[0]
        hidden = quotient.opaque()
        # torch-mlir moves arithmetic to scalars only for a size's sake, or an assertion's.
        b.assert_equal(quotient, hidden, "a barrier has changed a size")
        return hidden.unsqueeze(*range(b.node.y.rank))
    for operand in (x, divisor):
        if not _is_index(operand):
            is_cut = ~operand.cast(T.INT32).opaque().cast(T.INT64).equals(operand)
            count = is_cut.cast(T.INT32).reduce("Sum", range(is_cut.rank), keep=False)
            b.assert_equal(count.cast(T.INT64), 0, "Vulkan divides only what 32 bits hold")
    narrow: Tensor = b.same_op(x.cast(T.INT32).opaque(), divisor.cast(T.INT32))[0]
    return narrow.cast(T.INT64)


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
    return n.op_type != "Shape" and any(dtype in (T.FLOAT16, T.DOUBLE) for dtype in dtypes)


@workaround(
    when=_has_other_floats,
    seen_in=VULKAN,
    wrong="the default target misreads float16, and computes doubles as floats",
)
def vulkan_other_floats(b: Builder, *operands: Tensor | None, **attributes: Any) -> Results:
    raise DeclinedError("for a chip that has them, turn this rule off and name the chip to IREE")


def _is_bytes(x: Tensor) -> bool:
    return isinstance(x.type, TensorType) and DTYPES[x.dtype].bits <= 8


def _is_widened(x: Tensor, steps: int = 6) -> bool:
    node = x.producer(*_FUSED, *VIEWS) if steps and not x.value.is_opaque else None
    return node is not None and any(
        _is_bytes(item) or _is_widened(item, steps - 1) for item in node.operands
    )


@workaround(
    op.Conv,
    op.Gemm,
    op.MatMul,
    when=lambda n: any(map(_is_widened, n.operands[:2])),
    seen_in=VULKAN,
    wrong="a product that widens bytes as it reads them misses the last row",
)
def vulkan_product_of_bytes(b: Builder, *operands: Tensor | None, **attributes: Any) -> Results:
    return b.same_op(*(x if x is None or not _is_widened(x) else x.opaque() for x in operands))


_BY_PLAIN_PRODUCT = {
    "ConvInteger": conv_integer_as_conv,
    "MatMulInteger": matmul_integer_as_matmul,
    "QLinearConv": qlinear_conv_as_conv,
    "QLinearMatMul": qlinear_matmul_as_integers,
}


@workaround(
    *(getattr(op, name) for name in _BY_PLAIN_PRODUCT),
    seen_in=VULKAN,
    wrong="a product of bytes misses the last row",
)
def vulkan_quantized_product(b: Builder, *operands: Tensor | None, **attributes: Any) -> Results:
    return _BY_PLAIN_PRODUCT[b.node.op_type].apply(b)


def _ends_within_word(x: Tensor) -> bool:
    if not _is_bytes(x) or (DTYPES[x.dtype].bits < 8 and x.dtype != T.BOOL):
        return False
    return (count := size_product(x.shape)) is None or not sizes.is_multiple(count, 4)


def _in_longer_buffer(b: Builder, x: Tensor) -> Tensor:
    """The filling has two parts: see concat_read_early."""
    count, filling = product(x.extents()), (b.full([4], number, x.dtype) for number in (0, 1))
    longer = b.concat([x.reshape([count]), *filling], 0).opaque()
    return longer.slice(0, 0, count).reshape(x.extents())


def _short_ends(n: NodeView) -> tuple[dict[int, Tensor], dict[int, Tensor]]:
    """Return the model's inputs and outputs of that kind among its operands and results."""
    if n.op_type in ("Shape", "Size") or "vulkan-last-bytes" in dict(n.node.provenance):
        return {}, {}
    graph = n.builder.sweep.model.graph
    operands, results = (
        {i: x for i, x in enumerate(side) if x is not None and _ends_within_word(x)}
        for side in (n.inputs, n.outputs)
    )
    return (
        {i: x for i, x in operands.items() if x.value in graph.inputs},
        {i: y for i, y in results.items() if graph in y.value.uses},
    )


@workaround(
    when=lambda n: any(_short_ends(n)),
    seen_in=VULKAN,
    wrong="kernels read and write whole words, and so lose the last bytes of an input or output",
)
def vulkan_last_bytes(b: Builder, *operands: Tensor | None, **attributes: Any) -> Results:
    inputs, outputs = _short_ends(b.node)
    for size in (size for y in outputs.values() for size in y.shape):
        # IREE cuts with a kernel, and not by a copy, if a size may come from the device.
        if not isinstance(size, int) and (size is None or size.origin is None):
            raise DeclinedError("the output has a size that is computed: cast it to int32")
    copies = {i: _in_longer_buffer(b, x) for i, x in inputs.items()}
    results = b.same_op(*(copies.get(i, x) for i, x in enumerate(operands)))
    return [_in_longer_buffer(b, y) if i in outputs else y for i, y in enumerate(results)]


def _is_reduced(x: Tensor, steps: int = 2) -> bool:
    return any(
        user.op_type.startswith(_REDUCING)
        or (steps and user.op_type in _FUSED and _is_reduced(user.y, steps - 1))
        for user in filter(None, x.users)
    )


def _is_shared_with_reduction(n: NodeView) -> bool:
    readers = [user for user in n.y.users if user is None or user.op_type != "Shape"]
    return n.y.rank > 0 and not n.y.is_static and len(readers) > 1 and _is_reduced(n.y)


@workaround(
    *(getattr(op, name) for name in _FUSED),
    when=_is_shared_with_reduction,
    seen_in=VULKAN,
    fails="a reduction keeps an operand that has other users in shared memory",
)
def vulkan_shared_operand(b: Builder, *operands: Tensor | None, **attributes: Any) -> Tensor:
    result: Tensor = b.same_op(*operands)[0]
    return result.opaque()


RULES = [
    vulkan_int64_constant,
    vulkan_int64_division,
    vulkan_non_zero,
    vulkan_int64_magnitude,
    vulkan_other_floats,
    vulkan_remainder,
    vulkan_depthwise_conv,
    vulkan_product_of_bytes,
    vulkan_quantized_product,
    vulkan_last_bytes,
    vulkan_shared_operand,
]
