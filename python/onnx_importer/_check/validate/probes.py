"""Explains a mismatch, by running both sides again with inner values as outputs."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper

from onnx_importer._backends.targets import find_target
from onnx_importer._backends.toolchains.iree import RawResult
from onnx_importer._check.validate.bodies import BODY_OWNERS, Body
from onnx_importer._check.validate.comparison import compare
from onnx_importer._check.validate.original import Original
from onnx_importer._check.validate.roundings import Roundings, downstream, is_quantizer
from onnx_importer._check.validate.runner import Runner
from onnx_importer._ir import types
from onnx_importer._ir.proto.graphs import describe_node, names_defined, replace_all, subgraphs
from onnx_importer._ir.proto.names import UniqueNames
from onnx_importer._ir.tensors.arrays import Array
from onnx_importer._ir.tensors.dtypes import DTYPES
from onnx_importer._pipeline import Imported
from onnx_importer._support.checks import Checks
from onnx_importer._support.errors import OnnxImportError, quote

_FIRST = "The first node that diverges is"
_RECURRENT_SHARE = 2 / 255  # of the largest value: one step of a state that has both signs
_SHAKES = (1, -1, 3, -3)  # each may happen to flip nothing


class Steps(NamedTuple):
    """What came of comparing a model from each place that rounds to the next."""

    results: dict[str, RawResult]  # the probe's
    wrong: set[str]  # the values behind a step that differs
    hidden: set[str]  # those behind a subgraph that differs, in which no probe reaches a rounding


class Probes:
    def __init__(
        self, original: Original, imported: Imported, runner: Runner, checks: Checks
    ) -> None:
        self._original, self._imported, self._runner = original, imported, runner
        self._checks, self._roundings = checks, Roundings(imported.model, checks)
        self._sorted, graph = imported.model.file.graph, original.proto.graph
        self._outputs = [value.name for value in graph.output]
        producers = {name: node for node in graph.node for name in node.output if name}
        # In the order of the import's nodes, which are sorted, as the file's need not be.
        self._inner = {
            value.name: (producers[value.name], types.innermost(value.type).dtype)
            for node in imported.model.graph.nodes
            for value in node.results
            if value.name in producers and value.tensor is None and _is_plain(value.type)
        }
        self._halves = [name for name, (_, d) in self._inner.items() if d == TensorProto.FLOAT16]
        self._imports: dict[tuple[str, ...], Imported] = {}

    def first_divergence(self, feeds: dict[str, Array], depth: int = 0) -> str | None:
        # A fault in a value that cannot be returned shows in its users.
        least_bits = find_target(self._original.options).least_result_bits
        probed = {n: node for n, (node, d) in self._inner.items() if DTYPES[d].bits >= least_bits}
        further = [name for name in probed if name not in self._outputs]
        actual = self._actual(further, feeds)
        probe = self._original.save("probe.onnx", self._original.proto, further)
        expected = dict(zip(actual, self._original.run(feeds, probe), strict=True))
        for name, node in probed.items():
            difference = compare(actual[name], expected[name], self._roundings.tolerance(name))
            if difference.matches:
                continue
            found = f"{describe_node(node)}, in its result {quote(name)}: {difference}."
            if node.op_type in BODY_OWNERS:
                known = self._original.with_frozen(feeds) | expected
                return self._divergence_in(node, known, depth + 1) or f"{_FIRST} {found}"
            return f"{_FIRST} {found}"
        return None

    def _divergence_in(self, node: NodeProto, known: dict[str, Array], depth: int) -> str | None:
        """Run a body as a model of its own, each time from the reference's values."""
        with suppress(OnnxImportError):  # then the node itself is all that can be named
            body = Body(self._original.proto, node, known, self._imported.model.graph)
            part, imported = self._original.of_part(body.model, f"body{depth}.onnx")
            probes = Probes(part, imported, self._runner, self._checks)
            for place, feeds in body.runs(part.run):
                if (found := probes.first_divergence(feeds, depth)) is not None:
                    return f"{found}\nThat is in {place} of {describe_node(node)}."
        return None

    def steps(self, feeds: dict[str, Array]) -> Steps:
        """The reference goes on from IREE's values around each quantizer, and at each float16
        value, which it mostly keeps in float32. So no rounding spreads, and a fault still shows.
        """
        quantizers = filter(is_quantizer, self._original.proto.graph.node)
        rounded = {name for node in quantizers for name in (*node.input[:1], *node.output)}
        rounded.update(self._halves)
        cuts = {name: dtype for name, (_, dtype) in self._inner.items() if name in rounded}
        further = [name for name in cuts if name not in self._outputs]
        actual = self._actual(further, feeds)
        forced, inputs = _with_cuts(self._original.proto, cuts)
        given = {inputs[name]: actual[name].as_array(dtype) for name, dtype in cuts.items()}
        variant = self._original.save("forced.onnx", forced, further)
        expected = dict(zip(actual, self._original.run(feeds | given, variant), strict=True))
        failed = {n for n in actual if not self._step_matches(n, actual[n], expected[n])}
        hidden = {n for n in failed if n in self._inner and subgraphs(self._inner[n][0])}
        return Steps(
            actual, downstream(self._sorted, failed - hidden), downstream(self._sorted, hidden)
        )

    def with_every_rounding(self, feeds: dict[str, Array]) -> dict[str, Array]:
        """Return the reference's outputs when it has to store each float16 value as such."""
        variant = self._original.save("rounded.onnx", _stored(self._original.proto, self._halves))
        return dict(zip(self._outputs, self._original.run(feeds, variant), strict=True))

    def with_shaken_quantizers(self, feeds: dict[str, Array]) -> Iterator[dict[str, Array]]:
        """Yield the reference's outputs when each quantizer's operand is a few roundings off."""
        floats = {name for name, (_, dtype) in self._inner.items() if dtype == TensorProto.FLOAT}
        for roundings in _SHAKES:
            shaken = _shaken(self._original.proto, floats, 1 + roundings * 2.0**-23)
            variant = self._original.save("shaken.onnx", shaken)
            yield dict(zip(self._outputs, self._original.run(feeds, variant), strict=True))

    def _step_matches(self, name: str, actual: RawResult, expected: Array) -> bool:
        node = self._inner[name][0] if name in self._inner else NodeProto()
        tolerance = self._roundings.tolerance(name)
        if node.op_type == "DynamicQuantizeLSTM":
            # It rounds its state in every step, where no probe reaches.
            bound = _RECURRENT_SHARE * float(np.abs(expected).max(initial=0))
            tolerance = tolerance._replace(rtol=0, atol=bound)
        # A plain quantizer has had the very same numbers, so only a wrong rule can differ.
        may_flip = is_quantizer(node) and node.op_type != "QuantizeLinear"
        return compare(actual, expected, tolerance._replace(may_flip=may_flip)).matches

    def _actual(self, further: list[str], feeds: dict[str, Array]) -> dict[str, RawResult]:
        if (key := tuple(further)) not in self._imports:
            probe = self._original.save("probe.onnx", self._original.proto, further)
            self._imports[key] = self._original.import_variant(probe)
        results = self._runner.actual(self._imports[key], feeds, name="probe")
        return dict(zip([*self._outputs, *further], results, strict=True))


