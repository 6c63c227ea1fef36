"""Casts of the less common types, which the lowerings have only in some forms."""

from __future__ import annotations

from onnx import TensorProto as T

from onnx_importer._legalize.rule import miscomputes, rejects
from onnx_importer._legalize.site import Site
from onnx_importer._legalize.value import Value
from onnx_importer._tensors.dtypes import DTYPES

_CASTS = "Cast CastLike"
_FLOAT8_LIMITS: dict[int, float] = {
    T.FLOAT8E4M3FN: 448,
    T.FLOAT8E4M3FNUZ: 240,
    T.FLOAT8E5M2: 57344,
    T.FLOAT8E5M2FNUZ: 57344,
}


@rejects(
    _CASTS,
    "convert float8 only to and from float",
    lambda n: (
        n.x.dtype != n.y.dtype
        and T.FLOAT not in (n.x.dtype, n.y.dtype)
        and _FLOAT8_LIMITS.keys() & {n.x.dtype, n.y.dtype}
    ),
)
def _through_float(n: Site) -> list[Value]:
    return n.again([n.x.cast(T.FLOAT), *n.inputs[1:]])


def _needs_saturation(n: Site) -> bool:
    return n.y.dtype in _FLOAT8_LIMITS and bool(n.attr("saturate", 1)) and n.x.dtype != n.y.dtype


@miscomputes(_CASTS, "do not saturate a cast to float8", _needs_saturation)
def _saturate(n: Site) -> list[Value]:
    limit = _FLOAT8_LIMITS[n.y.dtype]
    # Comparisons, since they leave a NaN alone.
    bounded = (n.x > limit).where(limit, (n.x < -limit).where(-limit, n.x))
    return n.again([bounded, *n.inputs[1:]], saturate=0)


@rejects(
    "Cast", "lack a Cast to float8 or int16", lambda n: n.y.dtype in (*_FLOAT8_LIMITS, T.INT16)
)
def _cast_like(n: Site) -> Value:
    return n.op("CastLike", n.x, n.y.like(0), saturate=n.attr("saturate"))


def _is_small_constant(n: Site) -> bool:
    return DTYPES[n.x.dtype].bits == 4 and n.x.is_literal and n.x.rank == 0


@rejects(_CASTS, "cannot compile an inline 4-bit scalar", _is_small_constant)
def _widen_constant(n: Site) -> Value:
    return n.y.like(n.x.known)
