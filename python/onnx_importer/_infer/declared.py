"""How far to believe the types that the file declares."""

from __future__ import annotations

from collections.abc import Iterable

from onnx_importer._graph import types
from onnx_importer._graph.types import ValueType
from onnx_importer._proto.model_file import Model
from onnx_importer._reporting.diagnostics import Report
from onnx_importer._reporting.errors import counted, quote


def is_complete(value_type: ValueType) -> bool:
    return types.is_ranked(value_type) and None not in (types.innermost(value_type).shape or ())


def without_sizes(value_type: ValueType) -> ValueType:
    shape = types.innermost(value_type).shape
    return types.with_shape(value_type, (None,) * len(shape)) if shape else value_type


def apply_hint(inferred: ValueType, hint: ValueType) -> ValueType:
    """Fill the gaps from a declared type. A size that depends on the inputs stays dynamic."""
    return inferred if is_stale(inferred, hint) else types.refine(inferred, hint)


def is_stale(inferred: ValueType, declared: ValueType) -> bool:
    pairs = zip(
        types.innermost(inferred).shape or (), types.innermost(declared).shape or (), strict=False
    )
    return types.contradicts(inferred, declared) or any(
        isinstance(actual, str) and isinstance(claimed, int) for actual, claimed in pairs
    )


def adds_to(model: Model, names: Iterable[str]) -> bool:
    """Tell whether the declared types would fill a gap in any of these values."""
    return any(
        apply_hint(model.type_of(name), model.declared[name]) != model.type_of(name)
        for name in names
        if name in model.declared
    )


def drop_if_stale(model: Model, report: Report) -> None:
    """Warn of declared types that inference contradicts, and then trust no declared size."""
    verdicts: dict[tuple[ValueType, ValueType], bool] = {}
    stale = []
    for name, claimed in model.declared.items():
        pair = (model.type_of(name), claimed)
        if pair not in verdicts:
            verdicts[pair] = is_stale(*pair)
        if verdicts[pair]:
            stale.append(name)
    if not stale:
        return
    name = stale[0]
    others = f", and likewise for {counted(len(stale) - 1, 'other value')}" if stale[1:] else ""
    report.warning(
        f"value {quote(name)} is declared as {types.describe(model.declared[name])}, "
        f"which contradicts inference; using {model.describe_type(name)}{others}",
        code="declared-type",
    )
    for name in stale:
        del model.declared[name]
    model.declared = {name: without_sizes(claimed) for name, claimed in model.declared.items()}
