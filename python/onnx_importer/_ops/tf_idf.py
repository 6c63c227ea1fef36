"""TfIdfVectorizer, for integers."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from itertools import pairwise, zip_longest
from typing import Any

import numpy as np
from onnx import TensorProto as T

from onnx_importer._ir.tensors.arrays import Array
from onnx_importer._rewrite import Builder, InvalidNodeError, Tensor, op
from onnx_importer._rewrite.forms import ANY, form
from onnx_importer._rewrite.rules import decomposition


@decomposition(op.TfIdfVectorizer)
def tf_idf_by_comparison(
    b: Builder,
    x: Tensor,  # [length] or [batch, length]
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: Sequence[int],  # where the pool's grams of each length start
    ngram_indexes: Sequence[int],  # each gram's column in the result
    pool_int64s: Sequence[int],
    weights: Sequence[float] = (),
) -> Tensor:
    x.require_rank(1, 2)
    counts, counted, first = [], list[int](), 0  # the grams are numbered in the pool's order
    for length, (start, end) in enumerate(pairwise([*ngram_counts, len(pool_int64s)]), 1):
        if not 0 <= start <= end <= len(pool_int64s) or (end - start) % length:
            raise InvalidNodeError("ngram_counts does not fit its pool")
        grams = np.array(pool_int64s[start:end], np.int64).reshape(-1, length)
        if len(grams) and min_gram_length <= length <= max_gram_length:
            steps = range(1, 2 + (max_skip_count if length > 1 else 0))
            counts.append(reduce(Tensor.plus, (_count(b, x, grams, step) for step in steps)))
            counted += range(first, first + len(grams))
        first += len(grams)
    if min(ngram_indexes, default=-1) < 0 or first > min(
        len(weights or ngram_indexes), len(ngram_indexes)
    ):
        raise InvalidNodeError("ngram_indexes or weights does not fit its pool")
    found = b.concat([*counts, b.full([*x.extents()[:-1], 1], 0, T.INT32)], -1)
    scores = (found.apply("Min", 1) if mode == "IDF" else found).cast(T.FLOAT)
    if weights and mode != "TF":
        scores *= [*(weights[gram] for gram in counted), 0]
    width = max(ngram_indexes) + 1
    b.spend(width // 1024)
    # Several grams may share a column. One that has none reads the 0 at the end.
    members: list[list[int]] = [[] for _ in range(width)]
    for place, gram in enumerate(counted):
        members[ngram_indexes[gram]].append(place)
    layers = list(zip_longest(*members, fillvalue=len(counted))) or [(0,) * width]
    kind = "Max" if mode == "IDF" else "Sum"
    return scores.take(np.array(layers), -1).reduce(kind, [-2], keep=False)


def _count(b: Builder, x: Tensor, grams: Array, step: int) -> Tensor:
    """Return how often each gram occurs in each row, with its items `step` apart."""
    size = x.extent(-1)
    starts = b.arange(size)
    matches = [(starts + (grams.shape[1] - 1) * step < size).unsqueeze(1)]
    for place, items in enumerate(grams.T):
        seen = x.cast(T.INT64).take((starts + place * step).apply("Min", size - 1), -1)
        matches.append(seen.unsqueeze(-1).equals(items))
    is_gram: Tensor = reduce(Tensor.__and__, matches)
    return is_gram.cast(T.INT32).reduce("Sum", [-2], keep=False)


_ATTRIBUTES = """max_gram_length max_skip_count min_gram_length mode ngram_counts ngram_indexes
    pool_int64s weights"""
_ANY_GRAMS: dict[str, Any] = dict.fromkeys(_ATTRIBUTES.split(), ANY)


FORMS = [form(op.TfIdfVectorizer, name="tf-idf-dynamic", **_ANY_GRAMS)]
RULES = [tf_idf_by_comparison]
