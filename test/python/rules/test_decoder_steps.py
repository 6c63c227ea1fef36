"""Decoders as optimum exports them, whose caches are plain Concats."""

import numpy as np
import pytest

from models import floats, parse
from numeric import assert_matches, iree_outputs
from onnx_importer import ImportOptions, OnnxImportError, import_model

LAYER = """q{0} = MatMul(x, w)  new{0} = Unsqueeze(q{0}, axes)
    cache{0} = Concat<axis = -2>({1}, new{0})
    keys{0} = Transpose<perm = [0, 1, 3, 2]>(cache{0})  scores{0} = MatMul(new{0}, keys{0})
    mixed{0} = MatMul(scores{0}, cache{0})  flat{0} = Squeeze(mixed{0}, axes)
    y{0} = MatMul(flat{0}, v)"""
INPUTS = "float[B, S, 256] x, float[B, 1, P, 264] past, bool[1] has_past"
WITH_PAST = f"({INPUTS}) => (float[] y, float[] cache) {{ {LAYER.format('', 'past')} }}"
MERGED = f"""({INPUTS}) => (float[] y, float[] cache) {{
    y, cache = If(has_past) <
        then_branch = a () => (float[] y1, float[] cache1) {{ {LAYER.format(1, "past")} }},
        else_branch = b () => (float[] y2, float[] cache2) {{ {LAYER.format(2, "new2")} }}>
}}"""


def decoder(text):
    weights = {"w": floats(256, 264) / 64, "v": floats(264, 1001, seed=1) / 16}
    return parse(text, axes=np.int64([1]), **weights)


def step(batch, length, past, has_past=True):
    feeds = {"x": floats(batch, length, 256), "past": floats(batch, 1, past, 264, seed=2) / 4}
    return feeds | {"has_past": np.array([has_past])}


@pytest.mark.parametrize(
    ("text", "dims", "rule"),
    [
        (MERGED, {}, "if-decoder-step"),
        (MERGED, {"B": 1}, "if-decoder-step"),
        (WITH_PAST, {}, "matmul-by-row-count"),
        (WITH_PAST, {"B": 1, "S": 1}, "matmul-in-bands"),
    ],
    ids=["merged", "merged-batch", "with-past", "fixed"],
)
@pytest.mark.sampled(2)
def test_a_step_and_all_other_runs_match(text, dims, rule):
    runs = [(1, 1, 5), (1, 1, 0), (1, 1, 3, False), (1, 7, 2), (3, 1, 4), (2, 9, 1, False)]
    fitting = [x for x in runs if (x[0], x[1]) == (dims.get("B", x[0]), dims.get("S", x[1]))]
    result = assert_matches(decoder(text), *(step(*x) for x in fitting), dims=dims, atol=1e-3)
    assert {rule, "matmul-in-bands"} <= {item.code for item in result.diagnostics}


def test_a_cache_of_another_batch_stops_the_step():
    feeds = step(1, 1, 5) | {"past": floats(2, 1, 5, 264)}
    with pytest.raises(OnnxImportError, match="both named 'B'"):
        iree_outputs(import_model(decoder(MERGED)), feeds)


def test_no_optimize_leaves_one_if():
    result = import_model(decoder(MERGED), ImportOptions(optimize=False))
    assert str(result.module).count("onnx.If") == 1
