"""Small models for tests, and ways to look at what they import to."""

import re
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper, parser

from onnx_importer import ImportOptions, import_model
from onnx_importer.__main__ import main, parse_arguments


def parse(text, opset=17, functions="", **arrays):
    """Return the model of a graph in ONNX's text syntax. The arrays become initializers."""
    domains = dict.fromkeys(re.findall(r"= ([a-z][\w.]*)\.[A-Z]", text + functions))
    imports = "".join(f', "{domain}": 1' for domain in domains)
    header = f'<ir_version: 10, opset_import: ["": {opset}{imports}]>'
    model = parser.parse_model(f"{header} main {text} {functions}")
    for name, array in arrays.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    return model


def floats(*shape, seed=0):
    return np.asarray(np.random.default_rng(seed).standard_normal(shape), np.float32)


def external(name, dims, location, dtype=TensorProto.FLOAT, **keys):
    tensor = TensorProto(name=name, data_type=dtype, dims=dims, data_location=TensorProto.EXTERNAL)
    for key, value in {"location": location, **keys}.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def holding(*tensors, opset=25):
    """Return a model whose outputs are the tensors."""
    nodes = [helper.make_node("Identity", [t.name], [f"y{i}"]) for i, t in enumerate(tensors)]
    outputs = [
        helper.make_tensor_value_info(f"y{i}", t.data_type, None) for i, t in enumerate(tensors)
    ]
    graph = helper.make_graph(nodes, "main", [], outputs, tensors)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def write(model, path):
    """Save the model as it is. onnx.save would touch external data."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(model.SerializeToString())
    return path


def cli(*arguments):
    return main(parse_arguments([str(argument) for argument in arguments]))


def text_of(model, **options):
    return str(import_model(model, ImportOptions(**options)).module)


def operators(module):
    """Return the operators in a module, other than constants."""
    return [op for op in re.findall(r'operator "onnx\.([^"]+)"', str(module)) if op != "Constant"]


def resources(text):
    """Return the data of each resource in MLIR text, by key."""
    found = re.findall(r'^\s+(\S+): "0x[0-9A-F]{8}([0-9A-F]*)"', text, re.MULTILINE)
    return {key: bytes.fromhex(digits) for key, digits in found}


def messages(result, severity="warning"):
    return "\n".join(item.message for item in result.diagnostics if item.severity == severity)
