"""Every limit proves itself on its witness."""

import pytest

from onnx_importer._targets import ALL_LIMITS, TARGETS, Effect
from processes import has_avx2
from witness import DIRECTORY, FAILS, MATCHES, WRONG_NUMBERS, Witness

each_limit = pytest.mark.parametrize("limit", ALL_LIMITS, ids=lambda limit: limit.id)


def codes(imported, severity):
    return [item.code for item in imported.report.diagnostics if item.severity == severity]


def having(limit):
    return [name for name, target in TARGETS.items() if limit in target.limits]


def test_limits_and_witnesses_pair_up():
    assert sorted(path.stem for path in DIRECTORY.iterdir()) == sorted(x.id for x in ALL_LIMITS)


@each_limit
def test_limit_fires_for_its_targets_alone(limit):
    witness = Witness(limit)
    for target in TARGETS.values():
        left_in_place = codes(witness.imported(target.name, legalize=False), "warning")
        assert (limit.id in left_in_place) == (limit in target.limits)
    warnings = codes(witness.imported(having(limit)[0]), "warning")
    assert warnings == ([] if limit.fixes else [limit.id])


@pytest.mark.sampled(5)
@each_limit
def test_limit_is_needed_and_its_fix_matches(limit):
    witness, outcomes = Witness(limit), []
    if limit.effect is Effect.SLOW:  # the benchmark shows that it is needed
        assert witness.outcome("iree", with_limit=True) == (MATCHES, "")
        return
    if witness.cpu is not None and not has_avx2():
        pytest.skip(f"this CPU cannot run code for {witness.cpu}")
    if limit.effect is Effect.UNCHECKED:
        assert witness.outcome("iree", with_limit=False)[0] != MATCHES
        outcome, details = witness.outcome("iree", with_limit=True)
        assert outcome == FAILS
        assert " node 'y': " in details
        return
    for target in ("iree", "linalg") if None in having(limit) else ("linalg", *having(limit)):
        outcome, details = witness.outcome(target, with_limit=False)
        if limit not in TARGETS[target].limits:
            assert outcome == MATCHES, f"{target} has this limit too: {details}"
            continue
        assert outcome != MATCHES, f"the limit is obsolete for {target}"
        outcomes.append(outcome)
        if limit.fixes:
            assert witness.outcome(target, with_limit=True) == (MATCHES, "")
    assert (WRONG_NUMBERS if limit.effect is Effect.WRONG_NUMBERS else FAILS) in outcomes
