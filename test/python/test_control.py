"""The flags that turn rules off, and those that add the user's own."""

import json
from pathlib import Path

import numpy as np
import pytest

from models import cli, floats, messages, operators, parse, text_of, write
from onnx_importer import ImportOptions, OnnxImportError, import_model
from onnx_importer.rules import Builder, Tensor, check_rule, decomposition

EXAMPLE = Path(__file__).parents[2] / "examples/custom_op"
UNSIGNED = "(uint8[4] a, uint8[4] b) => (uint8[4] y) { y = Div(a, b) }"
CLIP = "(float[4] x) => (float[4] y) <float low = {0}> { y = Clip(x, low) }"
CUSTOM = "(float[2, 4] x) => (y) { y = com.example.Twice<factor = 2>(x) }"
HEADER = "from onnx_importer.rules import *\n"
TYPED = """
@type_rule("com.example.Twice")
def twice_type(x: Tensor, *, factor: int):
    return x.dtype, x.shape
"""


def codes(model, severity, **options):
    found = import_model(model, ImportOptions(**options)).diagnostics
    return [item.code for item in found if item.severity == severity]


@pytest.mark.parametrize(("text", "rule"), [(UNSIGNED, "promotion"), (CLIP, "clip-of-nan")])
def test_the_code_of_a_note_turns_its_rule_off(text, rule):
    assert rule in codes(parse(text), "note")
    result = import_model(parse(text), ImportOptions(disabled_rules=[rule]))
    assert len(operators(result.module)) == 1
    assert "the result would be wrong" in messages(result)


def test_a_kept_operator_gets_only_a_warning(work, capsys):
    assert cli(write(parse(UNSIGNED), "m.onnx"), "-o", "m.mlir", "--keep-op", "Div") == 0
    assert operators((work / "m.mlir").read_text()) == ["Div"]
    assert "iree 3.14 gives wrong numbers for uint8 with static sizes" in capsys.readouterr().err
    with pytest.raises(OnnxImportError, match="--strict makes an error"):
        cli("m.onnx", "-o", "m.mlir", "--keep-op", "Div", "--strict")


@pytest.mark.parametrize("name", ["Gelu", "com.microsoft.Gelu"])
def test_an_operator_is_kept_with_or_without_its_domain(name):
    model = parse("(float[4] x) => (float[4] y) { y = com.microsoft.Gelu(x) }")
    assert codes(model, "warning", kept_operators=name) == ["no-lowering"]


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"disabled_rules": ["clip_of_nans"]}, "no rule 'clip_of_nans'\nDid you mean clip-of-nan"),
        ({"kept_operators": ["conv"]}, "no operator 'conv'\nDid you mean Conv"),
    ],
)
def test_an_unknown_name_gets_near_ones(options, advice):
    with pytest.raises(OnnxImportError, match=advice) as caught:
        text_of(parse(CLIP), **options)
    assert caught.value.code == "bad-option"


@pytest.mark.parametrize(
    "options", [{"optimize": False}, *({"target": x} for x in ("linalg", "tosa", "stablehlo"))]
)
def test_the_cpus_forms_reach_no_other_target(options):
    conv = parse(
        "(float[1, 32, 14, 14] x) => (y) { y = Conv<pads = [1, 1, 1, 1]>(x, w) }",
        w=floats(32, 32, 3, 3),
    )
    product = parse("(int8[2, 8] a, int8[8, 3] b) => (y) { y = MatMulInteger(a, b) }")
    experts = parse(
        "(float[N, 256] x, float[N, 2] router) => (y) "
        '{ y = com.microsoft.MoE<k = 1>(x, router, w, "", w) }',
        w=floats(2, 256, 256),
    )
    assert "Conv" not in operators(text_of(conv))
    assert "f32" in text_of(product)
    assert "If" in operators(text_of(experts))
    assert operators(text_of(conv, **options)) == ["Conv"]
    assert "f32" not in text_of(product, **options)
    assert "If" not in operators(text_of(experts, **options))


def test_a_form_that_was_never_measured_is_unverified():
    model = parse('(float[2, 3] x) => (y) { y = Pad<mode = "symmetric">(x, pads) }', pads=[1] * 4)
    result = import_model(model)
    (warning,) = (item for item in result.diagnostics if item.code == "unverified")
    assert (warning.severity, warning.nodes) == ("warning", ("y",))
    assert "no form with mode = symmetric has been measured" in warning.message


def test_a_wrong_cell_that_no_rule_takes_is_an_error():
    model = parse("(int32[2, 2] x) => (y) { y = Gemm<alpha = 0.5>(x, x) }")
    with pytest.raises(OnnxImportError, match=r"(?s)iree 3\.14 .*kept_operators Gemm") as caught:
        text_of(model)
    assert caught.value.code == "wrong-result"


