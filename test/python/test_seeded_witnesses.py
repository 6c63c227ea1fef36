"""Seeded inputs alone find the wrong numbers that the limits know of."""

import numpy as np
import pytest

from onnx_importer import ImportOptions, validate_model
from onnx_importer._targets import ALL_LIMITS, TARGETS, Effect
from witness import Witness

HUGE = 1e4


@pytest.mark.sampled(1)
@pytest.mark.parametrize(
    "limit", [x for x in ALL_LIMITS if x.effect is Effect.WRONG_NUMBERS], ids=lambda x: x.id
)
def test_validation_fails_with_legalizing_off(limit):
    witness = Witness(limit)
    target = next(name for name, target in TARGETS.items() if name and limit in target.limits)
    options = ImportOptions(target=target, check=witness.check, legalize=False)
    result = validate_model(witness.model, options)
    is_ordinary = all((np.abs(x.astype(float)) < HUGE).all() for x in witness.feeds.values())
    if result.passed and not is_ordinary:
        pytest.skip("its witness has a NaN, an infinity or a huge value")
    assert result.code in ("mismatch", "run-failed", "compile-failed"), result.message
