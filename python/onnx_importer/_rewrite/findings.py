"""What is still wrong with nodes after legalization, and the warnings and errors for it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from onnx_importer._backends.support import Outcome, find_lowering
from onnx_importer._backends.targets import Target
from onnx_importer._ir import types
from onnx_importer._ir.model import Model
from onnx_importer._ir.nodes import Node, Operator, describe_node, operator_name
from onnx_importer._ir.proto.schemas import MICROSOFT
from onnx_importer._ir.tensors.dtypes import dtype_name
from onnx_importer._rewrite.forms import PLAIN
from onnx_importer._rewrite.legality import Verdict
from onnx_importer._rewrite.refusals import NeedsOpsetError, UnknownError
from onnx_importer._rewrite.rules import Rule
from onnx_importer._support.diagnostics import Report
from onnx_importer._support.errors import OnnxImportError, counted, listing, quote
from onnx_importer._support.options import ImportOptions

_SEARCHES = ("BeamSearch", "GreedySearch", "Sampling", "WhisperBeamSearch")
_SIZES = {
    "static": "static sizes",
    "dynamic": "dynamic sizes",
    "run-time": "shapes, axes or bounds that come at run time",
    "empty": "a tensor without elements",
}


@dataclass
class Finding:
    node: Node
    cause: Rule | Verdict | None  # a rule that did not apply, or None for an invalid node
    doubt: UnknownError | None = None  # why it is not known whether the cause holds
    reason: Exception | None = None  # why the first rule declined
    is_kept: bool = False  # by a flag


class _Fault(NamedTuple):
    code: str
    outcome: str
    why: str
    spoils_result: bool


def report_findings(
    findings: Sequence[Finding],
    model: Model,
    target: Target,
    options: ImportOptions,
    report: Report,
) -> None:
    """Warn of each fault that is left. One that spoils the result is an error, unless asked for."""
    groups: dict[tuple[_Fault, bool, str, str], list[Finding]] = {}
    for finding in findings:
        node, doubt, cause = finding.node, finding.doubt, finding.reason or finding.doubt
        if finding.cause is None:
            message = f"{describe_node(node)} is invalid: {finding.reason}"
            report.warning(message, code="invalid-node", nodes=[node.name])
        elif doubt is None or doubt.what != "type":
            kind = cause.what if isinstance(cause, UnknownError) else str(cause)
            key = _fault(finding, target), finding.is_kept, kind, _other_file(node.operator)
            groups.setdefault(key, []).append(finding)
    refusals, refused = [], dict[str, None]()
    for (fault, is_kept, _, advice), group in groups.items():
        nodes = [finding.node for finding in group]
        joint = " " if fault.why.endswith((" for", " lower")) else ", in "
        parts = [f"{fault.outcome}: {fault.why}{joint}{describe_nodes(nodes)}"]
        parts += [advice] if advice else _causes_and_hints(group, model, options)
        message = f"{'; '.join(parts)} [{fault.code}]"
        if fault.spoils_result and not is_kept:
            refusals.append(message)
            refused |= dict.fromkeys(f"--keep-op {operator_name(node.operator)}" for node in nodes)
        else:
            report.warning(message, code=fault.code, nodes=(node.name for node in nodes))
    if refusals:
        remedy = f"To see the module all the same, pass {' '.join(refused)}."
        raise OnnxImportError("\n".join([*refusals, remedy]), code="wrong-result")


def _fault(finding: Finding, target: Target) -> _Fault:
    cause, is_sure = finding.cause, finding.doubt is None
    wrong = "the result would be wrong" if is_sure else "the result may be wrong"
    if isinstance(cause, Rule):
        if cause.fails:
            is_sure &= cause.id == "old-opset"
            return _Fault(
                cause.id, f"{'will' if is_sure else 'may'} not compile", cause.fails, False
            )
        outcome = wrong if cause.wrong else "the result may be wrong"
        return _Fault(cause.id, outcome, f"{cause.reason}{_in_releases(cause, target)}", True)
    assert cause is not None
    why = explain(cause, target)
    if cause.outcome is Outcome.UNVERIFIED:
        return _Fault("unverified", "may not compile, or be wrong", why, False)
    if cause.cell is None:
        return _Fault("no-lowering", "will not compile", "there is no lowering for", False)
    own = None if cause.cell.form == PLAIN else cause.cell.form
    code = own or target.code_for(cause.cell) or "unsupported-form"
    if cause.outcome is Outcome.WRONG:
        return _Fault(code, wrong, why, True)
    return _Fault(code, "may not compile", why, False)


def _in_releases(rule: Rule, target: Target) -> str:
    seen = (rule.seen_in or {}).items()
    return next((f" ({name} {version})" for name, version in seen if name in target.backends), "")


def explain(verdict: Verdict, target: Target) -> str:
    """Return why a node is not legal, as a clause."""
    if (cell := verdict.cell) is None:
        if verdict.outcome is Outcome.FAILS:
            return "there is no lowering"
        return f"no form{' with ' * bool(verdict.difference)}{verdict.difference} has been measured"
    table = target.worst(cell)[1]
    release = f"{table.backend} {table.version}"
    if fault := table.fault(cell):
        return f"{fault} ({release})"
    dtypes = " and ".join(map(dtype_name, cell.dtypes))
    what = f"{dtypes}{' with ' * bool(dtypes)}{_SIZES[cell.sizes]}"
    return {
        Outcome.INEXACT: f"{release} is off for the extreme values of {dtypes}",
        Outcome.UNVERIFIED: f"{release} has not been measured on {what}",
        Outcome.WRONG: f"{release} gives wrong numbers for {what}",
    }.get(verdict.outcome, f"{release} fails on {what}")


def _other_file(operator: Operator) -> str:
    """Return what to import instead, for the operators that nothing can lower."""
    if operator[0] == f"{MICROSOFT}.nchwc":
        return (
            "ONNX Runtime's optimizer wrote this file for one CPU: import the model that it was "
            "given, or save it again with ORT_ENABLE_EXTENDED"
        )
    if operator[0] == MICROSOFT and operator[1] in _SEARCHES:
        return (
            "import the decoder that this file was built from, and its encoder if it has one, "
            "and run the search outside the model"
        )
    return ""


def describe_nodes(nodes: Sequence[Node]) -> str:
    operators = listing(list(dict.fromkeys(operator_name(node.operator) for node in nodes)), 5)
    names = listing(list(dict.fromkeys(quote(node.name) for node in nodes)))
    return f"{operators} ({counted(len(nodes), 'node')}: {names})"


def _causes_and_hints(group: list[Finding], model: Model, options: ImportOptions) -> list[str]:
    first = group[0]
    if needed := _needed_opset(group, options):
        return [f"pass --opset-version {needed}"]
    cause = first.reason or first.doubt
    parts = [] if cause is None else [str(cause)]
    if not options.legalize:
        return [*parts, "try without --no-legalize"]
    if isinstance(cause, UnknownError):
        return [*parts, *input_hint(model, cause.what)]
    cell = first.cause.cell if isinstance(first.cause, Verdict) else None
    unknown = None if cell is None else {"dynamic": "size", "run-time": "value"}.get(cell.sizes)
    return [*parts, *input_hint(model, unknown)] if unknown and not first.is_kept else parts


def _needed_opset(group: list[Finding], options: ImportOptions) -> int:
    """Return the opset that would help, if the user's flags have kept it from being raised."""
    if options.legalize and options.opset_version is None:
        return 0
    wanted = [item.reason.opset for item in group if isinstance(item.reason, NeedsOpsetError)]
    if isinstance(group[0].cause, Rule) and group[0].cause.id == "old-opset":
        lowerings = (find_lowering(*item.node.operator) for item in group)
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
