"""What reaches neither TOSA nor StableHLO."""

from __future__ import annotations

from onnx_importer._builder import Operation
from onnx_importer._graph.operands import VALUE_OPERANDS, value_operands
from onnx_importer._ops import (
    axes,
    conv,
    generators,
    linear_algebra,
    loop,
    normalization,
    pad,
    pool,
    quantization,
    recurrent,
    resize,
    scan,
)
from onnx_importer._ops.decomposition import read_group
from onnx_importer._ops.formulas.windows import Geometry
from onnx_importer._targets.limit import Effect, Limit, operators


def _is_unusual_window(n: Operation) -> bool:
    if n.op_type not in ("AveragePool", "MaxPool"):
        return True
    is_dilated = max(read_group(n, Geometry).dilations, default=1) > 1
    return is_dilated or n.result(1) is not None or (n.op_type == "AveragePool" and n.x.rank != 4)


def _reads_at_run_time(n: Operation) -> bool:
    """It asks for each value, so that a warning can say which one is unknown."""
    for operand in n.builder.tensors(value_operands(n.node)):
        if not operand.is_known:
            operand.ints()
    return False


LIMITS = (
    Limit(
        id="dialect-hidden-loop",
        on=operators("GRU LSTM RNN ReverseSequence Scan"),
        effect=Effect.FAILS,
        why="the lowering makes a loop",
        fixes=[
            recurrent.as_loops,
            axes.reverse_as_gather,
            scan.as_loop,
            scan.forward_on_first_axis,
        ],
    ),
    Limit(
        id="dialect-loop",
        on=operators("Loop"),
        effect=Effect.FAILS,
        why="loops are lacking",
        fixes=[loop.unrolled],
    ),
    Limit(
        id="dialect-windows",
        on=operators("AveragePool GlobalLpPool LRN LpPool MaxPool"),
        effect=Effect.FAILS,
        why="only plain pools are there",
        when=_is_unusual_window,
        fixes=[
            pool.average_pool,
            pool.as_reduction,
            pool.lp_pool,
            pool.max_pool,
            normalization.local_response_norm,
        ],
    ),
    Limit(
        id="dialect-quantized-types",
        on=operators(
            """ConvInteger DequantizeLinear DynamicQuantizeLinear MatMulInteger QLinearConv
            QLinearMatMul QuantizeLinear"""
        ),
        effect=Effect.FAILS,
        why="torch's quantized types are lacking",
        fixes=[
            conv.integer_conv,
            conv.quantized_conv,
            linear_algebra.centred_product,
            linear_algebra.quantized_product,
            quantization.dequantize_by_arithmetic,
            quantization.quantize_by_arithmetic,
            quantization.quantize_to_own_range,
        ],
    ),
    Limit(
        id="dialect-resize",
        on=operators("Resize"),
        effect=Effect.FAILS,
        why="most forms are lacking",
        fixes=[resize.by_axis],
    ),
    Limit(
        id="dialect-run-time-number",
        on=operators("OneHot Pad Trilu"),
        effect=Effect.FAILS,
        why="amounts and values must be literals",
        when=_reads_at_run_time,
        fixes=[generators.one_hot, generators.triangle, pad.as_gather, pad.fill_by_mask],
    ),
)

LAST = (
    Limit(
        id="dialect-run-time-operand",
        on=operators(" ".join(VALUE_OPERANDS.keys() - {"Loop", "OneHot", "Pad", "Trilu"})),
        effect=Effect.FAILS,
        why="shapes, axes, bounds and conditions must be literals",
        when=_reads_at_run_time,
    ),
    Limit(
        id="dialect-scatter",
        on=operators("NonZero ScatterElements ScatterND"),
        effect=Effect.FAILS,
        why="a scatter cannot combine elements",
        when=lambda n: n.op_type == "NonZero" or n.attr("reduction", "none") != "none",
    ),
)
