"""Operators that gather, scatter or select by value."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from devtools.search.draft import Draft, Name, Size, T, values_of
from devtools.search.recipes.book import recipe


def _indices(d: Draft, shape: list[Size], length: int) -> Name:
    low = -length if d.opset >= 11 and d.chance(0.4) else 0
    return d.tensor(shape, d.dtype(1), (low, length), constant=0.3)


@recipe("Gather", weight=2.5)
def gather(d: Draft) -> list[Name]:
    shape = d.shape(1, 3)
    x, axis = d.tensor(shape, d.dtype(), constant=0.1), d.axis(len(shape))
    return d.node(x, _indices(d, d.shape(0, 2, may_be_empty=True), shape[axis].value), axis=axis)


def _within(d: Draft, shape: list[Size]) -> list[Size]:
    return [d.alike(size) if d.chance(0.7) else d.size(1, size.value) for size in shape]


@recipe("GatherElements", weight=1.5)
def gather_elements(d: Draft) -> list[Name]:
    shape = d.shape()
    axis, picked = d.axis(len(shape)), _within(d, shape)
    picked[axis] = d.size()
    return d.node(d.tensor(shape, d.dtype()), _indices(d, picked, shape[axis].value), axis=axis)


@recipe("GatherND", weight=2)
def gather_nd(d: Draft) -> list[Name]:
    shape = d.shape(2)
    batch = d.between(0, 1) if d.opset >= 12 else 0
    lengths = values_of(shape[batch : d.between(batch + 1, len(shape))])
    outer = [*shape[:batch], *d.shape(0, 2)]
    low = [-length if d.chance(0.3) else 0 for length in lengths]
    points = d.numbers.integers(low, lengths, [*values_of(outer), len(lengths)])
    indices = d.tensor([*outer, len(lengths)], T.INT64, points, constant=0.3)
    return d.node(d.tensor(shape, d.dtype()), indices, batch_dims=batch or None)


def _reduction(d: Draft, dtype: int) -> str | None:
    options = ["add", "mul"] * (d.opset >= 16) + ["max", "min"] * (d.opset >= 18)
    return d.pick(None, *options) if dtype != T.BOOL else None


def _kind(reduction: str | None) -> str:
    return "mild" if reduction in ("add", "mul") else "any"


@recipe("ScatterElements", weight=3)
def scatter_elements(d: Draft) -> list[Name]:
    shape, dtype = d.shape(1, 3), d.dtype()
    axis, picked, reduction = d.axis(len(shape)), _within(d, shape), _reduction(d, dtype)
    length, full = shape[axis].value, values_of(picked)
    full[axis] = length
    # Without a reduction, the order of repeated indices is undefined.
    order = (
        d.numbers.integers(0, length, full) if reduction else d.numbers.random(full).argsort(axis)
    )
    places = order.take(range(picked[axis].value), axis) - length * d.chance(0.3)
    indices = d.tensor(picked, d.dtype(1), places, constant=0.3)
    x, updates = (d.tensor(sizes, dtype, _kind(reduction)) for sizes in (shape, picked))
    return d.node(x, indices, updates, axis=axis, reduction=reduction)


@recipe("ScatterND", weight=3)
def scatter_nd(d: Draft) -> list[Name]:
    shape, dtype = d.shape(1, 3), d.dtype()
    lengths, reduction = values_of(shape[: d.between(1, len(shape))]), _reduction(d, dtype)
    count = d.size(1, min(math.prod(lengths), 4), may_be_empty=True)
    flat = d.numbers.choice(math.prod(lengths), count.value, replace=reduction is not None)
    points = np.stack(np.unravel_index(flat, lengths), -1) - np.array(lengths) * d.chance(0.3)
    indices = d.tensor([count, len(lengths)], T.INT64, points, constant=0.3)
    updates = d.tensor([count, *shape[len(lengths) :]], dtype, _kind(reduction))
    return d.node(d.tensor(shape, dtype, _kind(reduction)), indices, updates, reduction=reduction)


@recipe("TensorScatter", weight=0.5)
def tensor_scatter(d: Draft) -> list[Name]:
    batch, width, dtype = d.size(), d.size(), d.dtype()
    cache, update = (d.tensor([batch, d.size(*r), width], dtype) for r in ((4, 6), (1, 2)))
    starts = d.maybe(d.tensor([batch], T.INT64, (0, 3)), 1)
    return d.node(cache, update, starts, mode=d.pick("linear", "circular"))


@recipe("OneHot")
def one_hot(d: Draft) -> list[Name]:
    shape, depth, dtype = d.shape(1, 3), d.between(2, 5), d.dtype(2)
    is_real = d.plan.sizes == "any" and dtype == T.FLOAT  # as ONNX Runtime has a kernel for
    index_type = d.pick(T.INT64, T.FLOAT if is_real else T.INT32)
    indices = d.tensor(shape, index_type, (-depth if d.opset >= 11 else 0, depth + 1))
    values = d.given([2, 7], dtype, constant=0.7)
    count = d.given(depth, T.FLOAT if index_type == T.FLOAT else T.INT64)
    return d.node(indices, count, values, axis=d.maybe(d.axis(len(shape) + 1)))


@recipe("TopK", weight=2.5)
def top_k(d: Draft) -> list[Name]:
    shape = d.shape(1, 3)
    axis = d.axis(len(shape))
    k = d.between(1, shape[axis].value)
    named: dict[str, Any] = {"k": k} if d.opset < 10 else {"K": d.given([k], constant=0.7)}
    results = d.node(d.tensor(shape, d.dtype()), axis=axis, results=2, **named)
    return d.pick(results, results, results[:1], results[1:])


@recipe("NonZero")
def non_zero(d: Draft) -> list[Name]:
    return d.node(d.tensor(d.shape(1, 3), d.dtype(), "tied"))


@recipe("Compress")
def compress(d: Draft) -> list[Name]:
    shape = d.shape(1, 3)
    axis = d.maybe(d.axis(len(shape)), 0.7)
    condition = d.tensor([d.size(1, shape[axis or 0].value)], T.BOOL, constant=0.3)
    return d.node(d.tensor(shape, d.dtype()), condition, axis=axis)


@recipe("Unique", weight=0.5)
def unique(d: Draft) -> list[Name]:
    x = d.tensor(d.shape(1, 2), d.dtype(among=(T.FLOAT, T.INT64, T.INT8)), "tied")
    return d.node(x, sorted=d.maybe(d.between(0, 1)), results=d.between(1, 4))


@recipe("NonMaxSuppression")
def suppression(d: Draft) -> list[Name]:
    batch, count = d.size(1, 2), d.size(2, 9)
    boxes = d.tensor([batch, count, 4], T.FLOAT, (0.1, 1))
    scores = d.tensor([batch, d.size(1, 2), count], T.FLOAT, (0, 1))
    thresholds = [d.maybe(np.array([level], "f"), 0.7) for level in (0.3, 0.4)]
    return d.node(boxes, scores, [d.between(1, 12)], *thresholds)


@recipe("Multinomial", weight=0.5)
def multinomial(d: Draft) -> list[Name]:
    """One class has all the probability, so that the draw is certain."""
    batch, classes = d.size(), d.size(2, 5)
    certain = np.eye(classes.value)[d.numbers.integers(0, classes.value, batch.value)]
    logits = d.tensor([batch, classes], T.FLOAT, np.where(certain, d.pick(-3.0, 0.0, 5.0), -1e9))
    return d.node(logits, sample_size=d.between(1, 3), dtype=d.pick(None, T.INT64))


@recipe("TfIdfVectorizer", weight=0.3)
def term_frequencies(d: Draft) -> list[Name]:
    x = d.tensor(d.pick([d.size(2, 6)], [d.size(), d.size(2, 6)]), T.INT32, (0, 4))
    grams = {"ngram_counts": [0, 2], "ngram_indexes": [0, 1, 2], "pool_int64s": [1, 3, 2, 0]}
    return d.node(x, mode="TF", min_gram_length=1, max_gram_length=2, max_skip_count=0, **grams)
