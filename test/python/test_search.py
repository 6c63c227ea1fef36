"""The search covers what the importer claims, and notices what is wrong."""

import dataclasses

import numpy as np
from onnx import defs

from devtools.search import packs
from devtools.search.draft import Draft
from devtools.search.forms import make_form
from devtools.search.recipes import NOT_DRAWN, RECIPES
from devtools.search.recipes.speed import SPEED_RECIPES
from onnx_importer import ImportOptions, import_model
from onnx_importer._backends.support import load_table
from onnx_importer._ops import RULE_SET
from onnx_importer._ops.functions import has_body
from onnx_importer._support.worker import Worker

BY_NAME = {recipe.name: recipe for recipe in RECIPES}


def test_every_claimed_operator_is_drawn():
    claimed = {name for item in (*RULE_SET.rules, *RULE_SET.forms) for _, name in item.operators}
    claimed |= load_table("iree").opsets.keys()
    opsets = {"": defs.onnx_opset_version()}
    claimed |= {s.name for s in defs.get_all_schemas() if has_body(("", s.name), opsets)}
    assert claimed - set(BY_NAME) - set(" ".join(NOT_DRAWN).split()) == set()


def test_a_seed_gives_the_same_form():
    first, second, other = (make_form(seed, 0, BY_NAME["Conv"]) for seed in (1, 1, 2))
    assert first.module == second.module != other.module


def test_each_form_of_a_pack_gets_its_own_verdict():
    right, wrong, broken = (make_form(0, index, BY_NAME["Neg"]) for index in range(3))
    wrong.references = [[np.full_like(array, 77) for array in wrong.references[0]]]
    broken = dataclasses.replace(broken, module=broken.module.replace("onnx.Neg", "onnx.None"))
    with Worker() as worker:  # it forks, which a process that has run IREE cannot do
        verdicts = worker.call(packs.judge, [right, wrong, broken])
    outcomes = [verdicts[index].outcome for index in range(3)]
    assert outcomes == [packs.MATCHES, packs.WRONG, packs.NOT_COMPILED]


def test_the_large_forms_reach_every_optimization():
    reached = set()
    for recipe in SPEED_RECIPES:
        for seed in range(10):
            draft = Draft(str(seed), recipe.domain, recipe.name)
            options = ImportOptions(target="iree-hip" if recipe.name == "attention" else None)
            result = import_model(draft.finish(recipe.build(draft)), options)
            reached |= {item.code for item in result.diagnostics}
    optimizations = {rule.id for rule in RULE_SET.rules if rule.slow}
    # These take small operands too.
    assert optimizations - reached <= {"dynamic-global-pool", "matmul-integer-in-floats"}
