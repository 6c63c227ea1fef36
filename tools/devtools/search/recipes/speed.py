"""Programs that are large enough for the optimizations, each with a random node behind it."""

from __future__ import annotations

from collections.abc import Sequence

from devtools.search.draft import BYTES, Draft, Name, Shape, Size, T
from devtools.search.recipes.book import Build, Recipe
from onnx_importer._ir.proto.schemas import MICROSOFT

_WIDTHS = (256, 264, 300, 384, 1001, 1024)


def _rows(d: Draft) -> list[Size]:
    return [d.sized(d.pick(1, 1, 1, 2, 3)), d.sized(d.pick(1, 1, 7, 16, 33))][d.between(0, 1) :]


def _weights(d: Draft, *shape: int) -> Name:
    return d.tensor(shape, T.FLOAT, (-0.1, 0.1), constant=1)


def _codes(d: Draft, shape: Shape, dtype: int) -> Name:
    """Without VNNI, ONNX Runtime saturates a full uint8 by int8."""
    return d.tensor(shape, dtype, (-64, 64) if dtype == T.INT8 else (0, 256), constant=1)


def _followed(d: Draft, y: Name) -> list[Name]:
    """What is fused into a product decides how its tiles are unpacked."""
    tail = d.pick("", "", "Tanh", "Relu", "Softmax", "Transpose", "Mul")
    result = d.op(tail, *[y] * (1 + (tail == "Mul"))) if tail else y
    return [result, y] if tail and d.chance(0.2) else [result]


def float_product(d: Draft, widths: Sequence[int] = _WIDTHS) -> list[Name]:
    rows, depth, width = _rows(d), d.pick(*widths), d.pick(*widths)
    x = d.tensor([*rows, depth], T.FLOAT, "mild")
    if len(rows) == 1 and d.chance():
        return _followed(
            d, d.op("Gemm", x, _weights(d, width, depth), _weights(d, width), transB=1)
        )
    w = d.op("Transpose", _weights(d, width, depth)) if d.chance(0.2) else _weights(d, depth, width)
    return _followed(d, d.op("MatMul", x, w))


def perceptron(d: Draft) -> list[Name]:
    return float_product(d, (1024, 1030, 1100))


def uneven_product(d: Draft) -> list[Name]:
    batch, (height, width) = [d.size(1, 2)], (d.pick(101, 194, 197, 200) for _ in range(2))
    x = d.tensor([*batch[: d.between(0, 1)], height, 128], T.FLOAT, "mild")
    w = _weights(d, 128, width) if d.chance() else d.tensor([*batch, 128, width], T.FLOAT, "mild")
    return _followed(d, d.op("MatMul", x, w))


def attention(d: Draft) -> list[Name]:
    x = d.tensor([*(d.size(1, n) for n in (3, 70)), d.pick(1, 4), 32], T.FLOAT, (-0.5, 0.5))
    values, keys = (d.op("Transpose", x, perm=order) for order in ([0, 2, 1, 3], [0, 2, 3, 1]))
    return _followed(d, d.op("MatMul", d.op("Softmax", d.op("MatMul", values, keys)), values))


def decoder(d: Draft) -> list[Name]:
    """It may be merged with the branch that has no past."""
    batch, length = d.sized(d.pick(1, 1, 2)), d.sized(d.pick(1, 1, 5))
    depth, width = d.pick(*_WIDTHS), d.pick(*_WIDTHS)
    x, w = d.tensor([batch, length, depth], T.FLOAT, "mild"), _weights(d, depth, width)
    past = d.tensor([batch, 1, d.sized(d.between(1, 9)), width], T.FLOAT, "mild")

    def step(has_past: bool = True) -> list[Name]:
        new = d.op("Unsqueeze", y := d.op("MatMul", x, w), d.const([1]))
        return [d.op("Tanh", y), d.op("Concat", past if has_past else new, new, axis=2)]

    if d.chance():
        return step()
    with_past, without = d.subgraph([], step), d.subgraph([], lambda: step(False))
    del with_past.node[-1]  # as in an export, the cache is the Concat's own result
    with_past.output[1].name = with_past.node[-2].output[0]
    has_past = d.given(d.chance(0.8), T.BOOL, constant=0)
    return d.ops(2, "If", has_past, then_branch=with_past, else_branch=without)


def byte_product(d: Draft) -> list[Name]:
    rows, depth, width = _rows(d), d.pick(*_WIDTHS), d.pick(*_WIDTHS)
    first, second, columns = d.pick(*BYTES), d.pick(*BYTES), d.pick([], [width])
    x, w = d.tensor([*rows, depth], first, "mild"), _codes(d, [depth, width], second)
    x_zero, w_zero = d.weight([], first), _codes(d, columns, second)
    scales = d.weight([], T.FLOAT, (0.01, 0.02)), d.weight(columns, T.FLOAT, (0.001, 0.002))
    match d.between(0, 2):
        case 0:
            return [d.op("MatMulInteger", x, w, d.maybe(x_zero), d.maybe(w_zero))]
        case 1:
            d.rounds, result = True, (d.const(0.1, T.FLOAT), d.weight([], first))
            return [d.op("QLinearMatMul", x, scales[0], x_zero, w, scales[1], w_zero, *result)]
    left = d.op("DequantizeLinear", x, scales[0], d.maybe(x_zero))
    right = d.op("DequantizeLinear", w, scales[1], d.maybe(w_zero), axis=d.pick(1, -1))
    if len(rows) == 1 and d.chance():
        return _followed(d, d.op("Gemm", left, right, _weights(d, width), alpha=0.5, beta=2.0))
    return _followed(d, d.op("MatMul", left, right))


