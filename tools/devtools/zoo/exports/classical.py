"""scikit-learn, XGBoost and LightGBM, with their converters' defaults."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import onnx
import onnxmltools
import skl2onnx
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn import (
    cluster,
    decomposition,
    ensemble,
    impute,
    linear_model,
    mixture,
    naive_bayes,
    neighbors,
    neural_network,
    pipeline,
    preprocessing,
    svm,
)

from devtools.zoo.exports import Feeds

_FEATURES = 6
_ESTIMATORS: dict[str, Callable[[], Any]] = {
    "random_forest": lambda: ensemble.RandomForestClassifier(30),
    "extra_trees": lambda: ensemble.ExtraTreesRegressor(20),
    "gradient_boosting": lambda: ensemble.GradientBoostingClassifier(n_estimators=20),
    "logistic_pipeline": lambda: pipeline.make_pipeline(
        impute.SimpleImputer(),
        preprocessing.StandardScaler(),
        preprocessing.PolynomialFeatures(),
        decomposition.PCA(8),
        linear_model.LogisticRegression(),
    ),
    "svc": lambda: svm.SVC(probability=True),
    "mlp": lambda: neural_network.MLPRegressor(hidden_layer_sizes=(16, 8)),
    "kmeans": lambda: cluster.KMeans(4),
    "naive_bayes": naive_bayes.GaussianNB,
    "knn": neighbors.KNeighborsClassifier,
    "gaussian_mixture": lambda: mixture.GaussianMixture(3),
    "xgboost": lambda: xgboost.XGBClassifier(n_estimators=25, n_jobs=1),
    "lightgbm": lambda: lightgbm.LGBMClassifier(n_estimators=25, n_jobs=1, verbose=-1),
}


def export(architecture: str, variant: str, path: Path) -> list[Feeds]:
    np.random.seed(0)  # scikit-learn's default source
    x = np.random.randn(323, _FEATURES).astype(np.float32)
    classes = np.digitize(x[:, 0] * x[:, 1] + x[:, 2], [-0.5, 0.5])
    estimator = _ESTIMATORS[architecture]().fit(x[:300], classes[:300])
    if variant == "skl2onnx":
        model = skl2onnx.to_onnx(estimator, x[:1])
    else:
        convert = getattr(onnxmltools, f"convert_{architecture}")
        model = convert(estimator, initial_types=[("X", FloatTensorType([None, _FEATURES]))])
    onnx.save(model, path)
    return [{"X": x[300:322]}, {"X": x[318:]}]
