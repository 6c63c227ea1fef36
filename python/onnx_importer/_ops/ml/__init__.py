"""The operators of the domain ai.onnx.ml."""

from onnx_importer._ops.ml import linear, preprocessing, svm, trees
from onnx_importer._rewrite.rules import defined_in

RULES = defined_in(linear, preprocessing, svm, trees)
