"""Operators that prepare features."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto as T

from onnx_importer._ir.proto.schemas import ML
from onnx_importer._ir.tensors.dtypes import DTYPES
from onnx_importer._ops.ml.forest import numbers_of
from onnx_importer._rewrite import Builder, DeclinedError, InvalidNodeError, Tensor, ml, product
from onnx_importer._rewrite.rules import decomposition


@decomposition(ml.Binarizer)
def binarizer(b: Builder, x: Tensor, *, threshold: float) -> Tensor:
    return (x.promoted() > threshold).cast(x.dtype)


@decomposition(ml.Scaler)
def scaler(b: Builder, x: Tensor, *, offset: Sequence[float], scale: Sequence[float]) -> Tensor:
    return ((x.promoted() - offset) * scale).cast(T.FLOAT)


@decomposition(ml.Normalizer)
def normalizer(b: Builder, data: Tensor, *, norm: str) -> Tensor:
    """MAX divides by the largest value, whatever its sign. A row whose norm is 0 stays."""
    if norm not in ("MAX", "L1", "L2"):
        raise InvalidNodeError("its norm must be MAX, L1 or L2")
    x = data.cast(T.FLOAT)
    size = x.reduce("Max" if norm == "MAX" else norm, [-1])
    return x / size.equals(0).where(1, size)


@decomposition(ml.Imputer)
def imputer(
    b: Builder,
    x: Tensor,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float,
    replaced_value_int64: int,
) -> Tensor:
    if not (values := imputed_value_floats or imputed_value_int64s):
        raise InvalidNodeError("it lacks the values to impute")
    missing = replaced_value_float if imputed_value_floats else replaced_value_int64
    is_missing = x.apply("IsNaN") if math.isnan(missing) else x.equals(missing)
    fits = len(values) > 1 and len(values) == x.size(-1)
    return is_missing.where(values if fits else values[0], x)


@decomposition(ml.ArrayFeatureExtractor)
def array_feature_extractor(b: Builder, x: Tensor, indices: Tensor) -> Tensor:
    picked = x.take(indices.reshape([product(indices.extents())]), -1)
    return picked.unsqueeze(0) if x.rank == 1 else picked


@decomposition(ml.FeatureVectorizer)
def feature_vectorizer(b: Builder, *operands: Tensor, inputdimensions: Sequence[int]) -> Tensor:
    """Each operand is cut, or filled with zeros, to its width."""
    if len(inputdimensions) != len(operands):
        raise InvalidNodeError("it needs one of inputdimensions for each operand")
    parts = []
    for x, width in zip(operands, inputdimensions, strict=True):
        extents = [1, x.extent(0)] if x.rank == 1 else [x.extent(0), product(x.extents()[1:])]
        rows, columns = x.cast(T.FLOAT).reshape(extents), b.arange(width)
        picked = rows.take(columns.apply("Min", extents[1] - 1), 1)
        parts.append((columns < extents[1]).where(picked, 0))
    return b.concat(parts, 1)


# Without zeros, an unknown category is an error, for which no result is right.
@decomposition(ml.OneHotEncoder, neutral={"zeros": [0]})
def one_hot_encoder(b: Builder, x: Tensor, *, cats_int64s: Sequence[int] = ()) -> Tensor:
    if not cats_int64s:
        raise DeclinedError("its categories are strings")
    return x.cast(T.INT64).unsqueeze(-1).equals(cats_int64s).cast(T.FLOAT)


@decomposition(ml.LabelEncoder)
def label_encoder(b: Builder, x: Tensor, **attributes: Any) -> Tensor:
    """Compare each element with every key."""
    dtype = b.node.y.dtype
    if T.STRING in (x.dtype, dtype):
        raise DeclinedError("it maps strings")

    def listed(role: str) -> np.ndarray:
        names = (f"{role}_{kind}" for kind in ("tensor", "floats", "int64s"))
        return numbers_of(b.node, next((name for name in names if name in attributes), role))

    keys, values, default = listed("keys"), listed("values"), listed("default")
    if len(keys) != len(values):
        raise InvalidNodeError("it needs as many values as keys")
    if not default.size:
        name, implied = ("default_float", -0.0) if DTYPES[dtype].is_float else ("default_int64", -1)
        default = np.array([attributes.get(name, implied)])
    column = x.unsqueeze(-1)
    is_found = column.equals(b.table(keys, x.dtype))
    if np.isnan(keys).any() and b.sweep.model.opsets[ML] >= 4:  # as in ONNX Runtime
        is_found |= column.apply("IsNaN") & b.const(np.isnan(keys), T.BOOL)
    places = is_found.where(b.arange(len(keys)), len(keys)).reduce("Min", [-1], keep=False)
    return b.table(np.concatenate([values, default[:1]]), dtype).take(places, 0)
