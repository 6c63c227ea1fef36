"""Arithmetic on sizes that an exporter wrote in floats, as it would be in integers."""

from __future__ import annotations

from fractions import Fraction

from onnx import TensorProto as T

from onnx_importer._builder import Builder, DeclinedError, Operation, Tensor
from onnx_importer._graph import sizes
from onnx_importer._ops.decomposition import ANY_VALUE, decomposition

_MAX_STEPS = 8
_MAX_FACTOR = 1024
_MAX_EXACT = 1 << 24  # past which floats round, and so give another result than integers


def float_steps(cast: Operation) -> tuple[Tensor, list[tuple[str, Fraction]]] | None:
    """Return a size, and the steps from it to the Cast's operand, if each is exact in floats."""
    steps: list[tuple[str, Fraction]] = []
    value = cast.x
    while len(steps) < _MAX_STEPS and value.dtype in (T.FLOAT, T.DOUBLE):
        if (node := value.made_by("Cast", "Ceil", "Floor", "Mul", "Div")) is None:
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


@decomposition("Cast", neutral={"to": ANY_VALUE, "saturate": ANY_VALUE})
def in_integers(b: Builder, x: Tensor) -> Tensor:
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
