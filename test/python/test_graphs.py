"""Repairs, scopes, functions, domains and names."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import AttributeProto, TensorProto, helper, numpy_helper

from models import floats, messages, operators, parse, resources, text_of, write
from numeric import assert_matches, legalized, onnxruntime_outputs, random_feeds
from onnx_importer import ImportOptions, OnnxImportError, import_model


def simple():
    return parse("(float[2] x) => (float[2] y) { h = Add(x, w) y = Relu(h) }", w=floats(2))


def function(name, body, signature="(a) => (b)", opset=17, header=""):
    imports = f'opset_import: ["": {opset}, "f": 1]'
    return f'<domain: "f", {header} {imports}> {name} {signature} {{ {body} }}'


def reverse_nodes(model):
    model.graph.node.reverse()


def repeat_metadata(model):
    for value in "ab":
        model.metadata_props.add(key="stage", value=value)


def spell_out_domain(model):
    model.opset_import[0].domain = model.graph.node[0].domain = "ai.onnx"


def negative_size(model):
    model.graph.output[0].type.tensor_type.shape.dim[0].dim_value = -1


@pytest.mark.parametrize(
    ("damage", "note"),
    [
        (reverse_nodes, "sorted the nodes"),
        (lambda model: model.graph.ClearField("name"), "empty name"),
        (lambda model: model.graph.output[0].type.tensor_type.ClearField("shape"), "no shape"),
        (lambda model: model.graph.output[0].ClearField("type"), "no shape"),
        (negative_size, "negative sizes"),
        (lambda model: model.graph.initializer.extend(simple().graph.initializer), "identical"),
        (repeat_metadata, "repeated metadata key"),
        (lambda model: setattr(model, "ir_version", 3), "missing from the inputs: 'w'"),
        (spell_out_domain, ""),
        (lambda model: model.graph.input.add(name="w", type=model.graph.input[0].type), ""),
    ],
)
def test_repair(damage, note):
    def body(module):
        return str(module).split("\n", 2)[2]

    model = simple()
    damage(model)
    result = import_model(model, ImportOptions(strict=True))
    assert note in messages(result, "note")
    assert body(result.module) == body(import_model(simple()).module)


@pytest.mark.parametrize("count", [2, 5000])
def test_repeated_initializers_that_differ(count):
    model = parse("() => (float[] y) { y = Neg(w) }", w=floats(count))
    model.graph.initializer.append(numpy_helper.from_array(floats(count), "w"))
    assert list(resources(text_of(model))) == ["w"]
    model.graph.initializer.append(numpy_helper.from_array(floats(count, seed=1), "w"))
    with pytest.raises(OnnxImportError, match="'w' is defined twice, with different contents"):
        import_model(model)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        (
            "a = Add(x, b) b = Neg(a) y = Neg(b)",
            "cycle through the value 'a': Add node 'a', Neg node 'b'",
        ),
        ("y = Add(x, y)", "cycle"),
        ("y = Add(x, ghost)", "'ghost' is used by Add node 'y', but nothing defines it"),
        ("z = Neg(x)", "'y' is a graph output, but nothing defines it"),
        ("y = Neg(x) y = Abs(x)", "'y' is defined a second time, by Abs node"),
        (
            "y = Relu<nonsense = 1>(x)",
            r"checker rejects Relu node 'y': .*nonsense.*\n.*check=False",
        ),
        ("y = Frobnicate(x)", "checker rejects Frobnicate node 'y'"),
        ("y = MatMul(x, m)", r"MatMul node 'y' is invalid: .*\n.*check=False"),
        ("y = Add(x, i)", "Add node 'y' is invalid"),
        (
            'y = Loop("", "") <body = b (int64 k, bool c) => (bool c) {}>',
            "Loop node 'y' needs a body with 2 inputs and 2 outputs, not 2 and 1",
        ),
    ],
)
def test_broken_graph(nodes, message):
    model = parse(f"(float[2] x, float[3, 3] m, int64[2] i) => (float[2] y) {{ {nodes} }}")
    with pytest.raises(OnnxImportError, match=message):
        import_model(model)
    if "--no-check" in message:
        assert len(operators(text_of(model, check=False))) == 1


@given(st.data())
def test_any_order_of_nodes_gives_the_same_numbers(data):
    nodes, count = [], data.draw(st.integers(1, 8))
    for i in range(count):
        a, b = (data.draw(st.integers(0, i)) for _ in range(2))
        branch = f"g () => (float[2] r) {{ r = Sub(v{a}, v{b}) }}"
        choices = [f"Sub(v{a}, v{b})", f"If(c)<then_branch = {branch}, else_branch = {branch}>"]
        nodes.append(f"v{i + 1} = {data.draw(st.sampled_from(choices))}")
    ordered, shuffled = (
        parse(f"(float[2] v0, bool c) => (float[2] v{count}) {{ {' '.join(order)} }}")
        for order in (nodes, data.draw(st.permutations(nodes)))
    )
    feeds = random_feeds(ordered)
    np.testing.assert_array_equal(
        onnxruntime_outputs(legalized(shuffled), feeds), onnxruntime_outputs(ordered, feeds)
    )


def test_innermost_name_wins():
    model = parse(
        """(float[3] x, float[1] total, bool c) => (float[3] y, float[3] z) {
            looped = Loop(four, yes, x) <body = b (int64 i, bool go, float[3] total)
                    => (bool again, float[3] grown) {
                again = Identity(go)
                grown = Add(total, x)
            }>
            y = Mul(looped, total)
            z = If(c) <then_branch = t () => (float[3] r) <float[3] w = {1, 2,
                3}> { r = Add(x, w) },
                       else_branch = e () => (float[3] r) { r = Add(x, w) }>
        }""",
        four=4,
        yes=True,
        w=np.float32([10]),
    )

    def expected(_, feeds):
        x = feeds["x"]
        return [5 * x * feeds["total"], x + np.float32([1, 2, 3] if feeds["c"] else 10)]

    assert_matches(model, *(random_feeds(model, c=c) for c in (True, False)), reference=expected)


def test_outputs_that_repeat_or_are_inputs_or_initializers():
    model = parse(
        "(float[2] x) => (float[2] y, float[2] x, float[2] w, float[2] y) { y = Neg(x) }",
        w=floats(2),
    )
    assert_matches(
        model, reference=lambda _, feeds: [-feeds["x"], feeds["x"], floats(2), -feeds["x"]]
    )


def test_functions_nest_overload_and_pass_attributes():
    leaky = "b = LeakyRelu<alpha: float = @slope>(a)"
    model = parse(
        """(float[2, 3, 4] x) => (float[] p, float[] q, float[] r, float[] s, float[] t) {
            p = f.Leaky(x)
            q = f.Outer<gain = 0.5>(x)
            r = f.Leaky:negated(x)
            s, t = f.Old(x)
        }""",
        functions=function("Leaky", leaky, "<slope: float = 0.25> (a) => (b)")
        + function("Leaky", "b = Neg(a)", header='overload: "negated",')
        + function(
            "Outer", "x = f.Leaky<slope: float = @gain>(a) b = Add(x, a)", "<gain> (a) => (b)"
        )
        + function("Old", "b = Softmax(a)", "(a) => (b, a)", opset=11),
    )

    def expected(_, feeds):
        x = feeds["x"]
        softmax = np.exp(x) / np.exp(x).sum((1, 2), keepdims=True)
        return [np.maximum(x, x / 4), np.maximum(x, x / 2) + x, -x, softmax, x]

    assert_matches(model, reference=expected, opset_version=20)


def chain_of_functions(count, calls):
    bodies = [
        " ".join(f"v{k + 1} = f.F{i + 1}(v{k})" for k in range(calls)) for i in range(count)
    ] + [f"v{calls} = Neg(v0)"]
    return "".join(function(f"F{i}", body, f"(v0) => (v{calls})") for i, body in enumerate(bodies))


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        (
            function("F0", "b = f.G(a)") + function("G", "b = f.F0(a)"),
            "'F0' is recursive, through 'F0', 'G'",
        ),
        (chain_of_functions(60, 2), "more than 2,000,000 nodes"),
        (chain_of_functions(150, 1), "nests calls more than 100 deep"),
        (function("F0", "b = Add(a, x)"), "nothing defines it"),
    ],
    ids=["recursion", "explosion", "depth", "capture"],
)
def test_bad_functions(functions, message):
    with pytest.raises(OnnxImportError, match=message):
        import_model(parse("(float x) => (float y) { y = f.F0(x) }", functions=functions))


def test_names_are_data(work):
    odd = 'a"b\nc\\d é重\x1b[0m'
    names = [odd, "#-}", "0", "a/b", "a:b", "a_b", "_a_b"]
    model = parse("(float[N] x) => (float[] y) { y = Sum(x) }")
    for i, name in enumerate(names):
        model.graph.node[0].input.append(name)
        model.graph.initializer.append(numpy_helper.from_array(np.float32([2**i]), name))
    model.producer_name = model.graph.node[0].name = odd
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = odd
    assert_matches(model)
    model.graph.node[0].input.append(f"{odd}?")
    with pytest.raises(OnnxImportError) as caught:
        import_model(model)
    assert r'a"b\nc\d é重\x1b[0m?' in str(caught.value)


def test_names_that_are_not_utf8(work):
    data = parse("(float[2] QQ) => (float[2] y) { y = Neg(QQ) }").SerializeToString()
    (work / "m.onnx").write_bytes(data.replace(b"QQ", b"\xff\xfe"))
    assert r'input_names = ["\\xff\\xfe"]' in text_of("m.onnx")


def test_every_kind_of_attribute(work):
    model = parse("(float[2] x) => (float[2] y) { y = custom.Op(x) }")
    tensor_type = helper.make_tensor_type_proto(TensorProto.FLOAT, [2])
    branch = parse("() => (float[2] r) { r = Neg(x) }").graph
    model.graph.node[0].attribute.extend(
        [
            helper.make_attribute("limits", [float("nan"), float("-inf")]),
            helper.make_attribute("text", b"\xff\0"),
            helper.make_attribute("tensors", [numpy_helper.from_array(np.int8([7]))]),
            helper.make_attribute("type", tensor_type),
            helper.make_attribute("graphs", [branch, branch]),
            AttributeProto(name="none", type=AttributeProto.INTS),
            AttributeProto(name="untyped", i=3),
        ]
    )
    text = text_of(write(model, "m.onnx"))
    for expected in (
        "limits = [0x7FC00000 : f32, 0xFF800000 : f32]",
        r'text = "\FF\00"',
        "tensors = [dense_resource<y> : tensor<1xsi8>]",
        "type = !torch.vtensor<[2],f32>",
        "none = []",
        "untyped = 3 : si64",
    ):
        assert f"torch.onnx.{expected}" in text
    assert text.count("torch.operator_terminator") == 2
