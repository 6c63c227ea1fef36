"""Resize and GridSample."""

from __future__ import annotations

from onnx import TensorProto as T

from onnx_importer._builder import Operation
from onnx_importer._ops import grid_sample, regions, resize
from onnx_importer._ops.decomposition import read_group
from onnx_importer._targets.limit import Effect, Limit, operators

_COMMON_TRANSFORMS = ("asymmetric", "half_pixel", "align_corners", "pytorch_half_pixel")
_LOWERED_TRANSFORMS = {
    "nearest": ("asymmetric", "half_pixel"),
    "linear": _COMMON_TRANSFORMS,
    "cubic": _COMMON_TRANSFORMS,
}
_LOWERED_RANKS = {"nearest": (3, 4, 5), "linear": (4,), "cubic": (4,)}


def _is_unlowered_resize(n: Operation) -> bool:
    sampling = read_group(n, resize.Sampling)
    mode = sampling.mode
    return bool(
        any((n.attr("axes"), n.attr("extrapolation_value"), sampling.antialias))
        or sampling.exclude_outside
        or sampling.coordinate_transformation_mode not in _LOWERED_TRANSFORMS.get(mode, ())
        or n.x.rank not in _LOWERED_RANKS[mode]
        or (mode == "cubic" and sampling.cubic_coeff_a != -0.75)
        or (mode != "nearest" and n.x.dtype != T.FLOAT)
        or _resizes_batch_or_channels(n)
    )


def _resizes_batch_or_channels(n: Operation) -> bool:
    """The lowering checks at run time what is not known here."""
    scales = n.operand(2).known if n.has(2) else None
    leading = zip(n.x.shape[:2], n.y.shape[:2], strict=True)
    differs = any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in leading)
    return differs or (scales is not None and bool((scales[:2] != 1).any()))


def _rounds_size_otherwise(n: Operation) -> bool:
    if n.has(3) or not (n.x.is_static and n.y.is_static):
        return False
    lengths = zip(n.x.sizes, n.operand(2).array().tolist(), n.y.sizes, strict=False)
    return any(int(size * scale) != length for size, scale, length in lengths)


LIMITS = (
    Limit(
        id="resize-forms",
        on=operators("Resize"),
        effect=Effect.FAILS,
        why="this form is lacking",
        when=_is_unlowered_resize,
        fixes=[resize.by_axis],
    ),
    Limit(
        id="resize-aspect-ratio",
        on=operators("Resize"),
        effect=Effect.WRONG_NUMBERS,
        why="the aspect ratio policy is ignored",
        when=lambda n: n.attr("keep_aspect_ratio_policy", "stretch") != "stretch",
        fixes=[resize.by_axis],
    ),
    Limit(
        id="resize-dynamic-scales",
        on=operators("Resize"),
        effect=Effect.FAILS,
        why="sizes that come from scales cannot be padded",
        when=lambda n: not n.has(3) and not n.y.is_static,
        fixes=[resize.with_sizes, resize.by_axis],
    ),
    Limit(
        id="resize-rounded-size",
        on=operators("Resize"),
        effect=Effect.FAILS,
        why="a size is multiplied by its scale in double, and not in float",
        when=_rounds_size_otherwise,
        fixes=[resize.by_axis],
    ),
    Limit(
        id="grid-sample-forms",
        on=operators("GridSample"),
        effect=Effect.WRONG_NUMBERS,
        why="most forms are lacking, and the rest read outside the image",
        fixes=[grid_sample.as_gather],
    ),
    Limit(
        id="max-roi-pool",
        on=operators("MaxRoiPool"),
        effect=Effect.FAILS,
        why="the number of regions must be static",
        fixes=[regions.max_roi_pool],
    ),
)
