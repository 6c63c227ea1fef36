"""Size expressions and the transfer functions that make them, against real numbers."""

import operator
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from models import parse, text_of
from numeric import onnxruntime_outputs
from onnx_importer import ImportOptions
from onnx_importer._infer.file_pass import FileTypes
from onnx_importer._ir import sizes, types
from onnx_importer._pipeline import run_pipeline
from onnx_importer._support.diagnostics import Report

SYMBOLS = {name: sizes.symbol(name, varies=True) for name in "HWN"}
FUNCTIONS = {"min": min, "max": max, "broadcast": max, "opaque": lambda x: x}
FUNCTIONS |= {"floordiv": operator.floordiv, "mod": operator.mod}


def evaluate(size, given):
    """Return an expression's value, or None if it has a symbol that is not given."""
    if isinstance(size, int):
        return size
    total = 0
    for monomial, coefficient in size.terms.items():
        for atom in monomial:
            inner = [evaluate(operand, given) for operand in atom.operands]
            if None in inner or (atom.kind == "symbol" and atom.label not in given):
                return None
            coefficient *= given[atom.label] if not inner else FUNCTIONS[atom.kind](*inner)
        total += coefficient
    return total


LEAVES = st.one_of(st.integers(-6, 6), st.sampled_from("HWN"))
BINARY = {
    "+": (operator.add, operator.add),
    "-": (operator.sub, operator.sub),
    "*": (operator.mul, operator.mul),
    "min": (sizes.minimum, min),
    "max": (sizes.maximum, max),
}
DIVISIONS = {"//": (operator.floordiv, operator.floordiv), "%": (sizes.remainder, operator.mod)}
TREES = st.recursive(
    LEAVES,
    lambda inner: st.one_of(
        st.tuples(st.sampled_from(list(BINARY)), inner, inner),
        st.tuples(st.sampled_from(list(DIVISIONS)), inner, st.sampled_from([2, 3, 4, "N"])),
    ),
    max_leaves=8,
)


def build(tree, leaves, side):
    if not isinstance(tree, tuple):
        return leaves.get(tree, tree)
    name, *operands = tree
    return (BINARY | DIVISIONS)[name][side](*(build(item, leaves, side) for item in operands))


@given(TREES, TREES, st.integers(0, 9), st.integers(0, 9), st.integers(1, 9))
def test_every_answer_holds_for_real_sizes(first, second, h, w, n):
    numbers = {"H": h, "W": w, "N": n}
    a, b = (build(tree, SYMBOLS, 0) for tree in (first, second))
    x, y = (build(tree, numbers, 1) for tree in (first, second))
    assert (evaluate(a, numbers), evaluate(b, numbers)) == (x, y)
    assert sizes.bounds(a)[0] <= x <= sizes.bounds(a)[1]
    assert sizes.equal(a, b) in (None, x == y)
    assert sizes.at_least(a, b) in (None, x >= y)
    assert sizes.is_multiple(a, 3) in (None, x % 3 == 0)


def test_an_expression_stays_small():
    size = SYMBOLS["H"]
    for _ in range(200):
        size = size * size + SYMBOLS["W"]
    assert size.weight < 100


STEPS = st.sampled_from(
    [
        "MaxPool<kernel_shape = [2, 3], strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1>({0})",
        'AveragePool<kernel_shape = [3, 3], strides = [2, 1], auto_pad = "SAME_UPPER">({0})',
        "Conv<strides = [2, 1], pads = [1, 2, 1, 2], dilations = [1, 2]>({0}, w)",
        "ConvTranspose<strides = [2, 1], output_padding = [1, 0]>({0}, w)",
        "Concat<axis = 2>({0}, {0})",
        "Pad({0}, pads)",
        "Slice({0}, starts, ends, axes, steps)",
        "Slice({0}, last, lowest, axes, back)",
        "Tile({0}, repeats)",
        'Resize({0}, "", scales)',
        "Transpose<perm = [0, 1, 3, 2]>({0})",
        "Reshape({0}, row)",
        "Add({0}, {0})",
    ]
)
CONSTANTS = {
    "w": np.ones((1, 1, 3, 3), np.float32),
    "pads": [0, 0, 1, 0, 0, 0, 2, 1],
    **{"starts": [0, -3], "ends": [2**63 - 1, 7000], "axes": [2, -1], "steps": [2, 1]},
    **{"last": [-1, 4], "lowest": [-(2**63), -999], "back": [-1, -2]},
    "repeats": [1, 1, 2, 1],
    "scales": np.float32([1, 1, 1.5, 2]),
    "row": [1, 1, 1, -1],
}


