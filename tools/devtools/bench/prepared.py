"""Real models through `backend`, with the flags that it picks, against ONNX Runtime."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from devtools.bench import forms, pretrained, running
from devtools.bench.report import Target
from devtools.bench.running import Feeds, Timing, ratio
from onnx_importer import ImportOptions, backend, validate_model


def time_prepared(
    model: Path, input_sets: Sequence[Feeds], dims: Mapping[str, int], quantizes: bool = False
) -> Timing:
    """Only a validation can tell a quantizer's flipped roundings from a fault."""
    options = ImportOptions(dims=dims)

    def run() -> list[float]:
        prepared = backend.prepare(model, "local-sync", options=options)
        reference = running.load_reference(model)
        for feeds in input_sets:
            if not (quantizes and validate_model(model, options, inputs=[feeds]).passed):
                running.require_match(prepared.run(feeds)[0], reference(*feeds.values())[0])
        return [running.least_time(partial(prepared.run, feeds)) for feeds in input_sets]

    return running.isolated(run, Timing())


def _against_reference(
    model: Path, rows: Mapping[str, tuple[Feeds, float, float]], **dims: int
) -> Iterator[Target]:
    """Each row has its inputs, its must and its aim."""
    input_sets = [feeds for feeds, _, _ in rows.values()]
    ours, theirs = time_prepared(model, input_sets, dims), running.time_reference(model, input_sets)
    for index, (label, (_, must, aim)) in enumerate(rows.items()):
        yield Target(f"{label}, against ONNX Runtime", ratio(ours, theirs, index), must, aim, "x")


def _tokens(*shape: int) -> Feeds:
    return pretrained.minilm_feeds(np.random.default_rng(0).integers(1000, 9000, shape))


def compare_prepared(directory: Path, zoo: Path) -> Iterator[Target]:
    minilm, one = pretrained.minilm(directory)[0], _tokens(1, 128)
    rows = {"MiniLM, fixed at 1 by 128": (one, 1.25, 1.0)}
    yield from _against_reference(minilm, rows, batch_size=1, sequence_length=128)
    rows = {"MiniLM with only the batch fixed": (one, 1.4, 1.0)}
    yield from _against_reference(minilm, rows, batch_size=1)
    rows = {
        "MiniLM with nothing fixed": (one, 1.6, 1.1),
        "The same at 8 by 128": (_tokens(8, 128), 1.8, 1.1),
    }
    yield from _against_reference(minilm, rows)

    product = forms.float_product()
    rows = {
        f"A MatMul of 2,048 by 2,048, {label}": (feeds, must, 1.0)
        for (label, feeds), must in zip(product.input_sets.items(), (2.5, 2.0), strict=True)
    }
    yield from _against_reference(product.save(directory / "product"), rows)

    decoder, step = pretrained.t5_decoder(zoo)
    yield from _against_reference(decoder, {"flan-t5-small, a token": (step, 1.6, 1.0)})

    quantized = pretrained.minilm(directory, "model_quantized")[0]
    narrow, plain = time_prepared(quantized, [one], {}, True), time_prepared(minilm, [one], {})
    yield Target("Quantized MiniLM against float MiniLM", ratio(narrow, plain), 0.8, 0.6, "x")
