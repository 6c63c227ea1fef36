"""Elements of 8 and 16 bits, which IREE emulates rightly only in a pointwise kernel."""

from __future__ import annotations

import re
from typing import Any

from onnx import TensorProto as T

from onnx_importer._backends.targets import VULKAN
from onnx_importer._ir.operands import value_operands
from onnx_importer._ir.tensors.dtypes import DTYPES
from onnx_importer._ir.types import TensorType
from onnx_importer._ops.arithmetic import are_sizes
from onnx_importer._ops.byte_products import matmul_integer_as_matmul, qlinear_matmul_as_integers
from onnx_importer._ops.conv import conv_integer_as_conv, qlinear_conv_as_conv
from onnx_importer._ops.integer_emulation import shift_by_powers
from onnx_importer._ops.vulkan.fusion import FUSED, POINTWISE, may_be_fused_with, stored
from onnx_importer._rewrite import Builder, NodeView, Tensor, op
from onnx_importer._rewrite.rules import Results, workaround

_LIMITS: dict[int, tuple[int, int]] = {T.BOOL: (0, 1), T.INT8: (-128, 127), T.UINT8: (0, 255)}
_WITH_SHARED_MEMORY = re.compile("Conv|Gemm|MatMul|Normalization|Pool|Reduce|Softmax")


def _is_narrow(x: Tensor) -> bool:
    return isinstance(x.type, TensorType) and DTYPES[x.dtype].bits <= 16


def _with_stored(b: Builder, places: list[int]) -> Results:
    kept = {index: stored(b.node.operand(index)) for index in places}
    return b.same_op(*(kept.get(index, x) for index, x in enumerate(b.node.inputs)))


def _widens(n: NodeView) -> bool:
    return n.op_type in FUSED and any(map(_is_narrow, n.operands))


def _widened_operands(n: NodeView) -> list[int]:
    if n.op_type in (*FUSED, "Shape", "Size") or n.node.subgraphs or not n.results:
        return []
    return [
        index
        for index, x in enumerate(n.inputs)
        if x is not None and x.value not in value_operands(n.node) and not _is_narrow(x)
        if may_be_fused_with(n, x, _widens) and not (x.is_static and x.rank < 2 and are_sizes([x]))
    ]


@workaround(
    when=lambda n: bool(_widened_operands(n)),
    seen_in=VULKAN,
    wrong="a product, pool or gather misreads the bytes that it widens",
)
def vulkan_widened_bytes(b: Builder, *operands: Tensor | None, **attributes: Any) -> Results:
    return _with_stored(b, _widened_operands(b.node))


def _narrowed_operands(n: NodeView) -> list[int]:
    return [
        index
        for index, x in enumerate(n.inputs if _is_narrow(n.y) else ())
        if x is not None and x.rank and not _is_narrow(x)
        if may_be_fused_with(n, x, lambda source: bool(_WITH_SHARED_MEMORY.search(source.op_type)))
    ]


@workaround(
    *POINTWISE,
    when=lambda n: bool(_narrowed_operands(n)),
    seen_in=VULKAN,
    wrong="a convolution or pool that narrows its result stores only a part",
)
def vulkan_narrowed_result(b: Builder, *operands: Tensor | None, **attributes: Any) -> Results:
    return _with_stored(b, _narrowed_operands(b.node))


@workaround(
    op.ReduceMax,
    op.ReduceMin,
    when=lambda n: n.x.dtype in _LIMITS,
    seen_in=VULKAN,
    wrong="a running result that is a byte is misread",
)
def vulkan_reduced_bytes(b: Builder, *operands: Tensor | None, **attributes: Any) -> Tensor:
    """Over no elements, the result is a limit of the type."""
    x = b.node.x
    wide: Tensor = b.same_op(x.cast(T.INT32), *operands[1:])[0]
    return wide.clamp(*_LIMITS[x.dtype]).cast(x.dtype)


@workaround(
    op.BitShift,
    when=lambda n: _is_narrow(n.x),
    seen_in=VULKAN,
    wrong="a narrow integer is shifted as a signed word",
)
def vulkan_narrow_shift(b: Builder, x: Tensor, amount: Tensor, **attributes: Any) -> Results:
    return shift_by_powers.apply(b)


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


RULES = [
    vulkan_widened_bytes,
    vulkan_narrowed_result,
    vulkan_reduced_bytes,
    vulkan_narrow_shift,
    vulkan_quantized_product,
]
