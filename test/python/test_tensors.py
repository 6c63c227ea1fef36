"""Every dtype, from every encoding, into every output form."""

import math

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper
from torch_mlir import ir
from torch_mlir.dialects import torch

from models import external, holding, parse, resources, text_of, write
from numeric import assert_matches
from onnx_importer import OnnxImportError, import_model
from onnx_importer._ir.tensors.arrays import numpy_dtype
from onnx_importer._ir.tensors.dtypes import DTYPES

NUMERIC = [code for code, dtype in DTYPES.items() if dtype.mlir and code != TensorProto.STRING]
ENCODINGS = ["raw", "typed", "external", "sparse"]


def random_array(code, shape, seed=0):
    """Return any bit patterns of the type, one element to a byte if it is narrower."""
    dtype = numpy_dtype(code)
    limit = 2 if code == TensorProto.BOOL else min(1 << DTYPES[code].bits, 256)
    size = math.prod(shape) * dtype.itemsize
    return np.random.default_rng(seed).integers(0, limit, size, np.uint8).view(dtype).reshape(shape)


def encode(array, encoding, directory):
    """Return a model whose output is the array."""
    tensor = numpy_helper.from_array(array, "w")
    dtype = DTYPES[tensor.data_type]
    if encoding == "external":
        (directory / "w.bin").write_bytes(b"odd" + tensor.raw_data + b"tail")
        tensor = external("w", array.shape, "w.bin", dtype.code, offset=3)
    elif encoding == "typed":
        data = tensor.raw_data
        tensor.ClearField("raw_data")
        if dtype.field in ("float_data", "double_data"):  # as bytes, to keep every NaN
            number = TensorProto.DESCRIPTOR.fields_by_name[dtype.field].number
            carrier = TensorProto(raw_data=data).SerializeToString()
            tensor.MergeFromString(bytes([number << 3 | 2]) + carrier[1:])
        else:
            kind = "i" if dtype.name.startswith("int") and dtype.bits >= 8 else "u"
            entries = np.frombuffer(data, f"<{kind}{max(dtype.bits // 8, 1)}")
            getattr(tensor, dtype.field).extend(entries.tolist())
    model = holding(tensor)
    if encoding == "sparse":
        order = np.random.default_rng(0).permutation(array.size)
        values = numpy_helper.from_array(array.reshape(-1)[order], "w")
        del model.graph.initializer[:]
        model.graph.sparse_initializer.append(
            helper.make_sparse_tensor(values, numpy_helper.from_array(order), array.shape)
        )
    return write(model, directory / "model.onnx")


def bytes_in_every_form(model, directory):
    result = import_model(model)
    result.save(directory / "out.mlir")
    result.save(directory / "out.mlirbc")
    texts = [(directory / "out.mlir").read_text(), str(result.module)]
    for name in ("out.mlir", "out.mlirbc"):
        with ir.Context(load_on_create_dialects=["func"]) as context:
            torch.register_dialect(context)
            texts.append(str(ir.Module.parse((directory / name).read_bytes())))
    return [resources(text).get("w", b"") for text in texts]


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("code", NUMERIC, ids=lambda code: DTYPES[code].name)
def test_bytes_of_small_and_large_tensors(code, encoding, tmp_path):
    for count in (5, 9001):
        array = random_array(code, (count,))
        model = encode(array, encoding, tmp_path)
        assert bytes_in_every_form(model, tmp_path) == [array.tobytes()] * 4


@given(
    st.sampled_from(NUMERIC),
    st.sampled_from(ENCODINGS),
    st.lists(st.sampled_from([0, 1, 2, 3, 17, 64]), max_size=3),
    st.integers(0, 99),
)
def test_bytes_round_trip(tmp_path_factory, code, encoding, shape, seed):
    directory, array = tmp_path_factory.mktemp("case"), random_array(code, shape, seed)
    model = encode(array, encoding, directory)
    assert bytes_in_every_form(model, directory) == [array.tobytes()] * 4


@pytest.mark.parametrize(
    ("code", "encoding"), [(TensorProto.INT4, "raw"), (TensorProto.INT64, "typed")]
)
def test_tensor_of_several_chunks(code, encoding, tmp_path):
    array = random_array(code, (600_001,))
    model = encode(array, encoding, tmp_path)
    assert bytes_in_every_form(model, tmp_path) == [array.tobytes()] * 4


