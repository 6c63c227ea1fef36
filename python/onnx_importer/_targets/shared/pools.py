"""Pools."""

from __future__ import annotations

from onnx_importer._builder import Operation
from onnx_importer._ops import pool
from onnx_importer._ops.decomposition import read_group
from onnx_importer._ops.formulas.windows import Geometry
from onnx_importer._targets.limit import Effect, Limit, operators
from onnx_importer._targets.shared.convolutions import leaves_input_over
from onnx_importer._targets.shared.layout import has_dynamic_extent


def _pads_dynamically(n: Operation) -> bool:
    return read_group(n, Geometry).pads_same and has_dynamic_extent(n)


def _is_dilated_or_uneven(n: Operation) -> bool:
    geometry = read_group(n, Geometry)
    is_dilated = any(dilation > 1 for dilation in geometry.dilations)
    return geometry.auto_pad != "NOTSET" or geometry.pads_unevenly or is_dilated


def _numbers_across_planes(n: Operation) -> bool:
    has_planes = n.result(1) is not None and n.x.shape[:2] != (1, 1)
    return has_planes or n.attr("storage_order", 0) != 0


def _has_uneven_borders(n: Operation) -> bool:
    geometry = read_group(n, Geometry)
    return geometry.pads_same or geometry.pads_unevenly or n.attr("ceil_mode", 0) != 0


LIMITS = (
    Limit(
        id="average-pool-counts",
        on=operators("AveragePool"),
        effect=Effect.WRONG_NUMBERS,
        why="the windows at the border are miscounted",
        when=_has_uneven_borders,
        fixes=[pool.average_pool],
    ),
    Limit(
        id="lp-pool-forms",
        on=operators("LpPool"),
        effect=Effect.FAILS,
        why="dilations, and automatic or uneven padding, are lacking",
        when=_is_dilated_or_uneven,
        fixes=[pool.lp_pool],
    ),
    Limit(
        id="max-pool-dynamic-padding",
        on=operators("MaxPool"),
        effect=Effect.WRONG_NUMBERS,
        why="automatic padding takes the sizes to be static",
        when=_pads_dynamically,
        fixes=[pool.pad_then_max_pool, pool.max_pool],
    ),
    Limit(
        id="max-pool-indices",
        on=operators("MaxPool"),
        effect=Effect.WRONG_NUMBERS,
        why="the indices count by row, and within each plane",
        when=_numbers_across_planes,
        fixes=[pool.with_global_indices],
        is_corrected_around=True,
    ),
    Limit(
        id="pool-single-window",
        on=operators("AveragePool LpPool MaxPool"),
        effect=Effect.FAILS,
        why="a single window cannot leave input over",
        when=leaves_input_over,
        fixes=[pool.average_pool, pool.lp_pool, pool.max_pool],
    ),
    Limit(
        id="max-pool-borders",
        on=operators("MaxPool"),
        effect=Effect.FAILS,
        why="uneven padding and ceil_mode are mishandled",
        when=lambda n: _has_uneven_borders(n) and not _pads_dynamically(n),
        fixes=[pool.pad_then_max_pool, pool.max_pool],
    ),
    Limit(
        id="global-pool-dynamic",
        on=operators("GlobalAveragePool GlobalLpPool GlobalMaxPool"),
        effect=Effect.SLOW,
        why="a window of dynamic size is not made a reduction, and takes long to compile",
        when=has_dynamic_extent,
        fixes=[pool.as_reduction],
    ),
    Limit(
        id="max-unpool",
        on=operators("MaxUnpool"),
        effect=Effect.FAILS,
        why="most forms are lacking",
        fixes=[pool.max_unpool],
    ),
)
