"""Random operators."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import count
from typing import Any

from onnx import TensorProto as T

from onnx_importer._backends.targets import IREE
from onnx_importer._ir.nodes import Graph, Node, Value
from onnx_importer._rewrite import Builder, DeclinedError, NodeView, Tensor, op, product
from onnx_importer._rewrite.forms import ANY, by_result, form
from onnx_importer._rewrite.rules import Results, canonicalization, decomposition, workaround

_RANDOM = (
    op.Bernoulli,
    op.RandomNormal,
    op.RandomNormalLike,
    op.RandomUniform,
    op.RandomUniformLike,
)
_DISTRIBUTION: dict[str, Any] = dict.fromkeys(
    ("dtype", "high", "low", "mean", "scale", "shape"), ANY
)


@canonicalization(
    *_RANDOM,
    when=lambda n: n.attr("seed") is not None,
    fails="there can be no seed",
    since=1,
    in_place=True,
)
def random_seed(_: NodeView) -> dict[str, None]:
    """No seed would give ONNX Runtime's numbers."""
    return {"seed": None}


@decomposition(op.Multinomial, neutral={"dtype": (T.INT32, T.INT64)})
def multinomial_by_gumbel_noise(
    b: Builder, logits: Tensor, *, sample_size: int, seed: float | None = None
) -> Tensor:
    scores = logits.cast(T.FLOAT).unsqueeze(1)
    spread = scores.expand([logits.extent(0), sample_size, logits.extent(1)])
    uniform = spread.apply("RandomUniformLike", seed=seed).clamp(1e-12, 1 - 1e-7)
    noisy = scores - (-uniform.apply("Log")).apply("Log")
    return noisy.apply("ArgMax", axis=2, keepdims=0).cast(b.node.y.dtype)


# IREE keeps its generator's state in a global, whose size it loses inside a Loop. So a Loop carries
# a seed that is drawn before it, and its random nodes hash that.


def _hashed(x: Tensor) -> Tensor:
    """Mix 32 bits, in int64 so that no product overflows."""
    for _ in range(2):
        x = (x.apply("BitwiseXor", x // 65536) * 0x45D9F3B).apply("BitwiseAnd", 2**32 - 1)
    return x.apply("BitwiseXor", x // 65536)


def _loop_of(node: Node) -> Node | None:
    owner = node.graph.owner
    return _loop_of(owner) if owner is not None and owner.is_op("If") else owner


def _seed_in(loop: Node | None) -> Value | None:
    arguments = loop.subgraphs["body"].inputs if loop is not None and loop.is_op("Loop") else []
    return arguments[-1] if arguments and arguments[-1].is_vouched else None


def _lacks_seed(n: NodeView) -> bool:
    draws = (
        node for node in n.subgraph("body").walk() if node.operator in random_by_hash.operators
    )
    return _seed_in(n.node) is None and any(_loop_of(node) is n.node for node in draws)


@workaround(op.Loop, when=_lacks_seed, seen_in=IREE, fails="a Loop cannot draw", since=18)
def loop_with_seed(b: Builder, *operands: Tensor, body: Graph) -> Results:
    seed = b.op("RandomUniform", shape=[], high=2.0**31).cast(T.INT64)

    def seeded(*arguments: Tensor) -> list[Tensor]:
        return [*b.inline(body, arguments[:-1]), _hashed(arguments[-1].vouched() + 1)]

    graph = b.subgraph([*(value.type for value in body.inputs), seed.type], seeded)
    *results, _ = b.ops(len(b.node.outputs) + 1, "Loop", *operands, seed, body=graph)
    results[0].value.is_vouched = b.node.y.value.is_vouched
    return results


class _Salts:
    def __init__(self) -> None:
        self.numbers = count()


@workaround(
    *_RANDOM,
    when=lambda n: (loop := _loop_of(n.node)) is not None and loop.is_op("Loop"),
    seen_in=IREE,
    fails="a Loop cannot draw",
    neutral={"dtype": ANY},
    since=18,
)
def random_by_hash(
    b: Builder,
    x: Tensor | None,
    *,
    shape: Sequence[int] = (),
    low: float = 0,
    high: float = 1,
    mean: float = 0,
    scale: float = 1,
) -> Tensor:
    seed, extents = _seed_in(_loop_of(b.node.node)), shape if x is None else x.extents()
    if seed is None:
        raise DeclinedError("its Loop carries no seed")
    places = _hashed(b.arange(product(extents)).reshape(extents))

    def uniform() -> Tensor:
        key = _hashed(b.tensors([seed])[0].apply("BitwiseXor", next(b.node.memory(_Salts).numbers)))
        return ((_hashed(places.apply("BitwiseXor", key)) // 512).cast(T.FLOAT) + 0.5) / 2**23

    if x is not None and b.node.op_type == "Bernoulli":
        drawn = uniform() < x.cast(T.FLOAT)
    elif "Normal" in b.node.op_type:
        radius = (uniform().apply("Log") * -2).apply("Sqrt")
        drawn = radius * (uniform() * math.tau).apply("Cos") * scale + mean
    else:
        drawn = uniform() * (high - low) + low
    return drawn.cast(b.node.y.dtype)


FORMS = [
    form(*_RANDOM, typed_by=by_result, **_DISTRIBUTION),
    form(op.Multinomial, name="multinomial-logits", dtype=ANY, sample_size=ANY, seed=ANY),
]
RULES = [random_seed, multinomial_by_gumbel_noise, loop_with_seed, random_by_hash]
