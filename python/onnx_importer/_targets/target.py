"""The back ends, each with its limits in order of precedence."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from onnx import defs

from onnx_importer._graph.nodes import Operator, operator_name
from onnx_importer._lowerings.table import find_lowering
from onnx_importer._reporting.errors import OnnxImportError, internal_error, quote
from onnx_importer._settings.options import TARGET_NAMES, ImportOptions
from onnx_importer._targets import dialects, iree, shared, torch_mlir
from onnx_importer._targets.limit import Limit, always


@dataclass(frozen=True)
class Target:
    name: str | None
    limits: Sequence[Limit]

    def __post_init__(self) -> None:
        for limit_id, count in Counter(limit.id for limit in self.limits).items():
            if count > 1:
                raise internal_error(f"there are {count} limits with the id {limit_id}")
        for limit in self.limits:
            for operator in () if callable(limit.on) else limit.on:
                if find_lowering(*operator) is None and not defs.has(operator[1], operator[0]):
                    name = operator_name(operator)
                    raise internal_error(f"{limit.id} names the unknown operator {name}")

    @property
    def can_assert(self) -> bool:
        return self.name not in ("tosa", "stablehlo")

    @property
    def includes_iree(self) -> bool:
        return self.name in (None, "iree")


# By default a module is to suit both IREE and torch-mlir's own conversion.
TARGETS: dict[str | None, Target] = {
    None: Target(None, (*shared.LIMITS, *iree.LIMITS, *torch_mlir.LIMITS)),
    "iree": Target("iree", (*shared.LIMITS, *iree.LIMITS)),
    "linalg": Target("linalg", (*shared.LIMITS, *torch_mlir.LIMITS)),
    "tosa": Target("tosa", dialects.TOSA),
    "stablehlo": Target("stablehlo", dialects.STABLEHLO),
}
ALL_LIMITS = tuple(dict.fromkeys(limit for target in TARGETS.values() for limit in target.limits))


def find_target(options: ImportOptions) -> Target:
    if options.target not in TARGETS:
        raise OnnxImportError(
            f"there is no target {quote(str(options.target))}\n"
            f"Choose one of {', '.join(TARGET_NAMES)}.",
            code="bad-option",
        )
    target = TARGETS[options.target]
    if options.externalize_params and not target.includes_iree:
        raise OnnxImportError(
            f"--externalize-params makes IREE's parameters, which --target {target.name} lacks\n"
            "Leave one of the two out.",
            code="bad-option",
        )
    return target


def is_always_rewritten(target: Target, operator: Operator, opsets: Mapping[str, int]) -> bool:
    """Tell whether another operator takes this one's place, whatever its form."""
    return any(
        limit.when is always
        and limit.id != shared.lowerings.OLD_OPSET.id
        and limit.covers(operator, opsets)
        and limit.fixes_for(operator, opsets)
        for limit in target.limits
    )
