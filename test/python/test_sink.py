"""Copies between files, from and to every kind of offset."""

import random

import pytest

from onnx_importer._ir.tensors.weights import DataFile, Span
from onnx_importer._write.sink import Sink


@pytest.mark.parametrize("offset", [0, 72, 4096])
@pytest.mark.parametrize("before", [0, 72, 4096, 300_000])
def test_a_large_span_keeps_its_bytes(tmp_path, offset, before):
    source, data = tmp_path / "source", random.Random(0).randbytes(1_500_000)
    source.write_bytes(data)
    span, steps = Span(DataFile(str(source), source.stat()), offset, 1_400_001), []
    with (tmp_path / "copy").open("wb") as file:
        Sink(file.fileno(), steps.append).write_all([bytes(before), span, b"end", span])
    part = data[offset : offset + span.size]
    assert (tmp_path / "copy").read_bytes() == bytes(before) + part + b"end" + part
    assert sum(steps) == before + 2 * span.size + 3
