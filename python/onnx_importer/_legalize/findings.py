"""The limits that nodes still meet after legalization, and the warnings for them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from onnx_importer._builder import NeedsOpsetError, UnknownError
from onnx_importer._graph import types
from onnx_importer._graph.model import Model
from onnx_importer._graph.nodes import Node, describe_node, operator_name
from onnx_importer._lowerings.table import find_lowering
from onnx_importer._reporting.diagnostics import Report
from onnx_importer._reporting.errors import OnnxImportError, counted, listing, quote
from onnx_importer._settings.options import ImportOptions
from onnx_importer._targets import Effect, Limit


@dataclass
class Finding:
    limit: Limit | None  # None: the node is invalid
    node: Node
    doubt: UnknownError | None = None  # why it is not known whether the limit applies
    reason: Exception | None = None  # why the first fix did not apply


def report_findings(
    findings: Sequence[Finding], model: Model, options: ImportOptions, report: Report
) -> None:
    """Warn of each limit that is left. One that spoils the result is an error, unless asked for."""
    refusals = []
    groups: dict[tuple[Limit, bool, str, str], list[Finding]] = {}
    for finding in findings:
        limit, node, doubt = finding.limit, finding.node, finding.doubt
        if limit is None:
            message = f"{describe_node(node)} is invalid: {finding.reason}"
            report.warning(message, code="invalid-node", nodes=[node.name])
        # An unknown type does not compile, and is warned of at the node where it arises.
        elif limit.effect is not Effect.NONE and (doubt is None or doubt.what != "type"):
            cause = finding.reason or doubt
            kind = cause.what if isinstance(cause, UnknownError) else str(cause)
            key = limit, doubt is None, kind, limit.advice(node.operator)
            groups.setdefault(key, []).append(finding)
    for (limit, is_sure, _, advice), group in groups.items():
        nodes = [finding.node for finding in group]
        outcome = limit.effect.warning if is_sure else limit.effect.doubtful_warning
        parts = [f"{outcome}: {limit.explain(describe_nodes(nodes))}"]
        parts += [advice] if advice else _causes_and_hints(group, model, options)
        message = f"{'; '.join(parts)} [{limit.id}]"
        if options.legalize and limit.effect in (Effect.WRONG_NUMBERS, Effect.UNCHECKED):
            refusals.append(message)
        else:
            report.warning(message, code=limit.id, nodes=(node.name for node in nodes))
    if refusals:
        remedy = "To see the module all the same, pass --no-legalize."
        raise OnnxImportError("\n".join([*refusals, remedy]), code="wrong-result")


def describe_nodes(nodes: Sequence[Node]) -> str:
    operators = listing(list(dict.fromkeys(operator_name(node.operator) for node in nodes)), 5)
    names = listing(list(dict.fromkeys(quote(node.name) for node in nodes)))
    return f"{operators} ({counted(len(nodes), 'node')}: {names})"


def _causes_and_hints(group: list[Finding], model: Model, options: ImportOptions) -> list[str]:
    first = group[0]
    assert first.limit is not None
    if needed := _needed_opset(group, model, options):
        return [f"pass --opset-version {needed}"]
    cause = first.reason or first.doubt
    parts = [] if cause is None else [str(cause)]
    if not options.legalize and first.limit.fixes_for(first.node.operator, model.opsets):
        return [*parts, "try without --no-legalize"]
    return [*parts, *input_hint(model, cause.what)] if isinstance(cause, UnknownError) else parts


def _needed_opset(group: list[Finding], model: Model, options: ImportOptions) -> int:
    """Return the opset that would help, if the user's flags have kept it from being raised."""
    if options.legalize and options.opset_version is None:
        return 0
    wanted = [item.reason.opset for item in group if isinstance(item.reason, NeedsOpsetError)]
    lowerings = (find_lowering(*item.node.operator) for item in group)
    if group[0].limit is not None and group[0].limit.id == "old-opset":
        wanted += [lowering.min_opset for lowering in lowerings if lowering is not None]
    return max(wanted, default=0)


def input_hint(model: Model, unknown: str) -> list[str]:
    """Name the flags that could make a size, a value or a type known, if the model has any."""
    inputs = model.graph.inputs
    if all(types.static_shape(value.type) is not None for value in inputs):
        return ["--freeze-input may help"] if inputs else []
    flags = (
        "--dim or --input-shape" if unknown == "size" else "--dim, --input-shape or --freeze-input"
    )
    names = dynamic_sizes(model)
    return [f"{flags} may help, with {listing(names, 6)}" if names else f"{flags} may help"]


def dynamic_sizes(model: Model) -> list[str]:
    """Return the names of the inputs' dynamic sizes, and the places of those that have none."""
    names = (
        quote(size.dim_param) if size.dim_param else f"axis {axis} of {quote(value.name)}"
        for value in model.file.graph.input
        for axis, size in enumerate(value.type.tensor_type.shape.dim)
        if not size.HasField("dim_value")
    )
    return list(dict.fromkeys(names))
