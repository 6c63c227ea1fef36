"""For adding operators of your own. docs/custom-operators.md shows how."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx

from onnx_importer._check.rule_check import rewritten_by
from onnx_importer._check.validate.comparison import compare
from onnx_importer._check.validate.reference import run_reference
from onnx_importer._ir.tensors.arrays import Array
from onnx_importer._rewrite import Builder, DeclinedError, Tensor
from onnx_importer._rewrite.forms import ANY, form
from onnx_importer._rewrite.rules import Rule, decomposition, type_rule
from onnx_importer._support.options import StrPath
from onnx_importer._support.packages import require_extra
from onnx_importer._support.worker import Worker

__all__ = [
    "ANY",
    "Builder",
    "DeclinedError",
    "Tensor",
    "check_rule",
    "decomposition",
    "form",
    "type_rule",
]


def check_rule(
    rule: Rule,
    model: onnx.ModelProto | StrPath,
    inputs: Mapping[str, Array],
    reference: Callable[..., Array | Sequence[Array]],
    type_rules: Sequence[Rule] = (),
) -> None:
    """Raise AssertionError unless a small model, rewritten by the rule, computes the reference.

    The reference gets the inputs in order. ONNX Runtime runs the rewritten model.
    """
    require_extra("check_rule")
    proto = model if isinstance(model, onnx.ModelProto) else onnx.load(model)
    if (rewritten := rewritten_by(rule, proto, type_rules)) is None:
        raise AssertionError(f"the rule {rule.id} takes no node of the model")
    with tempfile.TemporaryDirectory() as directory, Worker() as worker:
        onnx.save(rewritten, path := Path(directory, "rewritten.onnx"))
        results = worker.call(run_reference, path, dict(inputs))
    expected = reference(*inputs.values())
    wanted = expected if isinstance(expected, list | tuple) else [expected]
    for output, result, right in zip(proto.graph.output, results, wanted, strict=True):
        if not (difference := compare(result, np.asarray(right, result.dtype))).matches:
            raise AssertionError(f"the rule {rule.id} is wrong in {output.name!r}: {difference}")
