"""Each clause of the driver's contract, shown on a rule that keeps it or breaks it."""

from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import pytest
from onnx import TensorProto

from models import messages, parse
from onnx_importer import ImportOptions, OnnxImportError, import_model
from onnx_importer._backends.support import Outcome, Table
from onnx_importer._backends.targets import IREE, Target
from onnx_importer._ops import RULE_SET
from onnx_importer._ops.microsoft import activations
from onnx_importer._pipeline import run_pipeline
from onnx_importer._rewrite import Builder, DeclinedError, Tensor
from onnx_importer._rewrite.rules import canonicalization, decomposition, workaround
from onnx_importer._support.diagnostics import Report

RELU = "(float[N, 2] x) => (float[] y) { y = Relu(x) }"
GROUP_QUERY = """(float[1, 1, 8] q, int32[1] last, int32 total, float[1] sink) => (float[] y) {{
    y, k, v = com.microsoft.GroupQueryAttention<{}>(q, q, q, "", "", last, total{})
}}"""
HEADS = "num_heads = 1, kv_num_heads = 1"


@dataclass(frozen=True)
class Measured(Target):
    outcomes: tuple = ()  # by operator; all others pass

    def worst(self, cell):
        return dict(self.outcomes).get(cell.operator[1], Outcome.PASSES), Table("probe", "1")


def rule(build, kind=decomposition, on="Relu", name="probe", **details):
    def function(b: Builder, x: Tensor):
        return build(b, x)

    return replace(kind(*on.split(), **details)(function), id=name)


def bug(build, **details):
    return rule(
        build,
        workaround,
        seen_in=IREE,
        **(details if "wrong" in details else {"fails": "so", **details}),
    )


def run(*rules, text=RELU, outcomes=None, **options):
    target = Measured(None, ("iree",), outcomes=tuple((outcomes or {}).items()))
    rule_set = replace(RULE_SET, rules=rules)
    return run_pipeline(parse(text), ImportOptions(**options), Report(), target, rule_set)


def op_types(imported):
    return [node.op_type for node in imported.model.graph.nodes if node.op_type != "Constant"]


def decline(b, x):
    x + 1
    raise DeclinedError("of the weather")


def sound(b, x):
    return x.apply("Max", 0)


def by_halves(b, x):
    return (x + x.apply("Abs")) / 2


FAILING = {"Relu": Outcome.FAILS}


def test_a_legal_node_is_not_decomposed():
    assert op_types(run(rule(sound))) == ["Relu"]


@pytest.mark.parametrize(("for_extremes", "left"), [(False, "Relu"), (True, "Max")])
def test_an_inexact_node_is_legal_unless_a_rule_mends_its_extremes(for_extremes, left):
    imported = run(rule(sound, for_extremes=for_extremes), outcomes={"Relu": Outcome.INEXACT})
    assert (op_types(imported), messages(imported.report)) == ([left], "")


@pytest.mark.parametrize(
    ("outcome", "code", "words"),
    [
        (Outcome.FAILS, "unsupported-form", "may not compile: probe 1 fails on float with dynamic"),
        (Outcome.UNVERIFIED, "unverified", "probe 1 has not been measured on float with dynamic"),
    ],
)
def test_an_illegal_node_that_is_left_is_warned_of(outcome, code, words):
    warning = run(outcomes={"Relu": outcome}).report.diagnostics[-1]
    assert (warning.severity, warning.code, warning.nodes) == ("warning", code, ("y",))
    assert words in warning.message


def test_a_decomposition_that_leaves_an_illegal_node_is_undone():
    rules = rule(sound), rule(by_halves, name="other")
    imported = run(*rules, outcomes=FAILING | {"Max": Outcome.FAILS})
    assert op_types(imported) == ["Abs", "Add", "Div"]
    assert list(imported.model.graph.inputs[0].uses) == imported.model.graph.nodes[:2]


def test_no_wrong_node_takes_the_place_of_one_that_fails():
    assert op_types(run(rule(sound), outcomes=FAILING | {"Max": Outcome.WRONG})) == ["Relu"]


def test_a_rule_is_not_tried_on_its_own_operator_again():
    assert op_types(run(bug(lambda b, x: -b.same_op(-x)[0]))) == ["Neg", "Relu", "Neg"]


def test_an_unknown_condition_gets_the_workaround_and_not_the_decomposition():
    when = {"when": lambda n: n.x.size(0) > 5}
    assert op_types(run(bug(sound, **when))) == ["Max"]
    assert op_types(run(rule(sound, **when), outcomes=FAILING)) == ["Relu"]