def test_inline_constants_give_their_values_in_iree():
    names = "f4 f2 i1 i2 i4 i8 u1 bool"
    dtypes = [*names.split(), ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]
    arrays = {f"w{i}": (np.arange(105) % 7 - 2).astype(dtype) for i, dtype in enumerate(dtypes)}
    nodes = " ".join(f"c{name} = Cast<to = 1>({name}) y{name} = Mul(c{name}, x)" for name in arrays)
    outputs = ", ".join(f"float[105] y{name}" for name in arrays)
    assert_matches(parse(f"(float[105] x) => ({outputs}) {{ {nodes} }}", 21, **arrays))


def test_any_nonzero_bool_is_true():
    tensor = TensorProto(name="w", data_type=TensorProto.BOOL, dims=[3], raw_data=b"\0\2\xff")
    assert resources(text_of(holding(tensor)))["w"] == b"\0\1\1"


def test_strings_keep_their_bytes_and_shape():
    strings = [b'a"b', b"\xff\n", b"0x41", b""]
    tensor = TensorProto(name="w", data_type=TensorProto.STRING, dims=[2, 2], string_data=strings)
    text = text_of(holding(tensor))
    assert r'dense<[["a\22b", "\FF\0A"], ["0x41", ""]]> : tensor<2x2x!torch.str>' in text


def test_sparse_constant_with_coordinates():
    values, indices = np.float32([5, 7]), np.int64([[1, 2], [0, 1]])
    sparse = helper.make_sparse_tensor(*map(numpy_helper.from_array, (values, indices)), [2, 3])
    model = parse("() => (float[2, 3] y) { y = Constant<value_int = 0>() }")
    model.graph.node[0].attribute[0].CopyFrom(helper.make_attribute("sparse_value", sparse))
    assert resources(text_of(model))["y"] == np.float32([[0, 7, 0], [0, 0, 5]]).tobytes()


@pytest.mark.parametrize(
    ("indices", "dims", "message"),
    [
        ([0, 9], [4], "outside its dims"),
        ([1, 1], [4], "an index twice"),
        ([0], [4], "2 values, but indices"),
        ([0, 1], [10**6, 10**6], "above the limit of 4 GiB"),
    ],
)
def test_bad_sparse_tensor(indices, dims, message):
    model = parse("() => (float[] y) { y = Identity(w) }")
    values, indices = numpy_helper.from_array(np.float32([1, 2]), "w"), np.int64(indices)
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(indices), dims)
    model.graph.sparse_initializer.append(sparse)
    with pytest.raises(OnnxImportError, match=f"sparse tensor 'w' .*{message}"):
        import_model(model)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"dims": [4], "raw_data": bytes(12)}, "has 12 bytes of data, but .* needs 16"),
        ({"dims": [4], "raw_data": bytes(9000)}, "has 9000 bytes"),
        ({"dims": [4], "float_data": [1]}, "has 4 bytes"),
        ({"dims": [10**5] * 3}, "has 0 bytes"),
        ({"dims": [-1]}, "impossible dims"),
        ({"dims": [2**40, 2**40, 0]}, "impossible dims"),
        ({"data_type": 99}, "unknown element type 99"),
        ({"data_type": TensorProto.INT2, "raw_data": b"\0"}, "type int2, which the torch dialect"),
        ({"data_type": TensorProto.FLOAT6E2M3, "raw_data": b"\0"}, "type float6e2m3"),
        ({"data_type": TensorProto.STRING, "dims": [2]}, "has 0 strings"),
    ],
)
def test_bad_tensor(fields, message):
    tensor = TensorProto(**{"name": "w", "data_type": TensorProto.FLOAT, **fields})
    with pytest.raises(OnnxImportError, match=f"tensor 'w' .*{message}"):
        import_model(holding(tensor))


def test_map_is_refused_by_name():
    with pytest.raises(OnnxImportError, match="value 'table' has the type map"):
        import_model(parse("(map(int64, float[]) table, float x) => (float y) { y = Neg(x) }"))


@pytest.mark.parametrize("dtype", ["float16", "int8", "uint8", "int64", "float64"])
@pytest.mark.sampled(2)
def test_a_large_weight_is_a_literal(dtype, work):
    weight = np.random.default_rng(0).integers(-100, 100, (1024, 1024)).astype(dtype)
    model = parse("(int64[N] i) => (y) { y = Gather(w, i) }", w=weight)
    result = assert_matches(model)
    result.save("m.mlir")
    for text in (str(result.module), (work / "m.mlir").read_text()):
        assert "torch.vtensor.literal(dense_resource<w> : tensor<1024x1024x" in text
        assert resources(text) == {"w": weight.tobytes()}
    assert "literal" not in text_of(model, legalize=False)
