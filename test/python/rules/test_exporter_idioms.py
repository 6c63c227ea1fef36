"""Graphs as exporters write them, whose sizes and ranks are known only at run time."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from models import floats, parse
from numeric import assert_form, assert_matches, form, iree_outputs
from onnx_importer import OnnxImportError, import_model

OVERLAP_ADD = """(float[B, 8, T] x, float[1, 12, L] plane, int64[2] image) => (wave, picture) {
    frames = Shape<start = 2>(x)
    spread = Mul(frames, hop)
    length = Add(spread, rest)
    size = Concat<axis = 0>(one, length)
    wave = Col2Im<strides = [1, 3]>(x, size, block)
    picture = Col2Im<strides = [2, 1], dilations = [1, 2], pads = [1, 0, 0, 2]>(plane, image, patch)
}"""
PADDED_TO_FIVE = """(float[N, 4] x) => (y) {
    rows = Shape<end = 1>(x)
    count = Cast<to = 6>(rows)
    missing = Sub(five, count)
    pair = Concat<axis = 0>(nought, missing)
    row = Unsqueeze(pair, zero)
    matrix = Concat<axis = 0>(row, noughts)
    wide = Cast<to = 7>(matrix)
    turned = Transpose(wide)
    pads = Reshape(turned, free)
    y = Pad(x, pads)
}"""
ANY_ELEMENT = """(float[N, 3] x, float[M, 3] z, float[2] a, float[2] b, int64 i) => (y, even) {
    none = SequenceEmpty()
    one = SequenceInsert(none, x)
    negated = Neg(z)
    two = SequenceInsert(one, negated)
    three = SequenceInsert(two, z, front)
    y = SequenceAt(three, i)
    alike = SequenceConstruct(a, b, a)
    even = SequenceAt(alike, i)
}"""
ANY_PIECE = """(float[2, N] x, int64[K] lengths, int64 step, int64 i)
    => (piece, count, whole, chunk, chunks) {
    uneven = SplitToSequence<axis = 1>(x, lengths)
    piece = SequenceAt(uneven, i)
    count = SequenceLength(uneven)
    whole = ConcatFromSequence<axis = -1>(uneven)
    even = SplitToSequence<axis = -1>(x, step)
    chunk = SequenceAt(even, i)
    chunks = SequenceLength(even)
}"""
REPEATED_ROWS = """(float[N, 2] x, int64[N] counts) => (y) {
    rows = Shape(counts)
    ones = ConstantOfShape<value = int64[1] {1}>(rows)
    times = SplitToSequence(counts, ones)
    parts = SplitToSequence(x, ones)
    none = SequenceEmpty()
    all = Loop(rows, yes, none) <
        body = body (int64 i, bool go, seq(float[?, ?]) done) => (bool on, seq(float[?, ?]) more) {
            on = Identity(go)
            count = SequenceAt(times, i)
            part = SequenceAt(parts, i)
            shape = Concat<axis = 0>(count, two)
            repeated = Expand(part, shape)
            more = SequenceInsert(done, repeated)
        }
    >
    y = ConcatFromSequence<axis = 0>(all)
}"""
WHILE_SMALL = """(float[B, 3] x) => (y) {
    top = ReduceMax<keepdims = 0>(x)
    starts = Less(top, bound)
    y = Loop(endless, starts, x) <
        body = body (int64 i, bool go, float[B, 3] v) => (bool on, float[B, 3] w) {
            size = Abs(v)
            w = Add(size, size)
            most = ReduceMax<keepdims = 0>(w)
            on = Less(most, bound)
        }
    >
}"""
FORMS = [
    form(
        "overlap-add",
        OVERLAP_ADD,
        {"x": floats(2, 8, 5), "plane": floats(1, 12, 12), "image": [5, 6]},
        {"x": floats(1, 8, 1), "plane": floats(1, 12, 1), "image": [1, 3]},
        {"x": floats(1, 8, 701), "plane": floats(1, 12, 20 * 35), "image": [40, 37]},
        opset=18,
        gone="Col2Im",
        constants={"hop": [3], "rest": [5], "one": [1], "block": [1, 8], "patch": [2, 3]},
    ),
    form(
        "amounts in a matrix",
        PADDED_TO_FIVE,
        *({"x": floats(rows, 4)} for rows in (2, 5, 7)),
        gone="Transpose",
        constants={
            "five": np.int32([5]),
            "nought": np.int32([0]),
            "noughts": np.int32([[0, 0]]),
            "zero": [0],
            "free": [-1],
        },
    ),
    form(
        "any element",
        ANY_ELEMENT,
        *({"x": floats(2, 3), "z": floats(401, 3), "i": i} for i in (0, 1, 2, -1, -3)),
        gone="SequenceAt",
        constants={"front": 0},
    ),
    form(
        "any piece",
        ANY_PIECE,
        *({"x": floats(2, 7), "lengths": [2, 4, 1], "step": 3, "i": i} for i in (0, 1, 2, -1)),
        {"x": floats(2, 999), "lengths": [999], "step": 1000, "i": 0},
        gone="SplitToSequence",
    ),
    form(
        "repeated rows",
        REPEATED_ROWS,
        {"counts": [2, 1, 3]},
        {"x": floats(1, 2), "counts": [700]},
        gone="SplitToSequence",
        constants={"yes": True, "two": [2]},
    ),
    form(
        "an endless Loop that may not start",
        WHILE_SMALL,
        {"x": floats(2, 3)},
        {"x": floats(301, 3) * 100},
        constants={"bound": np.float32(20), "endless": 2**63 - 1},
    ),
    form(
        "a mean of nothing",
        "(float[2, N] x) => (y) { y = ReduceMean<axes = [1]>(x) }",
        *({"x": floats(2, count)} for count in (0, 1, 5)),
    ),
    form(
        "any number of axes",
        """(float[2, 3, 4] x, int64[K] axes) => (float[?, ?, ?] y, float[?, ?, ?] z) {
            y = ReduceSum(x, axes)
            z = ReduceSum<noop_with_empty_axes = 1>(x, axes)
        }""",
        *({"axes": axes} for axes in ([0, -1], [1], [], [2, 1, 0])),
    ),
    form(
        "a scatter before a padded Conv",
        """(float[N, 2, 5] x, int64[1, 1] i, float[1, 2, 5] u, float[9000, 2] wide) => (y, z) {
            scattered = ScatterND(x, i, u)
            y = Conv<pads = [1, 1]>(scattered, w)
            written = ScatterND(wide, i, row)
            z = Pad(written, pads)
        }""",
        {"i": [[2]]},
        {"x": floats(1001, 2, 5), "i": [[1000]]},
        constants={"w": floats(3, 2, 3), "row": floats(1, 2), "pads": [1] * 4},
    ),
]


@pytest.mark.parametrize("case", FORMS)
def test_result_is_onnx_runtimes(case):
    assert_form(case)


def test_float8_that_shares_its_zero_point():
    text = """(float16[N, 8] x) => (y) {
        q = QuantizeLinear(x, scale, zero)
        rounded = DequantizeLinear(q, scale, zero)
        w = DequantizeLinear(codes, scale, zero)
        y = MatMul(rounded, w)
    }"""
    float8 = helper.tensor_dtype_to_np_dtype(TensorProto.FLOAT8E4M3FN)
    constants = {"zero": np.zeros((), float8), "codes": floats(8, 4).astype(float8)}
    assert_matches(parse(text, 19, scale=np.float16(0.25), **constants))


def test_a_squeeze_takes_the_rank_that_its_users_need_and_checks_it():
    text = """(float[4, 2] x, int64[K, 1] places) => (float[%s] y) {
        rows = Squeeze(places)
        y = Gather(x, rows)
    }"""
    one, several = ({"x": floats(4, 2), "places": np.int64(x)} for x in ([[3]], [[3], [0]]))
    for sizes, fitting, other in (("?, 2", several, one), ("2", one, several)):
        assert_matches(model := parse(text % sizes), fitting)
        with pytest.raises(OnnxImportError, match="does not have the rank"):
            iree_outputs(import_model(model), other)
