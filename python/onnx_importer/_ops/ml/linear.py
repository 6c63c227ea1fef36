"""LinearClassifier and LinearRegressor."""

from __future__ import annotations

from collections.abc import Sequence

from onnx import TensorProto as T

from onnx_importer._ops.ml import scores
from onnx_importer._rewrite import Builder, Tensor, ml
from onnx_importer._rewrite.forms import ANY
from onnx_importer._rewrite.rules import Results, decomposition


# multi_class tells how it was trained.
@decomposition(ml.LinearClassifier, neutral={"multi_class": ANY})
def linear_classifier(
    b: Builder,
    x: Tensor,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    classlabels_ints: Sequence[int],
    post_transform: str,
) -> Results:
    classes = len(intercepts) or len(classlabels_ints)
    raw = _affine(b, x, coefficients, intercepts, classes)
    if classes > 1:
        label = scores.best_label(b, raw, classlabels_ints)
    else:
        label = scores.either_label(b, raw > 0, classlabels_ints)
    if classes == 1 and len(classlabels_ints) == 2:
        return [label, scores.for_both_classes(b, raw, post_transform, is_probability=True)]
    return [label, scores.transformed(raw, post_transform)]


@decomposition(ml.LinearRegressor)
def linear_regressor(
    b: Builder,
    x: Tensor,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    targets: int,
    post_transform: str,
) -> Tensor:
    return scores.transformed(_affine(b, x, coefficients, intercepts, targets), post_transform)


def _affine(
    b: Builder, x: Tensor, coefficients: Sequence[float], intercepts: Sequence[float], count: int
) -> Tensor:
    raw = scores.as_samples(x).cast(T.FLOAT) @ scores.as_matrix(b, coefficients, count)
    return raw + intercepts if len(intercepts) == count else raw
