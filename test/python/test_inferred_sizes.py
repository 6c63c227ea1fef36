"""Every static size that inference finds is the one that ONNX Runtime produces."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper

from numeric import onnxruntime_outputs
from onnx_importer import ImportOptions
from onnx_importer._infer import Inference
from onnx_importer._ir import types
from onnx_importer._read.load import load
from onnx_importer._read.prepare import prepare
from onnx_importer._support.diagnostics import Report

BOUNDS = st.integers(-7, 7) | st.sampled_from([2**31 - 1, 2**63 - 1, -(2**63)])
SCALES = st.sampled_from([0.3, 0.5, 0.6, 0.7, 0.9, 1.0, 1.1, 1.5, 2.0])
TENTHS = st.integers(-30, 30).map(lambda n: n / 10)


class Chain:
    """A model that grows by a matrix at a time. Each value is declared with an example's sizes."""

    def __init__(self, draw):
        self.draw, self.nodes, self.inputs, self.constants, self.feeds = draw, [], [], [], {}
        self.results = {}  # by name, from ONNX Runtime
        self.x, self.other = self.matrix(), self.matrix()

    def matrix(self):
        shape = self.draw(st.tuples(*[st.sampled_from([1, 2, 3, 4, 6, 10, 30])] * 2))
        dims = [self.draw(st.sampled_from([size, size, "N", "N", "M", None])) for size in shape]
        return self.input(np.float32(np.arange(np.prod(shape)).reshape(shape) % 3), dims)

    def input(self, array, dims):
        name, dtype = f"input{len(self.inputs)}", helper.np_dtype_to_tensor_dtype(array.dtype)
        self.inputs.append(helper.make_tensor_value_info(name, dtype, dims))
        self.feeds[name] = array
        return name

    def constant(self, data, dtype=np.int64):
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.array(data, dtype), name))
        return name

    def operand(self, data, dtype=np.int64):
        """Return a constant, or an input that holds the same."""
        array = np.array(data, dtype)
        return self.input(array, array.shape) if self.flip() else self.constant(data, dtype)

    def size(self, low=0):
        """Return a vector of one entry: an operand, or arithmetic on an input's size."""
        if self.flip():
            return self.operand([self.number(low, 4)])
        shape = self.op("Shape", self.draw(st.sampled_from([self.x, self.other])))
        size = self.op("Gather", shape, self.constant([self.number(0, 1)]))
        kind = self.draw(st.sampled_from(["Add", "Sub", "Div", "Mod", "Min", "Mul"]))
        return self.op(kind, size, self.constant([self.number(1, 3)])) if self.flip() else size

    def flip(self):
        return self.draw(st.booleans())

    def number(self, low, high):
        return self.draw(st.integers(low, high))

    def op(self, op_type, *operands, results=1, **attributes):
        names = [f"value{len(self.nodes)}_{index}" for index in range(results)]
        self.nodes.append(helper.make_node(op_type, operands, names, **attributes))
        return names[0]

    def model(self, outputs, declared=()):
        graph = helper.make_graph(self.nodes, "main", self.inputs, outputs, self.constants)
        graph.value_info.extend(declared)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=10)

    def grow(self, step):
        """Take the step, unless ONNX Runtime refuses it or its result is empty or large."""
        count = len(self.nodes)
        result = step(self)
        names = [name for node in self.nodes for name in node.output]
        model = self.model([helper.make_empty_tensor_value_info(name) for name in names])
        try:
            results = dict(zip(names, onnxruntime_outputs(model, self.feeds), strict=True))
        except Exception:
            del self.nodes[count:]
            return
        self.results = results
        if 0 < results[result].size < 2000 and results[result].ndim == 2:
            self.x = result

    def declared_model(self):
        def declare(name, array):
            dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
            return helper.make_tensor_value_info(name, dtype, [n + stale for n in array.shape])

        stale = self.number(0, 2)
        first = self.number(0, len(self.results) - 1)  # so that some claims stand alone
        claims = [declare(*item) for item in list(self.results.items())[first:]]
        return self.model(claims[-1:], claims[:-1])


def on_image(c, op_type, *operands, **attributes):
    image = c.op("Unsqueeze", c.x, c.constant([0, 1]))
    return c.op("Squeeze", c.op(op_type, image, *operands, **attributes), c.constant([0, 1]))


def sliced(c):
    start, end = (c.size() if c.flip() else c.operand([c.draw(BOUNDS)]) for _ in range(2))
    step = c.operand([c.draw(st.sampled_from([1, 1, 2, 3, -1, -2]))])
    return c.op("Slice", c.x, start, end, c.operand([c.number(0, 1)]), step)


