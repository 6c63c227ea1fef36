"""Our small parsers and encoders, on generated input."""

import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st
from torch_mlir import ir

from onnx_importer.__main__ import parse_arguments
from onnx_importer._cli.batch.model_flags import split_words
from onnx_importer._write.bytecode import _number, _Reader
from onnx_importer._write.mlir.printing import string_literal
from onnx_importer._write.mlir.resources import identifier

SIZES = st.integers(0, 2**40)


@given(st.text(min_size=1), SIZES, st.lists(SIZES, max_size=4))
def test_any_name_can_be_given_a_size_or_shape(name, size, shape):
    flags = [f"--dim={name}={size}", f"--input-shape={name}={'x'.join(map(str, shape))}"]
    args = parse_arguments(["m.onnx", *flags])
    assert (args.dim, args.input_shape) == ([(name, size)], [(name, tuple(shape))])


LINE = st.text(st.characters(exclude_characters="\r\n"))


@given(st.lists(st.tuples(LINE, LINE)), st.sampled_from(["\n", "\r\n", "\r"]))
def test_no_comment_swallows_a_flag(lines, end):
    text = "".join(f"{shlex.quote(word)} \\{end} #{remark}\\{end}" for word, remark in lines)
    assert split_words(text) == [word for word, _ in lines]


def test_flags_are_split_as_a_shell_does():
    assert split_words('a#b c\\ #d "e\\" #f" g\\\nh') == ["a#b", "c #d", 'e" #f', "gh"]
    for text in ("'a", '"a', "a \\"):
        with pytest.raises(ValueError, match="No "):
            split_words(text)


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
