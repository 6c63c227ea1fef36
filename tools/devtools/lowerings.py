"""Finds which operators the installed back ends lower, and from which opset."""

from __future__ import annotations

import bisect
import os
import re
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from onnx import defs
from onnx.parser import parse_model

from devtools.isolation import Failure, run_isolated
from devtools.node_suite import load_cases
from onnx_importer import ImportOptions, OnnxImportError, import_model

_PASS = "builtin.module(func.func(convert-torch-onnx-to-torch))"
_BARE_OPERATOR = """
func.func @f(%x: !torch.int) -> !torch.int
    attributes {{torch.onnx_meta.opset_version = 1 : si64}} {{
  %0 = torch.operator "onnx.{name}"(%x) : (!torch.int) -> !torch.int
  return %0 : !torch.int
}}"""
_SAMPLES_PER_OPERATOR = 4
# None of the node suite's Loops lowers as it is.
_COUNTED_LOOP = """
<ir_version: 8, opset_import: ["": 17]>
loop (int64 n, bool go, float[2] x) => (float[2] y) {
  y = Loop(n, go, x) <body = step (int64 i, bool c, float[2] v) => (bool d, float[2] w) {
    d = Identity(c)
    w = Add(v, v)
  }>
}"""


def probe(backend: str) -> dict[str, int]:
    """Return the lowest opset of each operator that has a lowering."""
    from onnxruntime.capi._pybind_state import get_all_operator_schema

    first_opsets = {schema.name: 1 for schema in get_all_operator_schema()}
    standard = [schema for schema in defs.get_all_schemas_with_history() if not schema.domain]
    for schema in sorted(standard, key=lambda schema: -schema.since_version):
        first_opsets[schema.name] = schema.since_version
    first_opsets["RotaryEmbedding"] = 1  # the back ends mean ONNX Runtime's
    samples, jobs = _samples(), os.cpu_count() or 1
    converts = _Converter(backend)
    tasks: dict[str, Any] = {name: partial(converts.ignores, name) for name in first_opsets}
    lowered = [name for name, ignored in run_isolated(tasks, jobs, 60) if ignored is not True]
    opsets = {name: first_opsets[name] for name in lowered}
    for index in range(_SAMPLES_PER_OPERATOR):
        tasks = {
            name: partial(converts.lowest_opset, samples[name][index], first_opsets[name])
            for name in lowered
            if index < len(samples.get(name, ()))
        }
        for name, opset in run_isolated(tasks, jobs, 60):
            if not isinstance(opset, Failure) and opset is not None:
                opsets[name] = opset
                lowered.remove(name)
    return opsets


def _samples() -> dict[str, list[str]]:
    """Return valid modules that use just one operator each."""
    samples: dict[str, list[str]] = {}
    with tempfile.TemporaryDirectory() as directory:
        output = Path(directory, "sample.mlir")
        cases = sorted(load_cases().values(), key=lambda case: (len(case.name), case.name))
        for model in (parse_model(_COUNTED_LOOP), *(case.model for case in cases)):
            if len(model.graph.node) > 1:
                continue
            found = samples.setdefault(model.graph.node[0].op_type, [])
            if len(found) < _SAMPLES_PER_OPERATOR:
                try:
                    import_model(model, ImportOptions(legalize=False)).save(output)
                except OnnxImportError:
                    continue
                found.append(output.read_text())
    return samples


class _Converter:
    """Runs one back end's ONNX conversion."""

    def __init__(self, backend: str) -> None:
        if backend == "iree":
            from iree.compiler import ir, passmanager

            self._context = ir.Context()
        else:
            from torch_mlir import ir, passmanager
            from torch_mlir.dialects import torch

            self._context = ir.Context()
            torch.register_dialect(self._context)
        self._context.enable_multithreading(False)
        self._ir, self._passes = ir, passmanager

    def succeeds(self, text: str, opset: int) -> bool:
        text = re.sub(r"(onnx_meta\.opset_version = )\d+", rf"\g<1>{opset}", text)
        with self._context:
            module = self._ir.Module.parse(text)
            try:
                self._passes.PassManager.parse(_PASS).run(module.operation)
            except self._ir.MLIRError:
                return False
        return True

    def ignores(self, name: str) -> bool:
        """An unknown name passes through, while a known one with a senseless operand fails."""
        return self.succeeds(_BARE_OPERATOR.format(name=name), defs.onnx_opset_version())

    def lowest_opset(self, text: str, first: int) -> int | None:
        opsets = range(first, defs.onnx_opset_version() + 1)
        if not self.succeeds(text, opsets[-1]):
            return None
        return opsets[bisect.bisect_left(opsets, True, key=lambda v: self.succeeds(text, v))]