def graph_of(model, **options):
    return run_pipeline(model, ImportOptions(legalize=False, **options), Report()).model.graph


@given(st.lists(STEPS, min_size=1, max_size=4), st.integers(1, 9), st.integers(1, 9))
def test_sizes_are_those_at_run_time(steps, h, w):
    nodes = " ".join(f"v{i + 1} = {step.format(f'v{i}')}" for i, step in enumerate(steps))
    model = parse(f"(float[1, 1, H, W] v0) => (float[] v{len(steps)}) {{ {nodes} }}", **CONSTANTS)
    (actual,) = onnxruntime_outputs(model, {"v0": np.ones((1, 1, h, w), np.float32)})
    (dynamic,) = graph_of(model).outputs
    assert tuple(evaluate(size, {"H": h, "W": w}) for size in dynamic.type.shape) == actual.shape
    assert graph_of(model, dims={"H": h, "W": w}).outputs[0].type.shape == actual.shape


MERGED = """(float[B, L, 12] x, float[2] other) => (float[] y, float[] z) {{
    shape = Shape(x)  b = Gather(shape, zero)  l = Gather(shape, one)  rows = Mul(b, l)
    target = Concat<axis = 0>(rows, rest)
    y = Reshape(x, target)
    z = {}(other)
}}"""


@pytest.mark.parametrize("unrelated", ["Relu", "com.microsoft.Gelu", "custom.Op", "NonZero"])
def test_a_free_size_is_found_whatever_else_the_graph_has(unrelated):
    model = parse(MERGED.format(unrelated), zero=[0], one=[1], rest=[3, -1])
    assert types.describe(graph_of(model).outputs[0].type) == "float[?,3,4]"


def test_a_stale_declaration_does_not_affect_unrelated_nodes():
    model = parse(
        """(float[2] x, float[2] other) => (float[] y, float[9] z) <float[3, 4] h> {
            h = custom.Op(x)  y = Transpose(h)  z = Relu(other)
        }"""
    )
    assert [value.type.shape for value in graph_of(model).outputs] == [(4, 3), (2,)]


def test_a_branch_on_sizes_is_decided():
    model = parse(
        """(float[N, 4] x) => (float[] y) {
            shape = Shape(x)  n = Gather(shape, zero)  twice = Add(n, n)  odd = Equal(twice, one)
            y = If(odd) <then_branch = a () => (float[] p) { p = Flatten<axis = 0>(x) },
                else_branch = b () => (float[] q) { q = Neg(x) }>
        }""",
        zero=0,
        one=1,
    )
    assert re.search(r"return .*<\[\?,4\]", text_of(model))


@pytest.mark.parametrize(
    "text",
    [
        MERGED.format("Relu"),
        """(float[1, 1, 4, 4] x) => (float[] y) {
            p = MaxPool<
                kernel_shape = [2, 2], strides = [3, 3], pads = [1, 1, 1, 1], ceil_mode = 1
            >(x)
            y = Flatten(p)
        }""",
    ],
)
def test_results_are_the_same_without_the_file_pass(text, monkeypatch):
    model = parse(text, zero=[0], one=[1], rest=[3, -1])
    with_pass = text_of(model)
    monkeypatch.setattr(
        "onnx_importer._infer.inference.infer_through_files", lambda *_: FileTypes()
    )
    assert text_of(model) == with_pass