def _copy(proto: ModelProto) -> tuple[ModelProto, UniqueNames]:
    copy = ModelProto()
    copy.CopyFrom(proto)
    return copy, UniqueNames(names_defined(copy.graph))


def _with_cuts(proto: ModelProto, dtypes: dict[str, int]) -> tuple[ModelProto, dict[str, str]]:
    """Return a copy whose nodes read a new input in the place of each value, and their names."""
    copy, names = _copy(proto)
    inputs = {name: names.fresh(f"{name}_given") for name in dtypes}
    for node in copy.graph.node:
        node.input[:] = [inputs.get(name, name) for name in node.input]
    copy.graph.input.extend(
        helper.make_tensor_value_info(inputs[name], dtype, None) for name, dtype in dtypes.items()
    )
    return copy, inputs


def _stored(proto: ModelProto, values: list[str]) -> ModelProto:
    """Pass each value through two Identity nodes. ONNX Runtime would run a lone one in float32."""
    (copy, names), wanted = _copy(proto), set(values)
    nodes: list[NodeProto] = []
    for node in copy.graph.node:
        nodes.append(node)
        for place, name in enumerate(node.output):
            if name in wanted:
                node.output[place], kept = names.fresh(f"{name}_raw"), names.fresh(f"{name}_kept")
                nodes.append(helper.make_node("Identity", [node.output[place]], [kept]))
                nodes.append(helper.make_node("Identity", [kept], [name]))
    replace_all(copy.graph.node, nodes)
    return copy


def _shaken(proto: ModelProto, values: set[str], factor: float) -> ModelProto:
    """Multiply those of the values that a quantizer takes."""
    copy, names = _copy(proto)
    tensor = helper.make_tensor("", TensorProto.FLOAT, [], [factor])
    nodes = [helper.make_node("Constant", [], [scale := names.fresh("shake")], value=tensor)]
    for node in copy.graph.node:
        if is_quantizer(node) and (name := node.input[0]) in values:
            node.input[0] = names.fresh(f"{name}_shaken")
            nodes.append(helper.make_node("Mul", [name, scale], node.input[:1]))
        nodes.append(node)
    replace_all(copy.graph.node, nodes)
    return copy


def _is_plain(known: types.ValueType) -> bool:
    if not isinstance(known, types.TensorType) or not types.is_ranked(known):
        return False
    return DTYPES[known.dtype].numpy is not None and 0 not in (known.shape or ())
