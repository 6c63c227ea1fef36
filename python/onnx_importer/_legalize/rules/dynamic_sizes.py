"""Operators whose lowerings assume static sizes."""

from __future__ import annotations

from onnx_importer._legalize.rule import miscomputes, rejects
from onnx_importer._legalize.rules.contrib_normalization import normalized
from onnx_importer._legalize.rules.functions import expand_function
from onnx_importer._legalize.site import Site
from onnx_importer._legalize.value import Value

_NEED_STATIC = "need static sizes"


def _is_dynamic(n: Site) -> bool:
    return n.x.rank > 0 and not n.x.is_static


def _has_dynamic_extent(n: Site) -> bool:
    return not all(isinstance(size, int) for size in n.x.shape[2:])


@miscomputes("InstanceNormalization", _NEED_STATIC, _has_dynamic_extent)
def _instance_norm(n: Site) -> Value:
    x, gain, shift = n.inputs
    normal, _, _ = normalized(x, range(2, x.rank), n.attr("epsilon", 1e-5), centres=True)
    return normal * gain.along(1, x.rank) + shift.along(1, x.rank)


@rejects("SpaceToDepth", _NEED_STATIC, _has_dynamic_extent)
def _space_to_depth(n: Site) -> Value:
    (batch, channels, height, width), block = n.x.extents(), n.attr("blocksize")
    rows, columns = height // block, width // block
    blocks = n.x.reshape([batch, channels, rows, block, columns, block])
    order = [0, 3, 5, 1, 2, 4] if n.attr("mode", "DCR") == "DCR" else [0, 1, 3, 5, 2, 4]
    return blocks.transpose(order).reshape([batch, channels * block * block, rows, columns])


def _squeezed_axes(n: Site) -> list[int]:
    return [axis % n.x.rank for axis in n.attr("axes") or n.input(1).ints()]


@rejects(
    "Squeeze",
    _NEED_STATIC,
    lambda n: _is_dynamic(n) and any(n.x.shape[axis] != 1 for axis in _squeezed_axes(n)),
)
def _squeeze(n: Site) -> Value:
    result = n.x
    for axis in sorted(_squeezed_axes(n), reverse=True):
        result = result.take(0, axis)
    return result


_crop_or_pad = miscomputes("CenterCropPad", _NEED_STATIC, _is_dynamic)(expand_function)
_term_frequencies = miscomputes("TfIdfVectorizer", _NEED_STATIC, _is_dynamic)(None)
_product = rejects("ReduceProd", _NEED_STATIC, lambda n: _is_dynamic(n) and not n.y.is_static)(None)
