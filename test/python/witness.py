"""Runs the witness of a limit: a small model, in witnesses/ID.onnxtxt, that meets it.

Its inputs are seeded, with 3 for each dynamic size. An entry in `metadata_props` gives an input
as JSON instead. "reference": "onnx" is for a model that ONNX Runtime cannot run, and
"check": "no" for one that onnx's checker refuses. "constants" names the inputs that stand for
initializers too large to write out, and "cpu" one whose code has the fault.
"""

import atexit
import dataclasses
import functools
import json
import tempfile
from pathlib import Path

from onnx import numpy_helper, parser

from numeric import assert_outputs, evaluator_outputs, onnxruntime_outputs, random_feeds
from onnx_importer import ImportOptions, OnnxImportError
from onnx_importer._pipeline import run_pipeline
from onnx_importer._reporting.diagnostics import Report
from onnx_importer._system.worker import Worker
from onnx_importer._targets import TARGETS, Effect
from onnx_importer._toolchains import compile_module, iree
from onnx_importer._write import Request

DIRECTORY = Path(__file__).with_name("witnesses")
_TIMEOUT = 300
MATCHES, FAILS, WRONG_NUMBERS = "matches", "fails", "gives wrong numbers"


@functools.cache
def _worker():
    worker = Worker()
    atexit.register(worker.close)
    return worker


def _run(binary, inputs):
    """A wrong program may crash, so it runs in a worker, which is kept until one does."""
    try:
        with _worker().time_limit(_TIMEOUT):
            return _worker().call(iree.run_module, binary, inputs)
    except OnnxImportError:
        _worker().close()
        _worker.cache_clear()
        raise


class Witness:
    def __init__(self, limit):
        self.limit = limit
        self.model = parser.parse_model((DIRECTORY / f"{limit.id}.onnxtxt").read_text())
        notes = {entry.key: entry.value for entry in self.model.metadata_props}
        self.check = notes.pop("check", "yes") == "yes"
        is_onnx = notes.pop("reference", "") == "onnx"
        self.reference = evaluator_outputs if is_onnx else onnxruntime_outputs
        self.cpu = notes.pop("cpu", None)
        constants, graph = notes.pop("constants", "").split(), self.model.graph
        self.feeds = random_feeds(self.model, **{k: json.loads(v) for k, v in notes.items()})
        for value in (value for value in graph.input if not self.feeds[value.name].size):
            dims = value.type.tensor_type.shape.dim  # JSON has no shape for what is empty
            self.feeds[value.name] = self.feeds[value.name].reshape([d.dim_value for d in dims])
        for name in constants:
            graph.input.remove(next(value for value in graph.input if value.name == name))
            graph.initializer.append(numpy_helper.from_array(self.feeds.pop(name), name))

    def imported(self, target, *, with_limit=True, **options):
        limits = TARGETS[target].limits
        if not with_limit:  # nor those for speed, whose fixes may happen to avoid the fault
            limits = [x for x in limits if x is not self.limit and x.effect is not Effect.SLOW]
        chosen = dataclasses.replace(TARGETS[target], limits=limits)
        settings = ImportOptions(check=self.check, **options)
        return run_pipeline(self.model, settings, Report(), chosen)

    def outcome(self, target, *, with_limit):
        """Compile and run it, and return how that went, with the details."""
        expected = self.reference(self.model, self.feeds)
        imported = self.imported(target, with_limit=with_limit)
        with tempfile.TemporaryDirectory() as directory:
            module, binary = Path(directory, "module.mlir"), Path(directory, "module.vmfb")
            imported.write(Request(module))
            try:
                flags = [] if self.cpu is None else [f"--iree-llvmcpu-target-cpu={self.cpu}"]
                compile_module(target, module, binary, _TIMEOUT, flags)
                results = _run(binary, list(self.feeds.values()))
            except OnnxImportError as error:
                return FAILS, str(error)
        try:
            assert_outputs(results, expected)
        except AssertionError as error:
            return WRONG_NUMBERS, str(error)
        return MATCHES, ""
