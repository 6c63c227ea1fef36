"""Recurrent layers of dynamic sizes, which carry their states and results as one tensor."""

import numpy as np
import pytest

from devtools.bench.gpu import count_launches
from models import floats, parse, write
from numeric import assert_matches

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def layer(op_type, direction, hidden, has_lengths=False):
    """The first states are computed, so that IREE lays them out beside the carried rows."""
    count, width = 1 + (direction == "bidirectional"), GATES[op_type] * hidden
    states = ["h", "c"][: 1 + (op_type == "LSTM")]
    results = ["y", *(f"last_{name}" for name in states)]
    text = f"""(float[T, B, 7] x, float[{count}, B, {hidden}] s, int32[B] n)
        => ({", ".join(f"float[] {name}" for name in results)}) {{
        h = Tanh(s)  c = Sin(s)
        {", ".join(results)} = {op_type}<direction = "{direction}", hidden_size = {hidden}>
            (x, w, r, b, {"n" if has_lengths else '""'}, {", ".join(states)})
    }}"""
    shapes = {"w": (count, width, 7), "r": (count, width, hidden), "b": (count, 2 * width)}
    model = parse(text, **{name: floats(*shape) / hidden**0.5 for name, shape in shapes.items()})
    feeds = [
        {
            "x": floats(steps, batch, 7, seed=1),
            "s": floats(count, batch, hidden, seed=2),
            "n": np.linspace(steps, 1, batch).astype(np.int32),
        }
        for steps, batch in [(1, 1), (2, 3), (3, 1), (4, 2), (5, 3), (200, 1), (131, 5)]
    ]
    return model, feeds


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize(
    "kind",
    [
        ("LSTM", "bidirectional", 5),
        ("LSTM", "reverse", 256, True),
        ("GRU", "bidirectional", 37, True),
        ("GRU", "bidirectional", 149),
        ("RNN", "forward", 1),
    ],
    ids=lambda kind: "-".join(map(str, kind)),
)
@pytest.mark.sampled(2)
def test_numbers(kind, optimize):
    model, feeds = layer(*kind)
    assert_matches(model, *feeds, atol=1e-4, optimize=optimize)


def test_a_kernel_that_reads_two_layers_computes_all_of_its_result():
    text = """(float[T, B, 16] x) => (float[] y) {
        a = GRU<hidden_size = 16>(x, w, r)
        b = GRU<hidden_size = 16, direction = "reverse">(x, r, w)
        y = Add(a, b)
    }"""
    model = parse(text, w=floats(1, 48, 16) / 4, r=floats(1, 48, 16, seed=1) / 4)
    assert_matches(model, *({"x": floats(*sizes, 16)} for sizes in [(150, 3), (3, 150), (150, 70)]))


def test_both_directions_of_a_large_layer_with_a_static_length():
    text = """(float[5, B, 8] x) => (float[] y, float[] h) {
        y, h = LSTM<hidden_size = 128, direction = "bidirectional">(x, w, r)
    }"""
    model = parse(text, w=floats(2, 512, 8) / 9, r=floats(2, 512, 128) / 20)
    assert_matches(model, *({"x": floats(5, batch, 8)} for batch in (1, 3, 70)))


def test_a_quantized_layer_of_dynamic_size():
    text = """(float[T, B, 3] x, float[2, 16] b, int8[2, 3, 8] w, int8[2, 2, 8] r)
        => (float[] y, float[] h, float[] c) {
        y, h, c = com.microsoft.DynamicQuantizeLSTM<direction = "bidirectional", hidden_size = 2>
            (x, w, r, b, "", "", "", "", s, zero, s, zero)
    }"""
    model = parse(text, s=np.full((2, 8), 0.01, "f"), zero=np.zeros((2, 8), np.int8))
    assert_matches(model, atol=2e-2)


def test_a_gpu_is_not_waited_for(work):
    model = write(layer("LSTM", "bidirectional", 8)[0], work / "model.onnx")
    launches = count_launches(model, "ours")
    assert launches.waits == 0
    assert 0 < launches.dispatches <= 30
