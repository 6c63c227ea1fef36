"""Axes that an operand names at run time, and tests of sizes."""

from __future__ import annotations

from onnx import TensorProto as T

from onnx_importer._rewrite import Builder, NodeView, Tensor, product


def has_run_time_axes(n: NodeView) -> bool:
    axes = n.optional(3 if n.op_type in ("Pad", "Slice") else 1)
    return axes is not None and not axes.is_known


def named_axes(b: Builder, axes: Tensor, rank: int) -> Tensor:
    """Return a matrix that says, for each of `rank` axes, which entry of the operand names it."""
    positive = axes.cast(T.INT64).reshape([product(axes.extents())]).apply("Mod", rank)
    return b.arange(rank).unsqueeze(1).equals(positive).cast(T.INT64)


def per_axis(named: Tensor, entries: Tensor, default: int) -> Tensor:
    """Spread an entry for each named axis over all the axes."""
    spread = (named * entries.cast(T.INT64)).reduce("Sum", [1], keep=False)
    return (named.reduce("Sum", [1], keep=False) > 0).where(spread, default)


def without_axes(b: Builder, x: Tensor, named: Tensor) -> Tensor:
    """Remove the named axes, whose sizes are 1."""
    is_kept = 1 - named.reduce("Sum", [1], keep=False)
    places = is_kept.apply("CumSum", 0) * is_kept
    rank = x.rank - named.size(1)
    if not rank:
        return x.reshape([])
    picked = (b.arange(rank) + 1).unsqueeze(1).equals(places).where(x.apply("Shape"), 0)
    return b.op("Reshape", x, picked.reduce("Sum", [1], keep=False), allowzero=1)


def is_zero(number: Tensor) -> Tensor:
    """Return 1 or 0. Plain arithmetic keeps sizes on the host, where Max and Less would not."""
    return 1 // (number * number + 1)


def positive_part(size: Tensor) -> Tensor:
    """Return Max(size, 0), for a difference of sizes, in such arithmetic."""
    return size * ((size + (1 << 62)) // (1 << 62))


def on_host(b: Builder, size: Tensor) -> Tensor:
    """Return a size that IREE computes once, and does not copy into each kernel that reads it."""
    hidden = size.opaque()
    # torch-mlir moves arithmetic to scalars only for a size's sake, or an assertion's.
    b.assert_equal(size, hidden, "a barrier has changed a size")
    return hidden
