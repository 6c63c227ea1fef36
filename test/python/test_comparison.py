"""The one judge of numbers."""

import numpy as np
import pytest
from onnx import TensorProto

from models import floats, parse
from onnx_importer import ImportOptions
from onnx_importer._check.validate.comparison import Tolerance, compare, is_near
from onnx_importer._check.validate.roundings import Roundings
from onnx_importer._check.validate.validation import nothing_compared
from onnx_importer._pipeline import run_pipeline
from onnx_importer._support.checks import Checks
from onnx_importer._support.diagnostics import Report


@pytest.mark.parametrize(("dtype", "shift"), [("f2", 0.05), ("f4", 0.003)])
@pytest.mark.parametrize(
    ("shape", "axis"), [((8, 8), 0), ((1, 6, 50), 1), ((30, 6), 1), ((1, 6), 1), ((6,), 0)]
)
def test_boxes_do_not_excuse_the_scores_beside_them(dtype, shift, shape, axis):
    is_score = np.indices(shape)[axis] >= 4
    expected = np.random.default_rng(0).uniform(0.1, 0.9, shape) * np.where(is_score, 1, 640)
    assert compare((expected + shift * ~is_score).astype(dtype), expected.astype(dtype)).matches
    difference = compare((expected + shift * is_score).astype(dtype), expected.astype(dtype))
    assert difference.wrong == is_score.sum()


@pytest.mark.parametrize(
    ("dtype", "size"), [("f4", 1e-5), ("f4", 1e-20), ("f8", 1e-9), ("f2", 1e-4)]
)
def test_no_floor_swallows_small_values(dtype, size):
    expected = (floats(4, 16) * size).astype(dtype)
    assert compare(np.nextafter(expected, expected * 2), expected).matches
    assert not compare(expected * 0, expected).matches


def test_a_mask_is_no_measure_for_the_values_beside_it():
    expected = np.where(np.tri(16) > 0, floats(16, 16), -65504).astype("f2")
    assert not compare(expected + np.float16(0.2), expected).matches


def test_a_value_that_has_cancelled_is_judged_by_its_kind():
    expected = floats(20, 20)
    expected[3, 3] = 0
    assert compare(expected + np.float32(1e-5), expected).matches
    zero = np.zeros(1, "f4")
    assert compare(zero + np.float32(1e-5), zero, Tolerance(usual=1)).matches
    assert not compare(zero + np.float32(1e-5), zero).matches


@pytest.mark.parametrize(
    ("actual", "expected"), [(np.nan, 1), (np.inf, 1), (1, np.inf), (-np.inf, np.inf), (1, np.nan)]
)
def test_a_stray_nan_or_infinity_is_wrong_at_any_tolerance(actual, expected):
    actual, expected = np.float32([actual, 1]), np.float32([expected, 1])
    difference = compare(actual, expected, Tolerance(rtol=1e9, atol=1e9))
    assert (difference.wrong, difference.error) == (1, np.inf)
    assert not is_near(actual, expected)
    assert compare(expected, expected).matches


def test_integers_are_exact_but_for_a_few_flips():
    large = np.int64([2**62, 5])
    assert compare(large + np.int64([1, 0]), large).wrong == 1
    codes, flips = np.full(100, 9, "u1"), Tolerance(may_flip=True)
    for count, steps, matches in [(3, 1, True), (4, 1, False), (1, 2, False)]:
        actual = codes + np.uint8(steps) * (np.arange(100) < count)
        assert compare(actual, codes, flips).matches == matches


def test_only_numbers_carry_a_rounding_on():
    text = """(float[4] x, float[4] z) => (float[] a, float[] b, float[] c, float[] d) {
        q = QuantizeLinear(z, scale)  r = DequantizeLinear(q, scale)  a = Add(r, x)
        half = Cast<to = 10>(z)  b = CastLike(half, x)
        first = Shape(r)  second = Shape(half)  t = Reshape(x, first)  c = Reshape(t, second)
        d = Tanh(x)
    }"""
    model = run_pipeline(parse(text, scale=np.float32(3)), ImportOptions(), Report()).model
    roundings = Roundings(model, Checks())
    assert [bool(roundings.cause(name)) for name in "abcd"] == [True, True, False, False]
    assert [n for n in "abcd" if roundings.tolerance(n).narrowest == TensorProto.FLOAT16] == ["b"]
    assert not Roundings(model, Checks(atol=1)).cause("a")


def test_what_has_no_values_shows_nothing():
    nan, empty, one = np.float32([np.nan]), np.float32([]), np.float32([np.nan, 1])
    assert "in 'a', where every" in nothing_compared("ab", [[nan, one], [empty, one]])
    assert "every output is empty" in nothing_compared("ab", [[empty, empty]])
    assert not nothing_compared("ab", [[nan, empty], [one, empty]])
