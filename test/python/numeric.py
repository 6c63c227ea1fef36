"""Runs models through the importer and IREE, and compares the numbers with a reference."""

import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from onnx import ModelProto
from onnx.reference import ReferenceEvaluator

from devtools import backends
from models import operators, parse
from onnx_importer import ImportOptions, import_model
from onnx_importer._graph.to_proto import model_to_proto
from onnx_importer._pipeline import run_pipeline
from onnx_importer._proto.graphs import walk_graphs
from onnx_importer._reporting.diagnostics import Report
from onnx_importer._tensors.arrays import from_array, numpy_dtype
from onnx_importer._toolchains import iree
from onnx_importer._validate.comparison import Tolerance, compare

onnxruntime.set_default_logger_severity(4)


def random_feeds(model, seed=0, **given):
    """Return seeded inputs, with 3 for each dynamic size. Keyword arguments override them."""
    rng, feeds = np.random.default_rng(seed), {}
    for value in model.graph.input:
        dtype = numpy_dtype(value.type.tensor_type.elem_type)
        shape = [
            d.dim_value if d.HasField("dim_value") else 3 for d in value.type.tensor_type.shape.dim
        ]
        if value.name in given:
            array = given[value.name]
        elif dtype == np.int8:  # without VNNI, ONNX Runtime saturates larger products with uint8
            array = rng.integers(-64, 64, shape)
        elif dtype.kind in "iub":
            array = rng.integers(*{"i": (-100, 100), "u": (0, 200), "b": (0, 2)}[dtype.kind], shape)
        else:
            array = rng.standard_normal(shape)
        feeds[value.name] = np.asarray(array).astype(dtype)
    return feeds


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
    proto = model_to_proto(run_pipeline(model, ImportOptions(**options), Report()).model)
    for graph in list(walk_graphs(proto.graph)):
        for node in [node for node in graph.node if not node.output]:
            graph.node.remove(node)  # an assertion, which is not ONNX
        for node in graph.node:
            node.ClearField("name")  # ONNX Runtime wants them unique
    return proto
