"""Each check of the driver's contract, shown on a limit that breaks it."""

from dataclasses import replace
from functools import reduce

import numpy as np
import pytest
from onnx import TensorProto

from models import messages, parse
from onnx_importer import ImportOptions, OnnxImportError, import_model
from onnx_importer._builder import Builder, DeclinedError, Tensor
from onnx_importer._ops.decomposition import decomposition
from onnx_importer._pipeline import run_pipeline
from onnx_importer._reporting.diagnostics import Report
from onnx_importer._targets import Effect, Limit, Target
from onnx_importer._targets.limit import operators

RELU = "(float[N, 2] x) => (float[] y) { y = Relu(x) }"
GROUP_QUERY = """(float[1, 1, 8] q, int32[1] last, int32 total, float[1] sink) => (float[] y) {{
    y, k, v = com.microsoft.GroupQueryAttention<{}>(q, q, q, "", "", last, total{})
}}"""
HEADS = "num_heads = 1, kv_num_heads = 1"


def limit(*fixes, on="Relu", effect=Effect.FAILS, **fields):
    return Limit(id="probe", on=operators(on), effect=effect, why="so", fixes=fixes, **fields)


def fix(build):
    @decomposition()
    def injected(b: Builder, x: Tensor):
        return build(b, x)

    return injected


def run(*limits, text=RELU, **options):
    return run_pipeline(parse(text), ImportOptions(**options), Report(), Target(None, limits))


def op_types(imported):
    return [node.op_type for node in imported.model.graph.nodes if node.op_type != "Constant"]


def decline(b, x):
    x + 1
    raise DeclinedError("of the weather")


SOUND = fix(lambda b, x: x.apply("Max", 0))


def test_an_unknown_condition_gets_the_fix():
    assert op_types(run(limit(SOUND, when=lambda n: n.x.size(0) > 5))) == ["Max"]


def test_an_unknown_condition_without_a_fix_is_warned_of():
    warning = run(limit(when=lambda n: n.x.size(0) > 5)).report.diagnostics[-1]
    assert warning.message == (
        "may not compile: so, in Relu (1 node: 'y'); 'x' has a dynamic size; "
        "--dim or --input-shape may help, with 'N' [probe]"
    )
    assert (warning.severity, warning.code, warning.nodes) == ("warning", "probe", ("y",))


@pytest.mark.parametrize("effect", [Effect.WRONG_NUMBERS, Effect.UNCHECKED])
@pytest.mark.parametrize("when", [lambda n: True, lambda n: n.x.size(0) > 5])
def test_a_wrong_result_that_is_left_is_an_error(effect, when):
    probe = limit(fix(decline), effect=effect, when=when)
    with pytest.raises(OnnxImportError, match=r"be wrong: so, .*'y'\); of the weather") as caught:
        run(probe)
    assert caught.value.code == "wrong-result"
    assert "be wrong" in messages(run(probe, legalize=False).report)


def test_runaway_fixes_do_not_starve_another_node(monkeypatch):
    monkeypatch.setattr("onnx_importer._graph.budget.BASE_WORK", 0)
    monkeypatch.setattr("onnx_importer._graph.budget.WORK_PER_NODE", 10)
    runaway = fix(lambda b, x: reduce(lambda total, _: -total, range(10**6), x))
    body = " ".join(f"v{i + 1} = Abs(v{i})" for i in range(12))
    text = f"(float[2] v0) => (float[2] y) {{ {body} y = Relu(v12) }}"
    imported = run(replace(limit(runaway, on="Abs"), id="runaway"), limit(SOUND), text=text)
    assert op_types(imported) == [*["Abs"] * 12, "Max"]


def test_a_declined_fix_gives_its_reason_and_leaves_nothing_behind():
    imported = run(limit(fix(decline)))
    assert messages(imported.report).endswith("(1 node: 'y'); of the weather [probe]")
    assert [node.op_type for node in imported.model.graph.nodes] == ["Relu"]
    assert list(imported.model.graph.inputs[0].uses) == imported.model.graph.nodes


def test_the_next_fix_is_tried():
    assert op_types(run(limit(fix(decline), SOUND))) == ["Max"]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda b, x: [][0], "IndexError"),
        (lambda b, x: x.apply("Rleu"), "there is no operator Rleu"),
        (lambda b, x: b.op("Add", x, b.const(1)), "invalid Add"),
        (lambda b, x: x.apply("Abs", nonsense=1), "invalid Abs.*nonsense"),
        (lambda b, x: x.cast(TensorProto.INT64), r"gave int64\[N,2\] for 'y', which is float"),
        (lambda b, x: x.unsqueeze(0), r"gave float\[1,N,2\]"),
        (lambda b, x: b.concat([x, x], 1), r"gave float\[N,4\]"),
        (lambda b, x: x if x.extent(0) > 5 else -x, "a tensor has no truth value"),
        (lambda b, x: x if x.extent(0) == 5 else -x, "== cannot compare a tensor"),
        (lambda b, x: x if x.shape[0] else -x, "a dynamic size has no truth value"),
    ],
)
def test_a_faulty_fix_is_an_internal_error_that_names_it(build, message):
    pattern = f"the fix injected of probe failed at Relu node 'y': .*{message}"
    with pytest.raises(OnnxImportError, match=pattern) as caught:
        run(limit(fix(build)))
    assert caught.value.code == "internal"


