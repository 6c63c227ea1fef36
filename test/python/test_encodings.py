"""Our small parsers and encoders, on generated input."""

from hypothesis import given
from hypothesis import strategies as st
from torch_mlir import ir

from onnx_importer.__main__ import parse_arguments
from onnx_importer._emit.resources import identifier
from onnx_importer._emit.spelling import string_literal
from onnx_importer._write.bytecode import _number, _Reader

SIZES = st.integers(0, 2**40)


@given(st.text(min_size=1), SIZES, st.lists(SIZES, max_size=4))
def test_any_name_can_be_given_a_size_or_shape(name, size, shape):
    flags = [f"--dim={name}={size}", f"--input-shape={name}={'x'.join(map(str, shape))}"]
    args = parse_arguments(["m.onnx", *flags])
    assert (args.dim, args.input_shape) == ([(name, size)], [(name, tuple(shape))])


@given(st.binary(), st.text())
def test_mlir_reads_our_strings_and_keys(data, name):
    with ir.Context(load_on_create_dialects=[]):
        assert ir.StringAttr(ir.Attribute.parse(string_literal(data))).value_bytes == data
        text = f"dense_resource<{identifier(name)}> : tensor<1xf32>"
        assert str(ir.Attribute.parse(text)) == text


@given(st.integers(0, 63), st.integers(-1, 1))
def test_bytecode_numbers_round_trip(bits, offset):
    value = (1 << bits) + offset
    assert _Reader(_number(value) + b"rest").number() == value
