"""Warns of what is still known not to compile, or to compile to wrong numbers."""

from __future__ import annotations

from collections.abc import Iterable, Sequence, Set

from onnx import NodeProto, TensorProto

from onnx_importer._graph import types
from onnx_importer._legalize.driver import lowest_opset
from onnx_importer._legalize.matching import Obstacle
from onnx_importer._lowerings.table import find_lowering
from onnx_importer._proto.constants import literal_tensors
from onnx_importer._proto.graphs import node_name, operator_name
from onnx_importer._proto.model_file import Model
from onnx_importer._reporting.diagnostics import Report
from onnx_importer._reporting.errors import counted, listing, quote
from onnx_importer._settings.options import ImportOptions
from onnx_importer._tensors.dtypes import DTYPES

_UNSUPPORTED_DTYPES = (TensorProto.STRING, TensorProto.COMPLEX128)


def forecast(
    model: Model,
    obstacles: Sequence[Obstacle],
    options: ImportOptions,
    parameters: Set[str],
    report: Report,
) -> None:
    for message in (
        *_missing_lowerings(model, options),
        *_low_opset(model, options),
        *_obstacles(model, obstacles, options),
        *_unusable_types(model),
        *_containers_in_signature(model),
        *_inline_nibbles(model, parameters),
    ):
        report.warning(message, code="forecast")


def _nodes(nodes: Sequence[NodeProto]) -> str:
    operators = listing(list(dict.fromkeys(map(operator_name, nodes))), 5)
    names = listing(list(dict.fromkeys(quote(node_name(node)) for node in nodes)))
    return f"{operators} ({counted(len(nodes), 'node')}: {names})"


def _rewrite_hint(options: ImportOptions) -> str:
    if not options.legalize:
        return "; try without --no-legalize"
    return "; try without --opset-version" if options.opset_version is not None else ""


def _missing_lowerings(model: Model, options: ImportOptions) -> Iterable[str]:
    missing, iree_only = [], []
    for operator, nodes in model.census.nodes.items():
        lowering = find_lowering(*operator)
        if lowering is None:
            missing += nodes
        elif not lowering.in_torch_mlir:
            iree_only += nodes
    hint = _rewrite_hint(options)
    if missing:
        yield f"will not compile: there is no lowering for {_nodes(missing)}{hint}"
    if iree_only:
        yield f"will compile only in IREE: torch-mlir has no lowering for {_nodes(iree_only)}{hint}"


def _low_opset(model: Model, options: ImportOptions) -> Iterable[str]:
    needed = lowest_opset(model)
    if needed <= model.opset:
        return
    nodes = [
        node
        for operator, group in model.census.nodes.items()
        if (lowering := find_lowering(*operator)) and lowering.min_opset > model.opset
        for node in group
    ]
    hint = f"; pass --opset-version {needed}" if _rewrite_hint(options) else ""
    yield f"will not compile: opset {model.opset} is too old to lower {_nodes(nodes)}{hint}"


def _obstacles(
    model: Model, obstacles: Sequence[Obstacle], options: ImportOptions
) -> Iterable[str]:
    groups: dict[tuple[bool, str], list[NodeProto]] = {}
    for node, rule in obstacles:
        if find_lowering(node.domain, node.op_type) is not None or rule.is_silent:
            groups.setdefault((rule.is_silent, rule.problem), []).append(node)
    for (is_silent, problem), nodes in groups.items():
        outcome = "the result would be wrong" if is_silent else "may not compile"
        hint = _rewrite_hint(options) or _shape_hint(model)
        yield f"{outcome}: the back ends {problem}, in {_nodes(nodes)}{hint}"


def _shape_hint(model: Model) -> str:
    flags = "--dim, --input-shape or --freeze-input" if model.symbols else "--freeze-input"
    return f"; {flags} may help" if model.graph.input else ""


def _unusable_types(model: Model) -> Iterable[str]:
    """Name the nodes at which an unusable type first appears."""
    problems = {t: _problem(t) for t in {types.UNKNOWN, *model.types.values()}}
    if sum(map(bool, problems.values())) == 1 and types.UNKNOWN not in model.types.values():
        return
    groups: dict[str, list[NodeProto]] = {}
    inputs = {value.name for value in model.graph.input}
    for nodes in model.census.nodes.values():
        for node in nodes:
            inherited = {problems[model.type_of(n)] for n in node.input[:] if n and n not in inputs}
            names = [*node.output[:], *(name for name in node.input[:] if name in inputs)]
            for problem in {problems[model.type_of(name)] for name in names if name} - inherited:
                groups.setdefault(problem, []).append(node)
    for problem, nodes in sorted(groups.items()):
        if problem:
            hint = _shape_hint(model) if problem == "an unknown rank" else ""
            yield f"will not compile: there is {problem} at {_nodes(nodes)}{hint}"


def _problem(value_type: types.ValueType) -> str:
    tensor = types.innermost(value_type)
    if not tensor.dtype:
        return "an unknown type"
    if tensor.dtype in _UNSUPPORTED_DTYPES:
        return f"the unsupported dtype {DTYPES[tensor.dtype].name}"
    is_empty = isinstance(value_type, types.Wrapper) and value_type.empty
    return "an unknown rank" if tensor.shape is None and not is_empty else ""


def _containers_in_signature(model: Model) -> Iterable[str]:
    values = (*model.graph.input, *model.graph.output)
    names = [quote(v.name) for v in values if isinstance(model.type_of(v.name), types.Wrapper)]
    if names:
        yield f"IREE takes no sequence or optional as an input or output, such as {listing(names)}"


def _inline_nibbles(model: Model, parameters: Set[str]) -> Iterable[str]:
    names = [
        quote(name)
        for name, tensor in literal_tensors(model).items()
        if DTYPES[tensor.data_type].bits == 4 and name not in parameters
    ]
    if names:
        flag = "a lower --num-elements-threshold" if parameters else "--externalize-params"
        yield f"IREE may not compile 4-bit weights that are inline ({listing(names)}); pass {flag}"