@pytest.mark.parametrize("when", [lambda n: True, lambda n: n.x.size(0) > 5])
def test_a_wrong_result_that_is_left_is_an_error(when):
    probe = bug(decline, wrong="so", when=when)
    pattern = r"be wrong: so \(iree 3\.14\), .*'y'\); of the weather"
    with pytest.raises(OnnxImportError, match=pattern) as caught:
        run(probe)
    assert caught.value.code == "wrong-result"
    assert "be wrong" in messages(run(probe, legalize=False).report)


def test_runaway_rules_do_not_starve_another_node(monkeypatch):
    monkeypatch.setattr("onnx_importer._ir.budget.BASE_WORK", 0)
    monkeypatch.setattr("onnx_importer._ir.budget.WORK_PER_NODE", 10)
    runaway = bug(lambda b, x: reduce(lambda total, _: -total, range(10**6), x), on="Abs")
    body = " ".join(f"v{i + 1} = Abs(v{i})" for i in range(12))
    text = f"(float[2] v0) => (float[2] y) {{ {body} y = Relu(v12) }}"
    assert op_types(run(runaway, bug(sound, name="other"), text=text)) == [*["Abs"] * 12, "Max"]


def test_a_rule_that_declines_gives_its_reason_and_leaves_nothing_behind():
    imported = run(bug(decline))
    assert messages(imported.report).endswith("(1 node: 'y'); of the weather [probe]")
    assert [node.op_type for node in imported.model.graph.nodes] == ["Relu"]
    assert list(imported.model.graph.inputs[0].uses) == imported.model.graph.nodes


def test_the_next_rule_is_tried():
    assert op_types(run(rule(decline), rule(sound, name="other"), outcomes=FAILING)) == ["Max"]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda b, x: [][0], "IndexError"),
        (lambda b, x: b.node.device, "only an optimization knows the device"),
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
def test_a_faulty_rule_is_an_internal_error_that_names_it(build, message):
    pattern = f"the rule probe failed at Relu node 'y': .*{message}"
    with pytest.raises(OnnxImportError, match=pattern) as caught:
        run(bug(build))
    assert caught.value.code == "internal"


def test_an_exception_in_a_contrib_rule_is_ours_too(monkeypatch):
    monkeypatch.setattr(activations, "_gelu", lambda x: {}["key"])
    with pytest.raises(OnnxImportError, match=r"the rule gelu failed .*KeyError") as caught:
        import_model(parse("(float[2] x) => (y) { y = com.microsoft.Gelu(x) }"))
    assert caught.value.code == "internal"


def test_sizes_that_do_not_fit_in_a_rewrite_name_the_rule():
    with pytest.raises(OnnxImportError, match=r"invalid Add.*as the rule probe found"):
        run(bug(lambda b, x: x + np.ones(3)))


@pytest.mark.parametrize(
    ("when", "message"),
    [
        (lambda n: n.x.shape[7] == 1, "IndexError"),
        (lambda n: n.x, "gave a Tensor, not a bool"),
        (lambda n: None, "gave a NoneType"),
        (lambda n: (n.x + 1).rank == 2, "a condition cannot add nodes"),
    ],
)
def test_a_faulty_condition_is_an_internal_error_that_names_it(when, message):
    with pytest.raises(OnnxImportError, match=f"the rule probe failed .*{message}"):
        run(bug(sound, when=when))


@pytest.mark.parametrize("copies", [1, 2])
def test_a_canonicalization_that_never_settles(copies):
    endless = rule(lambda b, x: sum((x + i).apply("Relu") for i in range(copies)), canonicalization)
    with pytest.raises(OnnxImportError, match="the rules probe do not converge"):
        run(endless)


@pytest.mark.parametrize(
    ("node", "reason"),
    [
        ("y = LeakyRelu<alpha = 0.5>(x)", "LeakyRelu with alpha is not supported"),
        ('y = Clip(x, "", x)', "Clip with max is not supported"),
        ("z, y = Dropout(x)", "Dropout with result 1 is not supported"),
    ],
)
def test_what_a_rule_does_not_take_makes_it_decline(node, reason):
    text = f"(float x) => (float[] y) {{ {node} }}"
    assert reason in messages(run(bug(sound, on="LeakyRelu Clip Dropout"), text=text).report)


def test_an_attribute_at_its_default_is_no_obstacle():
    text = "(float[2] x) => (float[] y) { y = Elu<alpha = 1.0>(x) }"
    assert op_types(run(bug(sound, on="Elu"), text=text)) == ["Max"]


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
        (GROUP_QUERY.format('num_heads = "1", kv_num_heads = 1', ""), "num_heads cannot be text"),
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
    (note,) = (item for item in result.diagnostics if item.code == "lp-norm-guarded")
    assert (note.severity, note.nodes) == ("note", ("norm",))
    assert note.message.endswith("[lp-norm-guarded]")
    assert '"norm"("lp-norm-guarded")' in result.module.operation.get_asm(
        enable_debug_info=True, use_local_scope=True
    )