def test_sizes_that_do_not_fit_in_a_rewrite_name_the_fix():
    with pytest.raises(OnnxImportError, match=r"invalid Add.*the fix injected of probe"):
        run(limit(fix(lambda b, x: x + np.ones(3))))


@pytest.mark.parametrize(
    ("when", "message"),
    [
        (lambda n: n.x.shape[7] == 1, "IndexError"),
        (lambda n: n.x, "it gave a Tensor, not True or False"),
        (lambda n: None, "it gave a NoneType"),
        (lambda n: (n.x + 1).rank == 2, "a condition cannot add nodes"),
    ],
)
def test_a_faulty_condition_is_an_internal_error_that_names_it(when, message):
    with pytest.raises(OnnxImportError, match=f"the condition of probe failed .*{message}"):
        run(limit(SOUND, when=when))


@pytest.mark.parametrize("copies", [1, 2])
def test_a_fix_that_never_settles(copies):
    endless = fix(lambda b, x: sum((x + i).apply("Relu") for i in range(copies)))
    with pytest.raises(OnnxImportError, match="the fixes of probe do not converge"):
        run(limit(endless))


def test_a_duplicate_id():
    with pytest.raises(OnnxImportError, match="2 limits with the id probe"):
        Target(None, [limit(), limit()])


def test_a_limit_on_an_unknown_operator():
    with pytest.raises(OnnxImportError, match="probe names the unknown operator Rleu"):
        Target(None, [limit(on="Rleu")])


@pytest.mark.parametrize(
    ("node", "reason"),
    [
        ("y = LeakyRelu<alpha = 0.5>(x)", "LeakyRelu with alpha is not supported"),
        ('y = Clip(x, "", x)', "Clip with max is not supported"),
        ("z, y = Dropout(x)", "Dropout with result 1 is not supported"),
    ],
)
def test_what_a_fix_does_not_take_makes_it_decline(node, reason):
    text = f"(float x) => (float[] y) {{ {node} }}"
    assert reason in messages(run(limit(SOUND, on="LeakyRelu Clip Dropout"), text=text).report)


def test_an_attribute_at_its_default_is_no_obstacle():
    text = "(float[2] x) => (float[] y) { y = Elu<alpha = 1.0>(x) }"
    assert op_types(run(limit(SOUND, on="Elu"), text=text)) == ["Max"]


@pytest.mark.parametrize(
    ("attributes", "operands", "reason"),
    [
        (HEADS, ', ""' * 10 + ", sink", "GroupQueryAttention with operand 17 is not supported"),
        (f"{HEADS}, from_the_future = 0", "", "with from_the_future is not supported"),
    ],
)
def test_a_refusal_passes_the_reason_on_instead_of_a_guess(attributes, operands, reason):
    with pytest.raises(OnnxImportError, match=reason) as caught:
        import_model(parse(GROUP_QUERY.format(attributes, operands)))
    assert "may help" not in str(caught.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (GROUP_QUERY.format("num_heads = 1", ""), "it lacks the attribute kv_num_heads"),
        (GROUP_QUERY.format('num_heads = "1", kv_num_heads = 1', ""), "num_heads has the wrong"),
        (GROUP_QUERY.format("num_heads = 1, kv_num_heads = 0", ""), "multiple of kv_num_heads"),
        ("(float[2] x) => (float[] y) { y = com.microsoft.BiasAdd(x, x) }", "the operand skip"),
    ],
)
def test_a_missing_operand_or_attribute_is_an_invalid_node(text, message):
    with pytest.raises(OnnxImportError, match=f"node 'y' is invalid: .*{message}") as caught:
        import_model(parse(text))
    assert caught.value.code == "invalid-node"
    assert message in messages(import_model(parse(text), ImportOptions(check=False)))


def test_notes_and_locations_carry_the_id():
    result = import_model(parse("(float[2, 2] x) => (float[] y) { [norm] y = LpNormalization(x) }"))
    (note,) = (item for item in result.diagnostics if item.code == "lp-norm-of-zero")
    assert (note.severity, note.nodes) == ("note", ("norm",))
    assert note.message.endswith("[lp-norm-of-zero]")
    assert '"norm"("lp-norm-of-zero")' in result.module.operation.get_asm(
        enable_debug_info=True, use_local_scope=True
    )
