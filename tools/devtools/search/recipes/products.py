"""Matrix products, and recurrent layers."""

from __future__ import annotations

from typing import Any

from devtools.search.draft import BYTES, FLOATS, Draft, Name, Size, T
from devtools.search.recipes.book import recipe
from devtools.search.recipes.reductions import is_long


def matrix_shapes(d: Draft, may_be_vector: bool = True) -> tuple[list[Size], list[Size]]:
    batch, inner = d.shape(0, 2), d.size(1, 8, may_be_vector, grows=True)
    left = [*d.broadcastable(batch), d.size(may_be_empty=may_be_vector), inner]
    right = [*d.broadcastable(batch), d.alike(inner), d.size()]
    return (
        left[-1:] if may_be_vector and d.chance(0.12) else left,
        right[-2:-1] if may_be_vector and d.chance(0.12) else right,
    )


@recipe("MatMul", weight=3)
def matmul(d: Draft) -> list[Name]:
    (left, right), dtype = matrix_shapes(d), d.dtype()
    if is_long(d, dtype) and dtype in FLOATS:
        left, right = [d.size(1, 5), Size(3000)], [Size(3000), d.size(1, 5)]
        return d.node(d.tensor(left, dtype, (0.5, 1.5)), d.tensor(right, dtype, (0.5, 1.5)))
    return d.node(d.tensor(left, dtype, "mild"), d.tensor(right, dtype, "mild", constant=0.3))


@recipe("Gemm", weight=2)
def gemm(d: Draft) -> list[Name]:
    rows, inner, columns, dtype = d.size(), d.size(), d.size(), d.dtype()
    flips = d.between(0, 1), d.between(0, 1)
    left = d.tensor([inner, rows] if flips[0] else [rows, inner], dtype, "mild")
    right = d.weight([columns, inner] if flips[1] else [inner, columns], dtype)
    bias = (
        d.weight(d.broadcastable([rows, columns]), dtype) if d.opset < 11 or d.chance(0.7) else None
    )
    return d.node(left, right, bias, transA=flips[0], transB=flips[1])


@recipe("MatMulInteger", weight=2)
def matmul_integer(d: Draft) -> list[Name]:
    (left, right), first, second = matrix_shapes(d, False), d.dtype(), d.dtype(1)
    columns = right[-1:] if len(right) == 2 and d.chance(0.3) else []
    zeros = [d.weight([], first) if d.chance(0.8) else None]
    zeros += [d.weight(columns, second) if d.chance(0.7) else None]
    return d.node(d.tensor(left, first), d.weight(right, second), *zeros)


@recipe("QLinearMatMul", weight=1.5)
def quantized_matmul(d: Draft) -> list[Name]:
    (left, right), d.rounds = matrix_shapes(d, False), True
    first, second = d.dtype(among=BYTES), d.dtype(3, BYTES)
    a = [d.tensor(left, first), d.weight([], T.FLOAT, (0.01, 0.02)), d.weight([], first)]
    b = [d.weight(right, second), d.weight([], T.FLOAT, (0.01, 0.02)), d.weight([], second)]
    return d.node(*a, *b, d.weight([], T.FLOAT, (0.05, 0.2)), d.weight([], first))


@recipe("GroupedMatMul", weight=0.3)
def grouped_matmul(d: Draft) -> list[Name]:
    rows, dtype = d.size(), d.dtype(among=FLOATS)
    x, weights = d.tensor([rows, 4], dtype, "mild"), d.weight([3, 4, 2], dtype)
    return d.node(x, weights, d.tensor([rows, 2], T.INT64, (0, 3)))


_EQUATIONS = """ij,jk->ik ij,jk kj,ja bij,bjk->bik bhtd,bhsd->bhts ...ij,...jk->...ik ...td,...sd
    ij->ji ij->i ii->i ii ...ii->...i i,i i,j->ij ij,ij->ij ij,ij-> ijk->kj i...->... bi,ij,bj->b
    abc,cd->abd bnqd,qkd->bnqk Ab,bC"""


@recipe("Einsum", weight=3)
def einsum(d: Draft) -> list[Name]:
    equation, dtype = d.pick(*_EQUATIONS.split()), d.dtype(among=(*FLOATS, T.INT32, T.INT64))
    terms, batch = equation.partition("->")[0].split(","), d.shape(0, 2)
    sizes = {letter: d.size() for letter in sorted(set(equation)) if letter.isalpha()}
    operands = []
    for term in terms:
        shape: list[Size] = []
        for letter in term.replace("...", "."):
            own = batch if letter == "." else [sizes[letter]]
            may_broadcast = letter in ".b" and bool(operands)
            shape += [d.sized(1) if may_broadcast and d.chance(0.3) else size for size in own]
        operands.append(d.tensor(shape, dtype, "mild"))
    spaced = equation.replace(",", " , ").replace("->", " -> ")
    return d.node(*operands, equation=d.pick(equation, equation, spaced))


@recipe("Det")
def determinant(d: Draft) -> list[Name]:
    order = d.size(1, 4)
    return d.node(d.tensor([*d.shape(0, 2), order, order], d.dtype(), d.pick("mild", "tied")))


@recipe("GRU LSTM RNN", weight=1.5)
def recurrent(d: Draft) -> list[Name]:
    steps, batch = d.sized(d.between(1, 5)), d.sized(d.between(1, 3))
    features, hidden = d.between(1, 3), d.between(1, 3)
    direction, dtype = d.pick("forward", "forward", "reverse", "bidirectional"), d.dtype()
    ways, width = (
        1 + (direction == "bidirectional"),
        hidden * {"RNN": 1, "GRU": 3, "LSTM": 4}[d.op_type],
    )
    is_lstm = d.op_type == "LSTM"

    def optional(shape: list[Any], probability: float = 0.5) -> Name | None:
        return d.tensor(shape, dtype, "mild") if d.chance(probability) else None

    operands = [
        d.tensor([steps, batch, features], dtype, "mild"),
        *(d.weight([ways, width, size], dtype) for size in (features, hidden)),
        optional([ways, 2 * width], 0.7),
        d.tensor([batch], T.INT32, (1, steps.value + 1)) if d.chance(0.25) else None,
        optional([ways, batch, hidden]),
        *([optional([ways, batch, hidden]), optional([ways, 3 * hidden], 0.2)] if is_lstm else []),
    ]
    activations = d.maybe(["Relu"] * ways, 0.3) if d.op_type == "RNN" else None
    named = {
        "activations": activations,
        "layout": None,
        "hidden_size": hidden,
        "direction": direction,
        "clip": d.maybe(0.8, 0.15),
    }
    results = d.node(*operands, results=d.between(1, 2 + is_lstm), **named)
    return d.pick(results, results[-1:])
