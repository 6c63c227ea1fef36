"""The operators of ai.onnx.ml, of which onnx types only some, and not as ONNX Runtime does."""

from __future__ import annotations

import math

from onnx import TensorProto

from onnx_importer._infer.operators.operands import Operands, Transfer, UnknownError
from onnx_importer._infer.vectors import product
from onnx_importer._ir.types import Dim, TensorType, ValueType


def _samples(x: Operands) -> Dim:
    return x.shape(0)[0] if len(x.shape(0)) > 1 else 1


def _scores(x: Operands, count: int) -> TensorType:
    return TensorType(TensorProto.FLOAT, (_samples(x), count))


def _classifier(x: Operands) -> list[ValueType]:
    labels = x.attr("classlabels_ints") or x.attr("classlabels_int64s")
    if not labels:
        raise UnknownError
    count = len(labels)
    if x.node.op_type == "LinearClassifier" and count != 2:
        count = len(x.attr("intercepts") or labels)
    elif any(x.attr("vectors_per_class", ())) and not x.attr("prob_a") and count > 2:
        count = math.comb(count, 2)
    return [TensorType(TensorProto.INT64, (_samples(x),)), _scores(x, count)]


def _as_floats(x: Operands) -> list[ValueType]:
    return [TensorType(TensorProto.FLOAT, x.shape(0))]


TABLE: dict[str, Transfer] = {
    **dict.fromkeys(("LinearClassifier", "SVMClassifier", "TreeEnsembleClassifier"), _classifier),
    **dict.fromkeys(("Normalizer", "Scaler"), _as_floats),
    "ArrayFeatureExtractor": lambda x: (*(x.shape(0)[:-1] or [1]), product(x.shape(1))),
    "FeatureVectorizer": lambda x: [_scores(x, sum(x.attr("inputdimensions")))],
    "Imputer": lambda x: [x.type(0)],
    "LinearRegressor": lambda x: [_scores(x, x.attr("targets", 1))],
    "SVMRegressor": lambda x: [_scores(x, 1)],
    "TreeEnsembleRegressor": lambda x: [_scores(x, int(x.attr("n_targets")))],
}
