"""Work grows in proportion to the model. It is counted in calls, which no load can change."""

import cProfile
import pstats
from functools import partial

import numpy as np
import pytest

from models import parse
from onnx_importer import import_model

BRANCHES = """then_branch = a() => (float[] p{i}) {{ p{i} = Neg(x{i}) }},
    else_branch = b() => (float[] q{i}) {{ q{i} = Abs(x{i}) }}"""
LINKS = {
    "contrib": "x{j} = com.microsoft.SkipLayerNormalization(x{i}, x0, v, v)",
    "contrib-with-sizes": "x{j} = com.microsoft.MultiHeadAttention<num_heads = 2>(x{i}, x0, x0)",
    "if": f"x{{j}} = If(c) <{BRANCHES}>",
    "sequence": "s{j} = SequenceInsert(s{i}, x{i})  x{j} = SequenceAt(s{j}, last)",
    "sequence-as-a-queue": """t{i} = SequenceInsert(s{i}, x{i})  s{j} = SequenceErase(t{i}, first)
        x{j} = SequenceAt(s{j}, last)""",
}


def chain(link, length):
    body = "\n".join(link.format(i=i, j=i + 1) for i in range(length))
    return parse(f"""(float[B, L, 4] x0, float[4] v, bool c) => (float[] x{length})
        <int64 first = {{0}}, int64 last = {{-1}}> {{ s0 = SequenceConstruct(x0)  {body} }}""")


def split(length):
    body = "\n".join(
        f"p{i} = SequenceAt(parts, i{i})  x{i + 1} = Add(x{i}, p{i})" for i in range(length)
    )
    text = f"""(float[B, 2] x0, float[B, {2 * length}] whole) => (float[] x{length})
        <int64 two = {{2}}> {{ parts = SplitToSequence<axis = 1>(whole, two)  {body} }}"""
    return parse(text, **{f"i{i}": np.int64(i) for i in range(length)})


MODELS = {kind: partial(chain, link) for kind, link in LINKS.items()} | {"split": split}


def calls(model):
    with cProfile.Profile() as profile:
        result = import_model(model)
    assert not [item for item in result.diagnostics if item.severity == "warning"]
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize("kind", MODELS)
def test_a_chain_grows_linearly(kind):
    _, short, long = (calls(MODELS[kind](length)) for length in (2, 50, 400))
    assert long < 9 * short
