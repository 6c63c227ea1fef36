"""The wire walker against protobuf, and the importer against damaged files."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto
from onnx import SparseTensorProto as Sparse

from models import floats, parse
from onnx_importer import OnnxImportError, import_model
from onnx_importer._read.load.wire import Walker, WireError, delimited_header
from onnx_importer._support.errors import InternalError

NAMES = st.text(max_size=4)
TENSORS = st.builds(
    TensorProto,
    name=NAMES,
    dims=st.lists(st.integers(-1, 2**40), max_size=2),
    raw_data=st.none() | st.binary(max_size=200),
    float_data=st.lists(st.floats(width=32, allow_nan=False), max_size=20),
    int64_data=st.lists(st.integers(-(2**63), 2**63 - 1), max_size=20),
    string_data=st.lists(st.binary(max_size=20), max_size=2),
)
SPARSE = st.builds(Sparse, values=TENSORS, indices=TENSORS)


def few(items):
    return st.lists(items, max_size=2)


def nodes(graphs):
    attributes = st.one_of(
        st.builds(AttributeProto, t=TENSORS, f=st.just(0.5)),
        st.builds(AttributeProto, tensors=few(TENSORS), sparse_tensor=SPARSE),
        st.builds(AttributeProto, g=graphs, graphs=few(graphs)),
    )
    return few(st.builds(NodeProto, name=NAMES, attribute=few(attributes)))


GRAPHS = st.recursive(
    st.builds(GraphProto, initializer=few(TENSORS), sparse_initializer=few(SPARSE)),
    lambda graphs: st.builds(GraphProto, node=nodes(graphs), initializer=few(TENSORS)),
    max_leaves=4,
)
MODELS = st.builds(
    ModelProto, graph=GRAPHS, functions=few(st.builds(FunctionProto, node=nodes(GRAPHS)))
)


def walk(data, threshold):
    walker = Walker(lambda offset, size: data[offset : offset + size], threshold)
    return walker, walker.strip_model(len(data))


def restore(message, walker, data):
    """Put each cut back, and require that no data was left in place at threshold 0."""
    if isinstance(message, TensorProto):
        cuts = walker.cuts_of(message)
        if cuts:
            del message.external_data[-1]
        for field, offset, size in cuts:
            number = TensorProto.DESCRIPTOR.fields_by_name[field].number
            message.MergeFromString(delimited_header(number, size) + data[offset : offset + size])
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for inner in value if field.is_repeated else [value]:
                restore(inner, walker, data)


@given(MODELS, st.sampled_from([0, 30, 150]))
def test_walker_agrees_with_protobuf(model, threshold):
    data = model.SerializeToString()
    walker, stripped = walk(data, threshold)
    parsed = ModelProto.FromString(stripped)
    if threshold == 0:
        assert not any(tensor.raw_data or tensor.float_data for tensor in parsed.graph.initializer)
    restore(parsed, walker, data)
    assert parsed == model


@given(st.binary(max_size=300))
def test_walker_ends_on_any_bytes(data):
    try:
        _, stripped = walk(data, 0)
    except WireError:
        return
    assert len(stripped) <= 30 * len(data)


def valid_model():
    model = parse(
        """(float[N, 40] x, bool c) => (float[] y, float[] z) {
            h = MatMul(x, w)
            r = Reshape(h, shape)
            g = local.Gate(r)
            y = If(c) <then_branch = a () => (float[] t) { t = Softmax<axis = 1>(g) },
                       else_branch = b () => (float[] e) { e = Pad<mode = "edge">(g, pads) }>
            z = Loop(two, c) <body = l (int64 i, bool k) => (bool m, float[] s) {
                m = Identity(k)
                s = ReduceMean<axes = [0]>(h)
            }>
        }""",
        opset=12,
        functions='<domain: "local", opset_import: ["": 12]> Gate (a) => (b) { b = Relu(a) }',
        shape=np.int64([-1, 5, 6]),
        pads=np.zeros(6, np.int64),
        two=2,
        w=floats(40, 30),
    )
    return model.SerializeToString()


VALID = valid_model()
WEIGHTS_AT = VALID.index(floats(40, 30).tobytes())
STRUCTURE = st.sampled_from([*range(WEIGHTS_AT), *range(WEIGHTS_AT + 4800, len(VALID))])


@given(st.lists(st.tuples(STRUCTURE, st.integers(0, 255)), max_size=3), st.none() | STRUCTURE)
def test_damaged_file_imports_or_is_refused(tmp_path_factory, changes, end):
    data = bytearray(VALID)
    for position, byte in changes:
        data[position] = byte
    path = tmp_path_factory.getbasetemp() / "damaged.onnx"
    path.write_bytes(data[:end])
    try:
        assert import_model(path).module.operation.verify()
    except InternalError:
        raise
    except OnnxImportError as error:
        message = str(error)
        assert changes or end is not None, message
        assert len(message.splitlines()) <= 12
