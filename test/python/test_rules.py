"""Each rule, and all of them together, against ONNX Runtime. Nothing here compiles."""

import dataclasses
import random
from collections import Counter
from functools import cache

import pytest
from onnx import defs
from onnx.numpy_helper import to_array

from devtools.oracle import Oracle, difference
from devtools.reproducers import NAMES, Reproducer
from devtools.search.draft import Draft
from devtools.search.recipes import RECIPES
from devtools.support.main import FORM_NAMES
from devtools.support.samples import LEGALITY, operator_of
from onnx_importer import ImportOptions, OnnxImportError
from onnx_importer._backends.support import load_table
from onnx_importer._check.rule_check import rewritten_by, runnable
from onnx_importer._ir.proto.graphs import walk_nodes
from onnx_importer._ops import RULE_SET
from onnx_importer._pipeline import run_pipeline
from onnx_importer._rewrite.operators import ml, op
from onnx_importer._support.diagnostics import Report
from onnx_importer._support.options import TARGET_NAMES

# The first three have tests of their own flags. The rest make random numbers, or change no node.
_APART = {"expand-functions", "fold-shapes", "dropout-by-mask", "random-seed", "random-by-hash"}
RULES = [rule for rule in RULE_SET.rules if rule.id not in _APART and not rule.keeps_node]
# Their conditions need larger operands than the samples have: see rules/test_fast_forms.py,
# rules/test_decoder_steps.py, rules/test_byte_products.py and test_tuning.py.
_FOR_LARGE_WEIGHTS = {
    "moe-by-tokens",
    "quantized-moe-by-tokens",
    "if-decoder-step",
    "matmul-in-bands",
    "matmul-in-whole-tiles",
    "matmul-integer-signed",
    "matmul-of-dequantized",
    "product-of-one-sample",
}
# ONNX Runtime has no kernel for the CPU: see rules/test_contrib.py.
_UNREACHED = {
    *_FOR_LARGE_WEIGHTS,
    "bias-add",
    "bias-split-gelu",
    "channels-last-group-norm",
    "memcpy",
    "matmul-of-heads",  # which takes only a GPU's attention: see test_devices.py
    "loop-result-handed-on",  # which takes only what another rule makes
    "vulkan-other-floats",  # which only declines
}
# Where ONNX Runtime has no kernel, onnx cannot stand in. Its evaluator ignores Hardmax's opset, and
# miscounts some windows. Its newest Erf takes no integers.
_MISJUDGED_BY_ONNX = {"AveragePool", "Erf", "Hardmax", "QLinearConv"}


@cache
def drawn(number, seed):
    recipe = RECIPES[number]
    draft = Draft(f"rules {seed}", recipe.domain, recipe.name)
    model = draft.finish(recipe.build(draft))
    return (
        None
        if draft.is_random
        else (f"{recipe.name} {seed}", model, draft.feeds, draft.rounds, True)
    )


@cache
def reproducers():
    found = map(Reproducer, NAMES)
    return [(item.name, item.model, item.feeds, False, item.check) for item in found]


