"""Seeded inputs alone find the wrong numbers that the reproducers show."""

import numpy as np
import pytest

from devtools.reproducers import NAMES, Reproducer
from onnx_importer import ImportOptions, OnnxImportError, validate_model
from test_reproducers import imported, skip_unless_it_runs_here, target_of

HUGE = 1e4


def is_wrong(name):
    try:
        warnings = imported(name, legalize=False).report.diagnostics
    except OnnxImportError:
        return False
    # A dynamic sum may be long, but a reproducer of something else is not.
    own = (item for item in warnings if item.code != "long-sum" or name == "long-sum")
    return any(item.message.startswith("the result would be wrong") for item in own)


@pytest.mark.sampled(3)
@pytest.mark.parametrize("name", NAMES)
def test_validation_fails_with_legalizing_off(name):
    if not is_wrong(name):
        pytest.skip("it does not compile, or is only slow")
    reproducer = Reproducer(name)
    skip_unless_it_runs_here(name)
    options = ImportOptions(target=target_of(name), check=reproducer.check, legalize=False)
    result = validate_model(reproducer.model, options, iree_flags=reproducer.flags)
    is_ordinary = all((np.abs(x.astype(float)) < HUGE).all() for x in reproducer.feeds.values())
    if result.passed and not is_ordinary:
        pytest.skip("it has a NaN, an infinity or a huge value")
    if name == "small-angle":
        pytest.xfail("its error is below the noise of the output's usual values")
    assert result.code in ("mismatch", "run-failed", "compile-failed"), result.message
