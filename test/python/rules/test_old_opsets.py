"""Each upgrade step, and each old form that a lowering does not know."""

import itertools

import numpy as np
import pytest
from onnx import defs

from models import floats, parse
from numeric import (
    assert_form,
    evaluator_outputs,
    form,
    legalized,
    onnxruntime_outputs,
    random_feeds,
)
from onnx_importer._read.opsets.upgrades import NEWEST_OPSET, OLDEST_OPSET, STEPS

SOFTMAXES = """(float[2, 3, 4] x) => (float[2, 3, 4] a, float[2, 3, 4] b, float[2, 3, 4] c) {
    a = Softmax(x)
    b = LogSoftmax<axis = -2>(x)
    c = Hardmax<axis = 1>(x)
}"""
ATTRIBUTES = """(float[2, 1, 6] x) => (float[] a, float[] b, float[] c, float[] d, float[] e,
        float[] f, float[] g, float[] h, float[] i, int64[] j, float[] k, float[] l, float[] m) {
    a = Squeeze<axes = [1]>(x)
    b = Unsqueeze<axes = [0, 4]>(x)
    c, d = Split<axis = 2, split = [2, 4]>(x)
    e = Slice<starts = [1], ends = [-1], axes = [2]>(x)
    f = Pad<pads = [0, 1, 0, 0, 0, 2], value = 1.5>(x)
    g = Clip<min = -0.5>(x)
    h = ReduceMean<axes = [0, 2], keepdims = 0>(x)
    i, j = TopK<k = 2>(x)
    k = Dropout<ratio = 0.3>(x)
    l, m = Split<axis = 2>(x)
}"""
STATISTICS = {name: np.abs(floats(3, 2, seed=i)) + 0.1 for i, name in enumerate("sbmv")}

FORMS = [
    form("softmax family", SOFTMAXES, opset=11),
    form("attributes that became inputs", ATTRIBUTES, opset=9),
    form("the same, to the newest opset", ATTRIBUTES, opset=7, opset_version=NEWEST_OPSET),
    *(
        form(
            f"lone {text}", f"(float[2, 1, 4, 2] x) => (float[] y) {{ y = {text}(x) }}", opset=opset
        )
        for text, opset in (
            ("Hardmax<axis = 2>", 11),
            ("LogSoftmax", 11),
            ("Squeeze<axes = [1]>", 11),
            ("Clip<min = -0.5, max = 0.25>", 7),
            ('Pad<pads = [0, 0, 1, 0, 0, 0, 1, 1], mode = "reflect">', 7),
            ("ReduceL2<axes = [-1]>", 11),
            ('Upsample<scales = [1.0, 1.0, 2.0, 3.0], mode = "linear">', 7),
        )
    ),
    form(
        "lone Split",
        "(float[2, 6] x) => (float[] a, float[] b) { a, b = Split<axis = 1, split = [2, 4]>(x) }",
        opset=11,
    ),
    *(
        form(
            f"Resize 10 {mode} by {scales}",
            f'(float[1, 1, 5, 4] x) => (float[] y) {{ y = Resize<mode = "{mode}">(x, s) }}',
            opset=10,
            constants={"s": np.float32([1, 1, *scales])},
        )
        for mode, scales in (("nearest", (0.6, 1.5)), ("linear", (2, 1.5)))
    ),
    form(
        "Scatter",
        "(float[3, 2] x, float[1, 2] u) => (float[] y) { y = Scatter(x, i, u) }",
        opset=9,
        constants={"i": [[2, 0]]},
        opset_version=13,
    ),
    form(
        "BatchNormalization per activation",
        "(float[2, 3, 2] x) => (float[] y) { y = BatchNormalization<spatial = 0>(x, s, b, m, v) }",
        opset=7,
        constants=STATISTICS,
    ),
    form(
        "BatchNormalization",
        "(float[2, 3, 2] x) => (float[] y) { y = BatchNormalization<spatial = 1>(x, s, b, m, v) }",
        opset=7,
        constants={name: array[:, 0] for name, array in STATISTICS.items()},
    ),
    form(
        "GridSample",
        """(float[1, 1, 3, 3] x, float[1, 2, 2, 2] g) => (float[] y) {
            y = GridSample<mode = "bilinear">(x, g)
        }""",
        opset=16,
    ),
    form("DFT", "(float[2, 4, 3, 1] x) => (float[] y) { y = DFT(x) }"),
    form(
        "GroupNormalization",
        """(float[2, 6, 2] x, float[2] s, float[2] b) => (float[2, 6, 2] y) {
            y = GroupNormalization<num_groups = 2>(x, s, b)
        }""",
        opset=18,
        check=False,
        reference=lambda _, feeds: [group_norm(**feeds)],
    ),
    form(
        "opset 6, through onnx's converter",
        "(float[2, 3] x, float[3] b) => (float[2, 3] y) { y = Add<broadcast = 1>(x, b) }",
        opset=6,
        reference=evaluator_outputs,
    ),
]


def group_norm(x, s, b):
    groups = x.reshape(2, 2, -1)
    normal = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 1e-5)
    return (normal * s[:, None] + b[:, None]).reshape(x.shape)


@pytest.mark.parametrize("case", FORMS)
@pytest.mark.sampled(6)
def test_numbers(case):
    assert_form(case)


def test_roi_align_keeps_its_old_pixel_offset():
    # IREE compiles no RoiAlign, so ONNX Runtime runs both forms.
    model = parse(
        """(float[1, 1, 6, 6] x) => (float[] y) {
            y = RoiAlign<output_height = 2, output_width = 2, sampling_ratio = 2>(x, r, b)
        }""",
        opset=10,
        r=np.float32([[0, 1, 4, 5]]),
        b=[0],
    )
    upgraded, feeds = legalized(model), random_feeds(model)
    assert upgraded.opset_import[0].version == 16
    np.testing.assert_allclose(
        onnxruntime_outputs(upgraded, feeds), onnxruntime_outputs(model, feeds)
    )


def test_every_removed_attribute_and_changed_default_has_a_step():
    schemas = [s for s in defs.get_all_schemas_with_history() if not s.domain]
    schemas.sort(key=lambda schema: (schema.name, schema.since_version))
    changes = [
        (new.name, new.since_version)
        for old, new in itertools.pairwise(schemas)
        if old.name == new.name
        and OLDEST_OPSET < new.since_version <= NEWEST_OPSET
        and any(
            name not in new.attributes or new.attributes[name].default_value != before.default_value
            for name, before in old.attributes.items()
        )
    ]
    assert len(changes) > 20
    assert [
        (name, version) for name, version in changes if version not in STEPS.get(name, {})
    ] == []