def samples_for(rule, count):
    """Yield the reproducers that have one of the rule's operators, then so many draws."""
    names = {name for _, name in rule.operators}
    failing_a_check = {item.id for item in RULE_SET.rules if item.unchecked}
    for sample in reproducers():
        if sample[0] in failing_a_check:
            continue
        if not names or any(node.op_type in names for node in walk_nodes(sample[1].graph.node)):
            yield sample
    opsets = {"": defs.onnx_opset_version(), "ai.onnx.preview": 1}
    numbers = [
        number
        for number, recipe in enumerate(RECIPES)
        if rule.covers(operator_of(recipe), opsets)
        or (recipe.name in names and not recipe.domain and not defs.has(recipe.name))
        or (recipe.name.islower() and names & {"Loop", "If", "ConcatFromSequence", "SequenceMap"})
    ]
    for seed in range(count * (1 + len(numbers) // 8)) if numbers else ():
        if (sample := drawn(random.Random(seed).choice(numbers), seed)) is not None:
            yield sample


def unless_refused(sample, function, *arguments, **named):
    try:
        return function(*arguments, **named)
    except OnnxImportError as error:
        is_slander = error.code == "invalid-node" and next(Oracle(sample[1]).results(sample[2]), 0)
        if error.code == "internal" or is_slander:
            pytest.fail(f"{sample[0]}: {error}")
        return None


def fault_of(sample, rewritten):
    """Return None if nothing can tell, and else how the two models differ."""
    label, model, feeds, rounds, _ = sample
    before, after = (list(Oracle(item).results(feeds)) for item in (model, rewritten))
    if not before:
        return None
    if label.split()[0] in _MISJUDGED_BY_ONNX and not Oracle(model).run_kernels(feeds):
        return None
    if not after:
        return f"{label}: it does not run" if Oracle(rewritten).is_refused(feeds) else None
    faults = [difference(results, before, rounds) for results in after]
    return f"{label}: {faults[0]}" if all(faults) else ""


def is_refused_by_design(rule, sample):
    """Vulkan's division asserts that 32 bits hold its operands."""
    arrays = (*sample[2].values(), *map(to_array, sample[1].graph.initializer))
    return rule.id == "vulkan-int64-division" and any(
        abs(array.astype(float)).max(initial=0) >= 2**31 for array in arrays
    )


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.id)
def test_a_rule_is_right_on_every_sample_that_it_takes(rule, request):
    is_whole, faults = request.config.getoption("--whole"), []
    for sample in samples_for(rule, 40):
        if not is_whole and len(faults) >= 4:
            break
        if is_refused_by_design(rule, sample):
            continue
        rewritten = unless_refused(sample, rewritten_by, rule, sample[1], check=sample[4])
        if rewritten is not None and (fault := fault_of(sample, rewritten)) is not None:
            faults.append(fault)
    assert list(filter(None, faults)) == []
    assert faults or rule.id in _UNREACHED or rule.unchecked, "no sample reaches it"


@pytest.mark.sampled(4)
@pytest.mark.parametrize("first", range(0, 2000, 100))
def test_the_legalizer_is_right_for_any_target_and_order(first):
    faults = []
    for seed in range(first, first + 100):
        chance = random.Random(seed)
        (number,) = chance.choices(range(len(RECIPES)), [recipe.weight for recipe in RECIPES])
        rules = chance.sample(RULE_SET.rules, len(RULE_SET.rules)) if seed % 2 else RULE_SET.rules
        rule_set = dataclasses.replace(RULE_SET, rules=rules)
        options = ImportOptions(target=chance.choice([None, None, *TARGET_NAMES]))
        if (sample := drawn(number, seed)) is None:
            continue
        imported = unless_refused(
            sample, run_pipeline, sample[1], options, Report(), rule_set=rule_set
        )
        faults += [] if imported is None else [fault_of(sample, runnable(imported.model))]
    assert list(filter(None, faults)) == []
    assert faults.count("") > 70


def test_ids_are_unique():
    ids = Counter(rule.id for rule in RULE_SET.rules)
    assert [name for name, count in ids.items() if count > 1 or name in FORM_NAMES] == []


def test_a_workaround_names_its_back_end_and_its_symptom():
    workarounds = [rule for rule in RULE_SET.rules if rule.kind.value == "workaround"]
    assert [x.id for x in workarounds if not (x.seen_in and (x.fails or x.wrong))] == []
    assert [x.id for x in RULE_SET.rules if x.seen_in and x not in workarounds] == []


def test_forms_of_one_operator_differ_in_an_attribute():
    for operator, forms in LEGALITY._forms.items():
        for index, form in enumerate(forms):
            for other in forms[:index]:
                listed = {**form.attributes, **other.attributes}
                values = [(form.attributes.get(x, []), other.attributes.get(x, [])) for x in listed]
                lists = [pair for pair in values if all(isinstance(x, list) for x in pair)]
                assert any(set(a).isdisjoint(b) for a, b in lists), (operator, form.name)


@pytest.mark.parametrize("backend", TARGET_NAMES)
def test_every_form_is_measured(backend):
    table = load_table(backend)
    measured = {tuple(cell.split()[:2]) for cell in table.cells}
    missing = [
        (name, form.name)
        for form in RULE_SET.forms
        for name in (".".join(filter(None, operator)) for operator in form.operators)
        if form.name not in table.forms and (name, form.name) not in measured
    ]
    assert sorted(missing) == []


def test_the_names_of_operators_are_those_of_onnx():
    for names, domain in ((op, ""), (ml, "ai.onnx.ml")):
        schemas = defs.get_all_schemas_with_history()
        assert {item.name for item in names} <= {s.name for s in schemas if s.domain == domain}
