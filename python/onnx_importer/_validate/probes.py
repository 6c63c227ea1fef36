"""Explains a mismatch, by running both sides again with inner values as outputs."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper

from onnx_importer._graph import types
from onnx_importer._pipeline import Imported, run_pipeline
from onnx_importer._proto.graphs import describe_node, names_defined
from onnx_importer._proto.names import UniqueNames
from onnx_importer._reporting.diagnostics import Report
from onnx_importer._reporting.errors import quote
from onnx_importer._tensors.arrays import Array
from onnx_importer._tensors.dtypes import DTYPES
from onnx_importer._toolchains.iree import RawResult
from onnx_importer._validate.comparison import Difference
from onnx_importer._validate.original import Original
from onnx_importer._validate.runner import Runner

Judge = Callable[[str, RawResult, Array], Difference]  # given a value's name
_QUANTIZERS = ("Quantize", "QLinear", "QGemm", "QEmbed", "DynamicQuantize")
_FLIPPED_SHARE = 0.02
_RECURRENT_SHARE = 2 / 255  # of the largest value: one step of a state that has both signs


def has_quantizers(graph: GraphProto) -> bool:
    return any(node.op_type.startswith(_QUANTIZERS) for node in graph.node)


class Probes:
    def __init__(
        self, original: Original, imported: Imported, runner: Runner, judge: Judge
    ) -> None:
        self._original, self._runner, self._judge = original, runner, judge
        graph = original.proto.graph
        self._outputs = [value.name for value in graph.output]
        producers = {name: node for node in graph.node for name in node.output if name}
        # In the order of the import's nodes, which are sorted, as the file's need not be.
        self._inner = {
            value.name: (producers[value.name], types.innermost(value.type).dtype)
            for node in imported.model.graph.nodes
            for value in node.results
            if value.name in producers and value.tensor is None and _is_plain(value.type)
        }
        self._quantizers = [node for node in graph.node if node.op_type.startswith(_QUANTIZERS)]
        self._imports: dict[tuple[str, ...], Imported] = {}

    def first_divergence(self, feeds: dict[str, Array]) -> str:
        further = [name for name in self._inner if name not in self._outputs]
        actual = self._actual(further, feeds)
        probe = self._original.save("probe.onnx", self._original.proto, further)
        expected = dict(zip(actual, self._original.run(feeds, probe), strict=True))
        for name, (node, _) in self._inner.items():
            if not (difference := self._judge(name, actual[name], expected[name])).matches:
                return (
                    f"The first node that diverges is {describe_node(node)}, "
                    f"in its result {quote(name)}: {difference}."
                )
        return "No node diverges when all values are outputs, so IREE's fusions are at fault."

    def results_if_steps_match(self, feeds: dict[str, Array]) -> dict[str, RawResult] | None:
        """Return IREE's values, if the model matches from each place that rounds to the next.

        The reference goes on from IREE's values around each quantizer, and at each float16 value,
        which ONNX Runtime mostly keeps in float32. So no rounding spreads, and a fault still shows.
        """
        around = {name for node in self._quantizers for name in (*node.input[:1], *node.output)}
        cuts = [
            name
            for name, (_, dtype) in self._inner.items()
            if name in around or dtype == TensorProto.FLOAT16
        ]
        if not cuts:
            return None
        actual = self._actual([name for name in cuts if name not in self._outputs], feeds)
        forced, inputs = _with_cuts(self._original.proto, {n: self._inner[n][1] for n in cuts})
        given = {inputs[name]: actual[name].as_array(self._inner[name][1]) for name in cuts}
        further = [name for name in cuts if name not in self._outputs]
        variant = self._original.save("forced.onnx", forced, further)
        expected = dict(zip(actual, self._original.run(feeds | given, variant), strict=True))
        matches = all(
            self._judge(name, actual[name], expected[name]).matches
            or (name in cuts and self._has_flips(name, given[inputs[name]], expected[name]))
            for name in actual
        )
        return actual if matches else None

    def _has_flips(self, name: str, actual: Array, expected: Array) -> bool:
        node, dtype = self._inner[name]
        if node.op_type == "DynamicQuantizeLSTM" and actual.shape == expected.shape:
            # It rounds its state in every step, where no probe reaches.
            bound = _RECURRENT_SHARE * np.abs(expected).max(initial=0)
            return bool(np.abs(actual - expected).max(initial=0) <= bound)
        # A plain quantizer has had the very same numbers, so only a wrong rule can differ.
        may_differ = node in self._quantizers and node.op_type != "QuantizeLinear"
        if not may_differ or not DTYPES[dtype].is_integer or actual.shape != expected.shape:
            return False
        steps = np.abs(actual.astype(np.int64) - expected.astype(np.int64))
        return bool(steps.max() <= 1 and steps.sum() <= _FLIPPED_SHARE * steps.size)

    def _actual(self, further: list[str], feeds: dict[str, Array]) -> dict[str, RawResult]:
        if (key := tuple(further)) not in self._imports:
            probe = self._original.save("probe.onnx", self._original.proto, further)
            options = dataclasses.replace(self._original.options, data_dir=None)
            self._imports[key] = run_pipeline(probe, options, Report())
        results = self._runner.actual(self._imports[key], feeds)
        return dict(zip([*self._outputs, *further], results, strict=True))


def _with_cuts(proto: ModelProto, dtypes: dict[str, int]) -> tuple[ModelProto, dict[str, str]]:
    """Return a copy whose nodes read a new input in the place of each value, and their names."""
    copy = ModelProto()
    copy.CopyFrom(proto)
    names = UniqueNames(names_defined(copy.graph))
    inputs = {name: names.fresh(f"{name}_given") for name in dtypes}
    node: NodeProto
    for node in copy.graph.node:
        node.input[:] = [inputs.get(name, name) for name in node.input]
    copy.graph.input.extend(
        helper.make_tensor_value_info(inputs[name], dtype, None) for name, dtype in dtypes.items()
    )
    return copy, inputs


def _is_plain(known: types.ValueType) -> bool:
    if not isinstance(known, types.TensorType) or not types.is_ranked(known):
        return False
    return DTYPES[known.dtype].numpy is not None and 0 not in (known.shape or ())
