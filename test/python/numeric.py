"""Runs models through the importer and IREE, and compares the numbers with a reference."""

import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from onnx import ModelProto
from onnx.reference import ReferenceEvaluator

from devtools import backends
from devtools.reproducers import random_feeds
from models import operators, parse
from onnx_importer import ImportOptions, import_model
from onnx_importer._backends.toolchains import iree
from onnx_importer._check.rule_check import runnable
from onnx_importer._check.validate.comparison import Tolerance, compare
from onnx_importer._ir.tensors.arrays import from_array
from onnx_importer._pipeline import run_pipeline
from onnx_importer._support.diagnostics import Report

onnxruntime.set_default_logger_severity(4)


def onnxruntime_outputs(model, feeds):
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, settings).run(None, feeds)


def evaluator_outputs(model, feeds):
    return ReferenceEvaluator(model).run(None, feeds)


def assert_outputs(results, expected, rtol=None, atol=None):
    assert len(results) == len(expected)
    for index, (result, wanted) in enumerate(zip(results, map(np.asarray, expected), strict=True)):
        difference = compare(result, wanted, Tolerance(rtol=rtol, atol=atol))
        code = from_array(wanted).data_type
        assert difference.matches, (
            f"output {index}: {difference}\n{result.as_array(code)}\n{wanted}"
        )


def iree_outputs(result, feeds):
    with tempfile.TemporaryDirectory() as directory:
        module, binary = Path(directory, "module.mlirbc"), Path(directory, "module.vmfb")
        result.save(module)
        iree.compile_module(module, binary)
        return iree.run_module(binary, list(feeds.values()))


def assert_matches(
    model, *feed_sets, reference=onnxruntime_outputs, rtol=None, atol=None, **options
):
    """Require an import without warnings that lowers in torch-mlir and matches in IREE."""
    result = import_model(model, ImportOptions(**options))
    assert [str(item) for item in result.diagnostics if item.severity == "warning"] == []
    with tempfile.TemporaryDirectory() as directory:
        module, binary = Path(directory, "module.mlirbc"), Path(directory, "module.vmfb")
        result.save(module)
        if not options.get("externalize_params"):
            backends.lower(module)
        iree.compile_module(module, binary)
        scopes = {"model": result.parameter_index()} if options.get("externalize_params") else {}
        for feeds in feed_sets or [random_feeds(model)]:
            actual = iree.run_module(binary, list(feeds.values()), scopes)
            assert_outputs(actual, reference(model, feeds), rtol, atol)
    return result


def form(label, text, *feeds, opset=17, gone="", constants=None, **settings):
    """Describe one test of a rewrite. Each of `feeds` overrides some of the random inputs."""
    return pytest.param((text, opset, constants or {}, feeds, gone.split(), settings), id=label)


def assert_form(case):
    """Require the right numbers, and that the operators that are to be `gone` are."""
    text, opset, constants, overrides, gone, settings = case
    model = parse(text, opset, **constants)
    feeds = [random_feeds(model, seed, **given) for seed, given in enumerate(overrides)]
    result = assert_matches(model, *feeds, **settings)
    assert not set(gone) & {name.rpartition(".")[2] for name in operators(result.module)}


def legalized(model, **options):
    """Return a small model as it is just before it becomes MLIR."""
    return runnable(run_pipeline(model, ImportOptions(**options), Report()).model)