def packed_product(d: Draft) -> list[Name]:
    depth, width, block = d.pick(256, 384), d.pick(256, 264, 300), d.pick(32, 64)
    x, blocks = d.tensor([*_rows(d), depth], T.FLOAT, "mild"), depth // block
    if d.chance():
        w = d.tensor([depth, width], d.pick(T.INT4, T.UINT4), (0, 8), constant=1)
        w = d.op("DequantizeLinear", w, _weights(d, blocks, width), axis=0, block_size=block)
        return _followed(d, d.op("MatMul", x, w))
    bits = d.pick(4, 4, 8)
    w = _codes(d, [width, blocks, block * bits // 8], T.UINT8)
    sizes = {"K": depth, "N": width, "bits": bits, "block_size": block}
    scales = d.tensor([width * blocks], T.FLOAT, (0.1 / 2**bits, 0.2 / 2**bits), constant=1)
    return _followed(d, d.op("MatMulNBits", x, w, scales, domain=MICROSOFT, **sizes))


def experts(d: Draft) -> list[Name]:
    tokens, count = d.sized(d.pick(1, 2, 19)), d.between(2, 4)
    operands: list[Name | None] = [d.tensor([tokens, n], T.FLOAT, (-1, 1)) for n in (256, count)]
    is_packed = d.chance()
    for _ in range(2):
        if is_packed:
            scales = d.tensor([count, 256], T.FLOAT, (0.01, 0.02), constant=1)
            operands += [_codes(d, [count, 256, 128], T.UINT8), scales]
        else:
            operands.append(_weights(d, count, 256, 256))
        operands.append(d.maybe(_weights(d, count, 256)))
    named = {"k": d.between(1, 2), "activation_type": d.pick("relu", "gelu", "silu")}
    return [d.op("QMoE" if is_packed else "MoE", *operands, domain=MICROSOFT, **named)]


def convolution(d: Draft) -> list[Name]:
    channels, filters, kernel = d.pick(24, 64), d.pick(64, 100), d.pick(1, 3, 3)
    x = d.tensor([d.size(1, 2), channels, d.between(26, 33), d.between(26, 33)], T.FLOAT, "mild")
    w, bias = _weights(d, filters, channels, kernel, kernel), d.maybe(_weights(d, filters))
    pads = [d.between(0, kernel // 2) for _ in range(4)]
    return _followed(d, d.op("Conv", x, w, bias, pads=pads, strides=[d.between(1, 2)] * 2))


def recurrent(d: Draft) -> list[Name]:
    kind, gates = d.pick(("RNN", 1), ("GRU", 3), ("LSTM", 4))
    hidden, direction = d.pick(37, 128, 256), d.pick("forward", "reverse", "bidirectional")
    x = d.tensor([d.sized(d.pick(1, 5, 70, 300)), d.size(1, 2), 8], T.FLOAT, "mild")
    shapes = ((1 + (direction == "bidirectional"), gates * hidden, n) for n in (8, hidden))
    w, r = (d.tensor(shape, T.FLOAT, (-0.05, 0.05), constant=1) for shape in shapes)
    return d.ops(2, kind, x, w, r, hidden_size=hidden, direction=direction)


def long_loop(d: Draft) -> list[Name]:
    x = d.tensor(d.pick([], [3], [2, 5], [1024], [70, 64]), T.FLOAT, "mild")

    def body(index: Name, running: Name, state: Name) -> list[Name]:
        new = d.op("Tanh", d.op("Add", state, x))
        rows = [d.op("Neg", new), state, index, d.op("Less", index, d.const(9))]
        return [running, new, *d.random.sample(rows, d.between(1, 3))]

    graph = d.subgraph([T.INT64, T.BOOL, T.FLOAT], body)
    trips = d.given(d.pick(1, 15, 16, 17, 256, 257, 300, 600), constant=0.3)
    return d.ops(len(graph.output) - 1, "Loop", trips, None, x, body=graph)


def _recipe(build: Build, weight: float) -> Recipe:
    def in_one_opset(d: Draft) -> list[Name]:
        d.opset = 21
        return build(d)

    return Recipe("", build.__name__, in_one_opset, weight)


SPEED_RECIPES = [
    *(_recipe(build, 2) for build in (float_product, decoder, byte_product, packed_product)),
    *(_recipe(build, 1) for build in (experts, convolution, recurrent, long_loop)),
    *(_recipe(build, 1) for build in (perceptron, uneven_product, attention)),
]
