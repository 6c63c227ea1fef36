"""A damaged model imports or is refused, and is never called a bug of ours."""

import pytest

from mutants import mutant
from onnx_importer import ImportOptions, OnnxImportError, import_model
from onnx_importer._support.worker import Worker

_PER_CASE = 150


def outcome(seed):
    model, checks = mutant(seed)
    try:
        import_model(model, ImportOptions(check=checks))
    except OnnxImportError as error:
        return f"{seed}: {error}" if error.code in ("internal", "out-of-memory") else None
    return None


@pytest.mark.parametrize("first", range(0, 60 * _PER_CASE, _PER_CASE))
@pytest.mark.sampled(2)
def test_damaged_nodes(first):
    with Worker() as worker, worker.time_limit(600):  # a crash must not take the other tests along
        faults = [worker.call(outcome, seed) for seed in range(first, first + _PER_CASE)]
    assert list(filter(None, faults)) == []
