"""Loads the part of a model that lies between --from and --to."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from onnx import GraphProto, ModelProto, TypeProto, ValueInfoProto, helper

from onnx_importer._backends.targets import find_target
from onnx_importer._infer import Inference
from onnx_importer._ir import types
from onnx_importer._ir.proto.graphs import (
    describe_node,
    names_defined,
    operands_of,
    replace_all,
    subgraphs,
    walk_graphs,
)
from onnx_importer._ir.proto.model_file import ModelFile
from onnx_importer._ir.sizes import Expression
from onnx_importer._ops import RULE_SET
from onnx_importer._read.load import load
from onnx_importer._read.prepare import prepare
from onnx_importer._rewrite.driver import type_rules
from onnx_importer._support.diagnostics import Report
from onnx_importer._support.errors import OnnxImportError, listing, quote
from onnx_importer._support.options import ImportOptions, Source
from onnx_importer._support.scratch import scratch_directory


def load_part(source: Source, options: ImportOptions, report: Report) -> ModelFile:
    file = load(source, options, report)
    if options.cuts:
        try:
            before = _input_names(file.graph)
            cut_graph(file.graph, new_inputs(file, options), options.to_values)
        except BaseException:
            file.weights.close()
            raise
        file.cut_off = before - _input_names(file.graph)
        file.drop_index()
    return file


def new_inputs(file: ModelFile, options: ImportOptions) -> dict[str, TypeProto]:
    """Check the names, and return the type of each value of --from."""
    graph = file.graph
    weights = {tensor.name: tensor for inner in walk_graphs(graph) for tensor in inner.initializer}
    _require_values("--from", options.from_values, graph, weights)
    _require_values("--to", options.to_values, graph, ())
    found = {value.name: value.type for value in graph.input}
    for name in weights.keys() & options.from_values:
        found[name] = helper.make_tensor_type_proto(weights[name].data_type, weights[name].dims)
    if inner := [name for name in options.from_values if name not in found]:
        found |= _inferred(file, inner, options)
    return {name: found[name] for name in options.from_values}


def cut_graph(graph: GraphProto, inputs: Mapping[str, TypeProto], outputs: Iterable[str]) -> None:
    declared = {value.name: value for value in (*graph.value_info, *graph.output)}
    wanted = list(dict.fromkeys(outputs)) or [value.name for value in graph.output]
    producers = {name: i for i, node in enumerate(graph.node) for name in node.output if name}
    needed, kept, pending = set[str](), set[int](), list(wanted)
    while pending:
        if (name := pending.pop()) not in needed:
            needed.add(name)
            if name in producers and name not in inputs and producers[name] not in kept:
                kept.add(producers[name])
                pending += operands_of(graph.node[producers[name]])
    if unused := [quote(name) for name in inputs if name not in needed]:
        raise _bad(f"--from: no output follows from {listing(unused)}\nLeave it out, or add --to.")

    taken = set(names_defined(graph))
    for node in (graph.node[index] for index in kept):
        for place, name in enumerate(node.output):
            while name in inputs and node.output[place] in taken:  # it stays for another result
                node.output[place] += "_unused"
    for index in sorted(set(range(len(graph.node))) - kept, reverse=True):
        del graph.node[index]
    for inner in walk_graphs(graph):
        for index in reversed(range(len(inner.initializer))):
            name = inner.initializer[index].name
            if name in inputs or (inner is graph and name not in needed):
                del inner.initializer[index]
    replace_all(graph.output, [declared.get(name) or ValueInfoProto(name=name) for name in wanted])
    replace_all(graph.value_info, [v for v in graph.value_info if v.name in needed - inputs.keys()])
    old = [value for value in graph.input if value.name in needed and value.name not in inputs]
    replace_all(graph.input, [*old, *(ValueInfoProto(name=n, type=t) for n, t in inputs.items())])


def _inferred(file: ModelFile, names: list[str], options: ImportOptions) -> dict[str, TypeProto]:
    """Type the part that is cut off. Sizes that are equal get one name."""
    proto = ModelProto()
    proto.CopyFrom(file.proto)
    cut_graph(proto.graph, {}, names)
    # The flags for shapes may also name what only the other part has.
    named = {*options.dims, *options.distinct_dims, *options.input_shapes, *options.frozen_inputs}
    above = replace(file, proto=proto, cut_off=named - _input_names(proto.graph))
    model, rules = prepare(above, options, Report()), RULE_SET.with_users(options.rules)
    with scratch_directory(replace(options, keep_temps=False), Report()) as scratch:
        Inference(
            model, options, scratch, Report(), type_rules(rules, find_target(options))
        ).update()
    labels: dict[Expression, str] = {}
    for value in model.graph.outputs:
        if not types.is_ranked(value.type):
            raise _bad(f"--from: the type of {quote(value.name)} is not known\nCut elsewhere.")
        for axis, size in enumerate(types.innermost(value.type).shape or ()):
            if isinstance(size, Expression):
                labels.setdefault(size, (size.origin and size.label) or f"{value.name}[{axis}]")
    typed = zip(names, model.graph.outputs, strict=True)
    return {name: types.to_proto(value.type, labels.__getitem__) for name, value in typed}


def _input_names(graph: GraphProto) -> set[str]:
    """Return those of the inputs, and of their sizes."""
    sizes = (dim.dim_param for value in graph.input for dim in value.type.tensor_type.shape.dim)
    return {*sizes, *(value.name for value in graph.input)}


def _require_values(
    flag: str, names: Iterable[str], graph: GraphProto, further: Collection[str]
) -> None:
    known = {*names_defined(graph), *further}
    for name in (name for name in names if name not in known):
        advice = ""
        for node in graph.node:
            if node.name == name:
                advice = f"That is a node, whose results are {listing([*map(quote, node.output)])}."
            elif any(name in names_defined(g) for sub in subgraphs(node) for g in walk_graphs(sub)):
                advice = f"It lies inside {describe_node(node)}, which can only be cut whole."
        near = difflib.get_close_matches(name, known) or sorted(x for x in known if name in x)
        advice = advice or (f"Did you mean {listing(list(map(quote, near)))}?" if near else "")
        raise _bad(f"{flag}: the main graph has no value {quote(name)}\n{advice}".rstrip())


def _bad(message: str) -> OnnxImportError:
    return OnnxImportError(message, code="bad-option")
