"""Faults of IREE's passes that take several nodes, each of which is right alone."""

from __future__ import annotations

from onnx_importer._builder import Operation
from onnx_importer._ops import concat, pool
from onnx_importer._ops.microsoft import quantized
from onnx_importer._proto.schemas import MICROSOFT
from onnx_importer._targets.limit import Effect, Limit, operators

_WEIGHTS = {"Conv": 1, "ConvInteger": 1, "QLinearConv": 3}  # which operand


def _only_skips_elements(n: Operation) -> bool:
    """With nothing to sum over, a strided window is elementwise to IREE.

    iree-dispatch-creation-fuse-multi-use-elementwise-producer then moves the operand's producer
    into that kernel, which computes just the elements that the windows visit, for all its users.
    Those are not counted here, since the compiler may yet merge two equal producers.
    """
    if max(n.attr("strides", ()), default=1) == 1 or any(n.attr("pads", ())):
        return False
    is_conv = n.op_type in _WEIGHTS
    window = n.operand(_WEIGHTS[n.op_type]).shape[1:] if is_conv else n.attr("kernel_shape", ())
    return all(size == 1 for size in window) and (
        n.x.is_computed or n.op_type not in ("Conv", "MaxPool")
    )


LIMITS = (
    Limit(
        id="strided-unit-window",
        on=operators("AveragePool Conv ConvInteger LpPool MaxPool QLinearConv")
        | operators("QLinearAveragePool", MICROSOFT),
        effect=Effect.WRONG_NUMBERS,
        why="a strided window of one element spoils its operand for that one's other users",
        when=_only_skips_elements,
        fixes=[pool.with_strides_sliced, pool.max_pool, quantized.quantized_unary],
    ),
    # iree-stream-elide-async-copies lets the last Concat write into the buffer that both began in.
    # iree-stream-emplace-allocations then moves that write before the other has taken its copy.
    Limit(
        id="concat-shared-beginning",
        on=operators("Concat"),
        effect=Effect.WRONG_NUMBERS,
        why="two Concats of one type that begin with the same operand share a buffer",
        when=lambda n: concat.spare_length(n) > 0,
        fixes=[concat.with_spare_length],
    ),
)