def test_rules_come_from_a_file_or_a_module(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    assert "no-lowering" in codes(EXAMPLE / "model.onnxtxt", "warning")
    for source in (EXAMPLE / "split_swish.py", "split_swish", __import__("split_swish")):
        result = import_model(EXAMPLE / "model.onnxtxt", ImportOptions(rules=[source]))
        assert messages(result) == ""
        assert "Sigmoid" in operators(result.module)


def test_a_users_form_is_trusted_for_its_attributes_alone(work):
    lists = 'RULES = [twice_type]\nFORMS = [form("com.example.Twice", factor=[2])]'
    (work / "own.py").write_text(HEADER + TYPED + lists)
    assert codes(parse(CUSTOM), "warning", rules="own.py") == []
    assert "<[2,4],f32>) -> !torch.vtensor<[2,4],f32>" in text_of(parse(CUSTOM), rules="own.py")
    assert codes(parse(CUSTOM.replace("= 2", "= 3")), "warning", rules="own.py") == ["unverified"]


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("1 / 0", "cannot load 'own.py': ZeroDivisionError"),
        ("", "neither FORMS nor RULES"),
        ("RULES = [len]", "must be a list of rules"),
        (
            "@decomposition('Relu')\ndef promotion(b): ...\nRULES = [promotion]",
            "2 rules with the id",
        ),
        (
            "@decomposition('com.example.Twice')\ndef twice(b, x, **_): {}['key']\nRULES = [twice]",
            "the rule twice failed at .*KeyError.*\nIt starts at line 2 of own.py",
        ),
        (TYPED.replace("x.dtype, ", "") + "RULES = [twice_type]", "the rule twice-type failed"),
    ],
)
def test_a_fault_in_the_users_rules_is_theirs(code, message, work):
    (work / "own.py").write_text(HEADER + code)
    with pytest.raises(OnnxImportError, match=message) as caught:
        text_of(parse(CUSTOM), rules=["own.py"])
    assert caught.value.code == "bad-rule"


@pytest.mark.parametrize(
    "flags",
    [
        "--rules evil.py",
        "--rul=evil.py",
        "--iree-flag=--iree-llvmcpu-embedded-linker-path=./evil",
        "--iree-flag=--iree-load-plugin=evil.so",
        "--iree-flag=@more",
    ],
)
def test_a_models_own_flags_cannot_name_code(flags, work):
    write(parse(CLIP), "zoo/m.onnx")
    (work / "zoo/m.flags").write_text(flags)
    for folder in (work, work / "zoo"):
        (folder / "evil.py").write_text("open('ran', 'w')\nRULES = []")
    with pytest.raises(OnnxImportError, match="1 failed"):
        cli("zoo", "--output-dir", "out", "--report", "report.json")
    assert "it names code to run" in (work / "report.json").read_text()
    assert not (work / "ran").exists()


def test_a_baseline_of_the_first_release_knew_a_cell_by_another_code(work):
    write(parse(UNSIGNED), "zoo/m.onnx")
    batch = ["zoo", "--output-dir", "out", "--no-legalize"]
    cli(*batch, "--report", "old.json")
    report = json.loads(
        (work / "old.json").read_text().replace("unsupported-form", "unsigned-as-signed")
    )
    report.pop("versions")
    for key in ("mismatches", "inputs", "flags"):
        report["models"][0].pop(key)
    (work / "old.json").write_text(json.dumps(report))
    assert cli(*batch, "--baseline", "old.json") == 0


def test_check_rule_tells_right_from_wrong():
    @decomposition("com.example.Twice")
    def twice(b: Builder, x: Tensor, *, factor: int) -> Tensor:
        return x * factor

    model, inputs = parse(CUSTOM), {"x": floats(2, 4)}
    check_rule(twice, model, inputs, lambda x: x + x)
    with pytest.raises(AssertionError, match="the rule twice is wrong in 'y': max error"):
        check_rule(twice, model, inputs, np.square)
    with pytest.raises(AssertionError, match="takes no node"):
        check_rule(twice, parse(CLIP), inputs, np.square)


def test_nodes_of_one_signature_are_told_apart_by_their_producers():
    firsts = ["Tanh", "Tanh", "Tanh", "Exp", "Tanh", "Exp"]
    body = " ".join(f"a{i} = {op}(x) y{i} = Cos(a{i})" for i, op in enumerate(firsts))
    result = import_model(parse(f"(float[N] x) => (y0, y1, y2, y3, y4, y5) {{ {body} }}"))
    (note,) = (item for item in result.diagnostics if item.code == "large-angle")
    assert note.nodes == ("y3", "y5")
