"""Arithmetic on sizes that an exporter wrote in floats, as it would be in integers."""

from __future__ import annotations

from fractions import Fraction

from onnx import TensorProto as T

from onnx_importer._ir import sizes
from onnx_importer._rewrite import Builder, DeclinedError, NodeView, Tensor, op
from onnx_importer._rewrite.forms import ANY
from onnx_importer._rewrite.rules import canonicalization

_MAX_STEPS = 8
_MAX_FACTOR = 1024
_MAX_EXACT = 1 << 24  # past which floats round, and so give another result than integers


def float_steps(cast: NodeView) -> tuple[Tensor, list[tuple[str, Fraction]]] | None:
    """Return a size, and the steps from it to the Cast's operand, if each is exact in floats."""
    steps: list[tuple[str, Fraction]] = []
    value = cast.x
    while len(steps) < _MAX_STEPS and value.dtype in (T.FLOAT, T.DOUBLE):
        if (node := value.producer("Cast", "Ceil", "Floor", "Mul", "Div")) is None:
            return None
        if node.op_type in ("Mul", "Div") and (factor := _factor(node.operand(1))) is not None:
            steps.append(("Mul", factor if node.op_type == "Mul" else 1 / factor))
        elif node.op_type in ("Ceil", "Floor"):
            steps.append((node.op_type, Fraction(1)))
        elif node.op_type != "Cast":
            return None
        value = node.x
    entries = cast.builder.contents.vector(value.value) if value.dtype == T.INT64 else None
    if not entries or not all(e is not None and sizes.at_least(e, 0) for e in entries):
        return None
    # A third is rounded, which shows once it is multiplied again.
    scale = Fraction(1)
    for kind, factor in reversed(steps):
        if kind == "Mul" and scale.denominator.bit_count() > 1:
            return None
        scale = scale * factor if kind == "Mul" else Fraction(1)
    return (value, steps[::-1]) if steps and value.shape == cast.y.shape else None


def _factor(constant: Tensor) -> Fraction | None:
    if not constant.is_single or constant.known is None or not 0 < constant.known.item() < 1e9:
        return None
    factor = Fraction(constant.known.item())
    return factor if max(factor.as_integer_ratio()) <= _MAX_FACTOR else None


def _rounds_size(n: NodeView) -> bool:
    is_small = n.y.dtype == T.INT64 and n.y.is_static and n.y.rank <= 1
    return is_small and not n.y.is_known and float_steps(n) is not None


@canonicalization(op.Cast, when=_rounds_size, neutral={"to": ANY, "saturate": ANY})
def sizes_through_floats(b: Builder, x: Tensor) -> Tensor:
    """Inference and the back ends follow sizes through integers alone."""
    if (found := float_steps(b.node)) is None:
        raise DeclinedError("its operand is no multiple of a size")
    size, scale = found[0], Fraction(1)
    for kind, factor in [*found[1], ("Floor", Fraction(1))]:
        scale *= factor
        if kind != "Mul":
            top, bottom = scale.as_integer_ratio()
            size = size if top == 1 else size * top
            if x.dtype == T.FLOAT and b.sweep.model.can_assert:
                _assert_exact(b, size)
            if bottom > 1:
                size = (size + (bottom - 1) if kind == "Ceil" else size) // bottom
            scale = Fraction(1)
    return size


def _assert_exact(b: Builder, size: Tensor) -> None:
    entries = b.contents.vector(size.value) or ()
    for index, entry in enumerate(entries):
        if not b.node.is_checked(fact := ("exact", entry)) or entry is None:
            number = size.entry(index) if size.rank else size
            why = "a size is over 2^24, which the model's arithmetic in floats would round"
            b.assert_equal(number // (_MAX_EXACT + 1), 0, why, fact)


RULES = [sizes_through_floats]
