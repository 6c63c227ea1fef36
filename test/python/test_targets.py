"""--target, and the codes that a program can read."""

import numpy as np
import pytest

from models import cli, floats, messages, operators, parse, text_of, write
from numeric import assert_matches
from onnx_importer import Diagnostic, ImportOptions, OnnxImportError, import_model

QUICK_GELU = "(float[2, 4] x) => (float[] y) { y = com.microsoft.QuickGelu(x) }"


@pytest.mark.parametrize("target", ["iree", "linalg", "tosa", "stablehlo"])
def test_each_target_lowers_compiles_and_runs(target, work, capsys):
    write(parse(QUICK_GELU), "model.onnx")
    assert cli("model.onnx", "-o", "model.mlir", "--target", target, "--validate", "--strict") == 0
    assert ": ok" in capsys.readouterr().out
    assert ("QuickGelu" in operators((work / "model.mlir").read_text())) == (target == "iree")


def test_the_default_suits_both_back_ends():
    assert "QuickGelu" not in operators(text_of(parse(QUICK_GELU)))


def test_only_the_target_is_warned_of():
    model = parse("(float[2] x) => (seq(float[2]) y) { y = SequenceConstruct(x) }")
    assert "IREE takes no sequence" in messages(import_model(model))
    assert messages(import_model(model, ImportOptions(target="linalg"))) == ""


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "llvm"}, "no target 'llvm'\nChoose one of iree, linalg, tosa, stablehlo"),
        ({"target": "tosa", "externalize_params": True}, "which target tosa lacks"),
    ],
)
def test_wrong_targets(options, message):
    with pytest.raises(OnnxImportError, match=message) as caught:
        text_of(parse(QUICK_GELU), **options)
    assert caught.value.code == "bad-option"


def test_a_warning_lists_all_its_nodes():
    nodes = " ".join(f"[n{i}] v{i + 1} = LpNormalization(v{i})" for i in range(5))
    model = parse(f"(float[2, 2] v0) => (float[2, 2] v5) {{ {nodes} }}")
    (warning,) = import_model(model, ImportOptions(legalize=False)).diagnostics
    assert (warning.code, warning.nodes) == ("lp-norm-of-zero", ("n0", "n1", "n2", "n3", "n4"))
    assert warning == Diagnostic("warning", warning.message)


def test_slice_with_a_run_time_step():
    model = parse(
        """(float[N, 2] x, int64[1] start, int64[1] end, int64[1] step) => (float[] y) {
            y = Slice(x, start, end, axes, step)
        }""",
        axes=[0],
    )
    bounds = [(9, 1, -1), (9, -99, -2), (-2, 0, -1), (1, 9, 2), (-99, -1, 1), (3, 2**63 - 1, -1)]
    bounds += [(0, 2**63 - 1, 2**62), (4, -(2**63), -(2**63) + 1), (1, 3, -1)]
    names = ("start", "end", "step")
    assert_matches(
        model,
        *({"x": floats(5, 2), **dict(zip(names, np.c_[[*row]], strict=True))} for row in bounds),
    )


@pytest.mark.parametrize("padding", ["", "<pads = [0, 1, 1, 0]>", '<auto_pad = "SAME_LOWER">'])
def test_quantized_conv_with_a_dynamic_kernel(padding):
    model = parse(
        f"""(uint8[1, 1, 4, 4] x, int8[2, 1, K, K] w) => (uint8[] y) {{
            y = QLinearConv{padding}(x, s, z, w, ws, wz, t, z, bias)
        }}""",
        **{"s": np.float32(0.125), "z": np.uint8(100), "t": np.float32(0.77)},
        **{"ws": np.float32([1 / 64, 1 / 32]), "wz": np.int8([0, 0]), "bias": np.int32([30, -20])},
    )
    rng = np.random.default_rng(0)
    x = rng.integers(0, 200, (1, 1, 4, 4), np.uint8)
    assert_matches(
        model, *({"x": x, "w": rng.integers(-99, 99, (2, 1, k, k), np.int8)} for k in (2, 3))
    )


@pytest.mark.parametrize("target", [None, "tosa", "stablehlo"])
def test_an_empty_state_of_dynamic_batch(target):
    text = """(float[B, 2, L] x, float[2, 1, 1] w, float[B, 2, 0] past) => (y, present) {
        y, present = com.microsoft.CausalConvWithState(x, w, "", past)
    }"""
    assert "CausalConvWithState" not in operators(text_of(parse(text), target=target))


def test_tosa_is_warned_of_a_wide_unsigned_result():
    model = parse("(uint16[2] x) => (uint16[2] y) { y = Add(x, x) }")
    assert "tosa-wide-unsigned" in messages(import_model(model, ImportOptions(target="tosa")))
