"""The standard's normalization operators."""

from __future__ import annotations

from onnx_importer._builder import Builder, Tensor
from onnx_importer._ops.decomposition import decomposition, unsupported
from onnx_importer._ops.formulas.statistics import normalized


@decomposition("InstanceNormalization")
def instance_norm(b: Builder, x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float) -> Tensor:
    normal = normalized(x, range(2, x.rank), epsilon, centres=True).value
    return normal * scale.along(1, x.rank) + bias.along(1, x.rank)


@decomposition("LpNormalization")
def guarded_lp_norm(b: Builder, x: Tensor, *, axis: int, p: int) -> Tensor:
    """A vector of zeros stays as it is."""
    if p not in (1, 2):
        raise unsupported(b.node, f"p = {p}")
    norm = x.widened().reduce(f"L{p}", [axis])
    return (x.widened() / norm.equals(0).where(1, norm)).cast(x.dtype)
