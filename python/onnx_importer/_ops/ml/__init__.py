"""The operators of the domain ai.onnx.ml."""

from onnx_importer._ops.decomposition import defined_in
from onnx_importer._ops.ml import linear, preprocessing, svm, trees

DECOMPOSITIONS = defined_in(linear, preprocessing, svm, trees)
