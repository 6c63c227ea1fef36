"""The modes of Pad that copy from the data, as a Gather along each axis."""

from __future__ import annotations

import numpy as np

from onnx_importer._legalize.rule import rejects
from onnx_importer._legalize.site import Site
from onnx_importer._legalize.value import Value


def _is_odd_pad(n: Site) -> bool:
    if n.attr("mode", "constant") == "constant" or n.model.opset < 11:
        return False
    pads = n.input(1).known
    if pads is None or n.input(3) or (pads < 0).any() or n.attr("mode") == "wrap":
        return True
    # The lowerings pad at most the last two axes, of a tensor that has one or two more.
    padded = np.flatnonzero(pads.reshape(2, -1).any(axis=0))
    return n.x.rank not in (3, 4) or bool((padded < 2).any()) or not n.x.is_static


@rejects("Pad", "mirror, repeat and wrap only an image's borders", _is_odd_pad)
def _pad_by_gathering(n: Site) -> Value:
    result, pads, _, axes = n.operands(4)
    chosen = axes.ints() if axes else list(range(n.x.rank))
    for position, axis in enumerate(chosen):
        ends = (position, position + len(chosen))
        before, after = (
            pads.take(i, 0) if pads.known is None else n.const(pads.known[i]) for i in ends
        )
        if before.known == 0 and after.known == 0:
            continue
        # Negative amounts cut first, and the borders come from what is left.
        first = (-before).apply("Max", 0)
        kept = after.apply("Min", 0) - first + n.x.extent(axis)
        length = n.y.shape[axis]
        source = n.arange(length if isinstance(length, int) else before + after + n.x.extent(axis))
        source -= before.apply("Max", 0)
        if n.attr("mode") == "edge":
            source = source.clamp(0, kept - 1)
        elif n.attr("mode") == "wrap":
            source = source.apply("Mod", kept)
        else:
            period = (kept * 2 - 2).apply("Max", 1)
            source = source.apply("Mod", period)
            source = source.apply("Min", period - source)
        result = result.take(source + first, axis)
    return result
