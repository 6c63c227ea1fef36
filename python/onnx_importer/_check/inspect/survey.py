"""Gathers the facts. They are the JSON document that docs/cli.md describes."""

from __future__ import annotations

import os
from collections import Counter
from dataclasses import replace
from typing import Any, NamedTuple

from onnx import ModelProto, TensorProto, ValueInfoProto

from onnx_importer._backends.support import Cell, Outcome, find_lowering
from onnx_importer._backends.targets import Target, find_target
from onnx_importer._cut import cut_graph, new_inputs
from onnx_importer._ir import types
from onnx_importer._ir.nodes import Operator
from onnx_importer._ir.proto.graphs import walk_nodes
from onnx_importer._ir.sizes import symbol
from onnx_importer._ir.tensors.dtypes import dtype_name
from onnx_importer._ir.tensors.weights import byte_count
from onnx_importer._ops import RULE_SET
from onnx_importer._read.load import external, load
from onnx_importer._read.load.catalog import catalog_tensors
from onnx_importer._read.load.data_files import MISSING, DataFiles
from onnx_importer._read.load.reader import read_model
from onnx_importer._read.load.tensor_data import check_header
from onnx_importer._rewrite.rules import Kind
from onnx_importer._support.diagnostics import Report
from onnx_importer._support.errors import OnnxImportError
from onnx_importer._support.options import ImportOptions, Source

_FORMAT_VERSION = 1
_LARGEST_SHOWN = 10


class Survey(NamedTuple):
    facts: dict[str, Any]
    problems: list[str]  # what would stop an import


def survey_model(path: Source, options: ImportOptions) -> Survey:
    raw = read_model(path, options, Report())
    proto, files = raw.proto, DataFiles(raw.path, options)
    if options.cuts:
        whole = load(path, replace(options, elide_weights=True), Report())
        with whole.weights:
            cut_graph(proto.graph, new_inputs(whole, options), options.to_values)
    tensors, references, problems = [], [], []
    for item in catalog_tensors(proto).dense:
        try:
            check_header(item)
            is_external = item.tensor.data_location == TensorProto.EXTERNAL
            reference = external.parse_reference(item) if is_external else None
        except OnnxImportError as error:
            problems.append(str(error))
            continue
        references += [reference] if reference is not None and reference.size else []
        tensors.append(_tensor(item.name, item.tensor, reference))
    uses = external.group_by_file(references, files)
    try:
        external.require_usable(uses, files, raw.label)
        if options.verify_checksums:
            external.verify_checksums(uses)
    except OnnxImportError as error:
        problems.insert(0, str(error))

    opsets = {_domain(entry.domain): entry.version for entry in proto.opset_import}
    initialized = {tensor.name for tensor in proto.graph.initializer}
    facts = {
        "format_version": _FORMAT_VERSION,
        "model": os.fspath(path) if isinstance(path, str | os.PathLike) else None,
        "model_bytes": raw.size,
        "ir_version": proto.ir_version,
        "producer": f"{proto.producer_name} {proto.producer_version}".strip(),
        "opsets": {domain or "ai.onnx": version for domain, version in opsets.items()},
        "inputs": [_value(v) for v in proto.graph.input if v.name not in initialized],
        "outputs": [_value(value) for value in proto.graph.output],
        "operators": _operators(proto, opsets, find_target(options)),
        "tensor_count": len(tensors),
        "internal_bytes": sum(t["bytes"] for t in tensors if t["location"] is None),
        "external_bytes": sum(t["bytes"] for t in tensors if t["location"] is not None),
        "data_dir": str(files.directory),
        "data_files": [_data_file(use) for use in uses],
        "largest_tensors": sorted(tensors, key=lambda t: -t["bytes"])[:_LARGEST_SHOWN],
        "problems": problems,
    }
    raw.weights.close()
    return Survey(facts, problems)


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _value(value: ValueInfoProto) -> dict[str, Any]:
    known = types.from_proto(value.type, symbol)
    dtype, shape = types.innermost(known)
    return {
        "name": value.name,
        "type": types.describe(known),
        "dtype": dtype_name(dtype) if dtype else None,
        "shape": shape and tuple(map(types.label_of, shape)),
    }


def _tensor(name: str, tensor: TensorProto, reference: external.Reference | None) -> dict[str, Any]:
    return {
        "name": name,
        "dtype": dtype_name(tensor.data_type),
        "shape": tensor.dims[:],
        "bytes": byte_count(tensor) or sum(map(len, tensor.string_data)),
        "location": None if reference is None else reference.location,
    }


def _data_file(use: external.FileUse) -> dict[str, Any]:
    file, problem = use.lookup.file, use.problem()
    if problem is None:
        status = "ok"
    elif problem[0] == MISSING:
        status = "missing"
    else:
        status = "short" if problem[0].startswith(external.TOO_SHORT) else "unusable"
    return {
        "location": use.location,
        "status": status,
        "bytes": None if file is None else file.size,
        "needed_bytes": use.needed_size,
        "tensors": [{"name": r.name, "offset": r.offset, "bytes": r.size} for r in use.references],
    }


def _operators(proto: ModelProto, opsets: dict[str, int], target: Target) -> list[dict[str, Any]]:
    functions = {(_domain(function.domain), function.name) for function in proto.functions}
    bodies = (proto.graph.node, *(function.node for function in proto.functions))
    counts = Counter((_domain(n.domain), n.op_type) for body in bodies for n in walk_nodes(body))
    rows = []
    for (domain, name), count in sorted(counts.items(), key=lambda item: (-item[1], item[0])):
        # ONNX Runtime has a few operators of its own in the default domain.
        lowering = find_lowering(domain, name) or find_lowering(domain or "com.microsoft", name)
        if (domain, name) in functions:
            status = "inlined"
        elif _is_always_rewritten(target, (domain, name), {"": 1, domain: 1} | opsets):
            status = "rewritten"
        elif lowering is None:
            status = "no lowering"
        elif not lowering.in_torch_mlir:
            status = "lowers in IREE only"
        else:
            status = (
                "lowers" if lowering.min_opset <= opsets.get("", 0) else "lowers in newer opset"
            )
        rows.append({"domain": domain or "ai.onnx", "name": name, "count": count, "status": status})
    return rows


def _is_always_rewritten(target: Target, operator: Operator, opsets: dict[str, int]) -> bool:
    """Tell whether another operator takes this one's place, whatever its form."""
    cells = (
        Cell(operator, x.name, (), "static") for x in RULE_SET.forms if operator in x.operators
    )
    if any(target.worst(cell)[0] <= Outcome.UNVERIFIED for cell in cells):
        return False
    rules = (rule for rule in RULE_SET.rules if rule.kind is Kind.DECOMPOSITION)
    return any((r.operators or r.only_if) and r.covers(operator, opsets) for r in rules)