def ranged(c):
    if c.flip():
        numbers = [c.op("Squeeze", c.size(-3), c.constant([0])) for _ in range(2)]
        steps = c.op("Range", *numbers, c.operand(c.draw(st.sampled_from([1, 2, -1]))))
    else:
        steps = c.op("Range", *(c.operand(c.draw(TENTHS), np.float32) for _ in range(3)))
    return c.op("Cast", c.op("Unsqueeze", steps, c.constant([0])), to=TensorProto.FLOAT)


def reshaped(c):
    entries = [c.size(), c.operand([-1])]
    return c.op("Reshape", c.x, c.op("Concat", *(entries if c.flip() else entries[::-1]), axis=0))


def resized(c):
    if c.flip():
        return on_image(
            c, "Resize", "", c.operand([1, 1, c.draw(SCALES), c.draw(SCALES)], np.float32)
        )
    policy = c.draw(st.sampled_from(["stretch", "not_larger", "not_smaller"]))
    sizes = c.op("Concat", c.size(1), c.size(1), axis=0)
    return on_image(c, "Resize", "", "", sizes, axes=[2, 3], keep_aspect_ratio_policy=policy)


def windowed(c):
    kernel, strides = ([c.number(1, 3), c.number(1, 3)] for _ in range(2))
    auto_pad = c.draw(st.sampled_from(["", "NOTSET", "VALID", "SAME_UPPER"]))
    pads = [c.number(0, size - 1) for size in kernel * 2] if auto_pad in ("", "NOTSET") else None
    common = {"auto_pad": auto_pad, "pads": pads, "strides": strides, "kernel_shape": kernel}
    op_type = c.draw(st.sampled_from(["AveragePool", "Conv", "ConvTranspose", "MaxPool"]))
    if "Conv" in op_type:
        return on_image(c, op_type, c.constant(np.ones([1, 1, *kernel]), np.float32), **common)
    return on_image(c, op_type, ceil_mode=c.number(0, 1), **common)


def looped(c):
    go, row = (
        helper.make_empty_tensor_value_info(f"{name}{len(c.nodes)}") for name in ("go", "row")
    )
    arguments = [
        helper.make_tensor_value_info(f"{name}{len(c.nodes)}", dtype, [])
        for name, dtype in (("index", TensorProto.INT64), ("running", TensorProto.BOOL))
    ]
    nodes = [
        helper.make_node("Identity", [arguments[1].name], [go.name]),
        helper.make_node("ReduceMax", [c.x, c.constant([0])], [row.name], keepdims=0),
    ]
    body = helper.make_graph(nodes, "body", arguments, [go, row])
    return c.op("Loop", c.operand(c.number(1, 4)), c.operand(True, bool), body=body)


STEPS = [
    *(sliced, sliced, ranged, reshaped, resized, windowed, looped),
    lambda c: c.op("Cast", c.op("NonZero", c.x), to=TensorProto.FLOAT),
    lambda c: c.op("TopK", c.x, c.size(1), axis=c.number(0, 1), results=2),
    lambda c: c.op("Tile", c.x, c.op("Concat", c.size(1), c.constant([1]), axis=0)),
    lambda c: c.op("Expand", c.x, c.op("Concat", c.size(1), c.size(1), axis=0)),
    lambda c: c.op("Pad", c.x, c.operand([c.number(-2, 2) for _ in range(4)])),
    lambda c: c.op("ReduceSum", c.x, c.operand([c.number(-2, 1)])),
    lambda c: c.op("Split", c.x, axis=c.number(0, 1), num_outputs=2, results=2),
    lambda c: c.op("Concat", c.x, c.other, axis=c.number(0, 1)),
    lambda c: c.op("Add", c.x, c.other),
    lambda c: c.op("Transpose", c.x),
]


def inferred_shapes(model, scratch):
    options, report = ImportOptions(check=False), Report()
    prepared = prepare(load(model, options, report), options, report)
    Inference(prepared, options, scratch, report).update()
    return {value.name: types.innermost(value.type).shape for value in prepared.graph.values()}


@settings(max_examples=4 * settings.default.max_examples)
@given(data=st.data())
def test_static_sizes_are_onnx_runtimes(data, tmp_path_factory):
    chain = Chain(data.draw)
    for step in data.draw(st.lists(st.sampled_from(STEPS), min_size=1, max_size=4)):
        chain.grow(step)
    if not chain.results:
        return
    shapes = inferred_shapes(chain.declared_model(), tmp_path_factory.getbasetemp())
    for name, array in chain.results.items():
        assert shapes[name] is not None, name
        pairs = zip(shapes[name], array.shape, strict=True)
        assert all(size == actual for size, actual in pairs if isinstance(size, int)), name
