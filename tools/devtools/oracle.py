"""A model's right results: ONNX Runtime's, or onnx's own where the two differ."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import onnxruntime
from onnx import ModelProto, numpy_helper, shape_inference
from onnx import TensorProto as T
from onnx.reference import ReferenceEvaluator

from onnx_importer._backends.toolchains.iree import RawResult
from onnx_importer._check.validate.comparison import Tolerance, compare
from onnx_importer._ir.proto.graphs import walk_graphs
from onnx_importer._ir.tensors.arrays import Array, numpy_dtype

# ONNX Runtime has no kernel, or cannot be fed the type. Any other error means an invalid model.
_NO_KERNEL = (
    "NOT_IMPLEMENTED",
    "support for domain",
    "Numpy_type",
    "float8",
    "bfloat16",
    "numpy type",
    "Numpy type",
    "data type is not supported",
    "fmod attribute must be true",
)
# Its ReduceSum rounds int64, which can spoil an index. onnx refuses one that is really wrong.
_BAD_GATHER = "indices element out of data bounds"
_BFLOAT16 = numpy_dtype(T.BFLOAT16)


class Oracle:
    def __init__(self, model: ModelProto) -> None:
        self._model = model

    @cached_property
    def _session(self) -> Any:
        settings = onnxruntime.SessionOptions()
        settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        settings.intra_op_num_threads, settings.log_severity_level = 1, 4
        return onnxruntime.InferenceSession(_in_full_precision(self._model), settings)

    @cached_property
    def _result_types(self) -> list[Any]:
        outputs = shape_inference.infer_shapes(self._model).graph.output
        codes = (value.type.tensor_type.elem_type for value in outputs)
        return [numpy_dtype(code) if code else None for code in codes]

    def run(self, feeds: Mapping[str, Array]) -> list[Array]:
        """Return ONNX Runtime's results, or raise its error."""
        # Copies, since a BatchNormalization in training writes to its operands.
        wide = {n: np.array(x, "f" if x.dtype == _BFLOAT16 else None) for n, x in feeds.items()}
        pairs = zip(self._session.run(None, wide), self._result_types, strict=True)
        return [np.asarray(x, _BFLOAT16 if dtype == _BFLOAT16 else None) for x, dtype in pairs]

    def is_refused(self, feeds: Mapping[str, Array]) -> bool:
        """Tell whether ONNX Runtime calls the model or the inputs invalid."""
        try:
            self.run(feeds)
        except Exception as error:
            return not any(text in str(error) for text in _NO_KERNEL)
        return False

    def run_kernels(self, feeds: Mapping[str, Array]) -> list[Array] | None:
        try:
            return self.run(feeds)
        except Exception:
            return None

    def is_noise(self, feeds: Mapping[str, Array], results: Sequence[Array]) -> bool:
        """Tell whether rounding has taken ONNX Runtime's own results far from those in double."""
        wide = {n: x.astype(float) if x.dtype.kind in "fV" else x for n, x in feeds.items()}
        try:
            exact: Any = ReferenceEvaluator(self._model).run(None, wide)
        except Exception:  # a constant may have to be of the inputs' type
            return False
        pairs = zip(exact, results, strict=True)
        return bool(difference(results, [[np.asarray(x, like.dtype) for x, like in pairs]]))

    def results(self, feeds: Mapping[str, Array]) -> Iterator[list[Array]]:
        """Yield ONNX Runtime's, then onnx's, where each has any. Invalid inputs have none."""
        try:
            found = self.run(feeds)
        except Exception as error:  # it has a class for each status
            if not any(text in str(error) for text in (*_NO_KERNEL, _BAD_GATHER)):
                return
        else:
            yield found
        try:
            with warnings.catch_warnings(action="ignore"):
                results: Any = ReferenceEvaluator(self._model).run(None, dict(feeds))
                # Its sums of integers come out wider than the schema says.
                pairs = zip(results, self._result_types, strict=True)
                found = [np.asarray(result, dtype) for result, dtype in pairs]
        except Exception:  # it lacks many operators and forms
            return
        yield found


def _in_full_precision(model: ModelProto) -> bytes:
    """ONNX Runtime has few kernels for bfloat16, and would compute in float too."""
    (wide := ModelProto()).CopyFrom(model)
    graphs = list(walk_graphs(wide.graph))
    attributes = [item for graph in graphs for node in graph.node for item in node.attribute]
    weights = [tensor for graph in graphs for tensor in graph.initializer]
    for tensor in (*weights, *(item.t for item in attributes if item.HasField("t"))):
        if tensor.data_type == T.BFLOAT16:
            array = numpy_helper.to_array(tensor).astype(np.float32)
            tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
    for value in (value for graph in graphs for value in (*graph.input, *graph.output)):
        if value.type.tensor_type.elem_type == T.BFLOAT16:
            value.type.tensor_type.elem_type = T.FLOAT
    for item in attributes:
        if item.name in ("to", "dtype", "output_datatype") and item.i == T.BFLOAT16:
            item.i = T.FLOAT
        elif item.name == "accuracy_level":  # which would let it round the activations
            item.i = 0
    return wide.SerializeToString()


def difference(results: Sequence[RawResult | Array], references: Any, rounds: bool = False) -> str:
    """Return how the results differ from the first reference, unless they match any."""
    faults = []
    for reference in references:
        found = (
            compare(result, expected, Tolerance(may_flip=rounds and expected.itemsize <= 2))
            for result, expected in zip(results, reference, strict=True)
        )
        faults.append(next((str(item) for item in found if not item.matches), ""))
        if not faults[-1]:
            return ""
    return faults[0] if faults else ""
