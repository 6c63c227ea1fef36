"""Runs this importer, torch-mlir's, IREE's and cp side by side."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from devtools.bench import inputs
from devtools.bench.measure import Measurement, measure
from devtools.bench.report import Target
from devtools.bench.running import IMPORTERS

_HUB_MODELS = {"MiniLM": "Xenova/all-MiniLM-L6-v2", "Kokoro": "onnx-community/Kokoro-82M-v1.0-ONNX"}
_FORMS = {
    "text": ("out.mlir",),
    "bytecode": ("out.mlirbc",),
    "parameters": ("out.mlir", "--externalize-params"),
}
_GROWTH: dict[str, tuple[Callable[[Path, int], Path], int]] = {
    "exported nodes": (inputs.encoder, 40_000),
    "quantized layers": (inputs.decoder, 40),
    "subgraphs": (inputs.branches, 4_000),
    "initializers": (inputs.initializers, 15_000),
    "data files": (inputs.data_files, 5_000),
    "unsorted nodes": (inputs.unsorted_chain, 40_000),
    "nodes to fold": (inputs.shape_arithmetic, 12_000),
    "nodes to rewrite": (inputs.functions, 4_000),
}
_BATCH, _BATCH_SAMPLE = 1000, 10


class ImportBench:
    def __init__(self, directory: Path) -> None:
        self.source, self._output = directory / "in", directory / "out"
        self.rows: list[tuple[str, str, Measurement]] = []
        self._tiny = inputs.initializers(directory / "tiny", 3)

    def run(self, work: str, tool: str, command: Sequence[object], repeats: int = 3) -> Measurement:
        """Record the quickest of a few runs. A run of over ten seconds is not repeated."""
        results: list[Measurement] = []
        while len(results) < repeats and not any(r.wall > 10 or r.failure for r in results):
            self._output.mkdir()
            os.sync()
            results.append(measure(command))
            shutil.rmtree(self._output)
        best = min(results, key=lambda result: (not result.failure, result.wall))
        print(f"{work}, {tool}: {best.failure or f'{best.wall:.2f} s'}", file=sys.stderr)
        self.rows.append((work, tool, best))
        return best

    def imports(
        self, work: str, tool: str, model: Path, form: str = "text", repeats: int = 3
    ) -> Measurement:
        name, *flags = _FORMS[form]
        if tool == "torch-mlir":  # it writes beside the model otherwise
            flags += ["--temp-dir", str(self._output)]
        elif tool == "IREE" and sum(f.stat().st_size for f in model.parent.iterdir()) > 1 << 31:
            flags += ["--large-model"]
        command = [sys.executable, "-m", IMPORTERS[tool], model, "-o", self._output / name, *flags]
        return self.run(work, tool, command, repeats)

    def versus(self, work: str, model: Path, metric: str, must: float, aim: float) -> Target:
        ours, theirs, _ = (self.imports(work, tool, model) for tool in IMPORTERS)
        ratio = getattr(theirs, metric) / getattr(ours, metric)
        is_valid = not (ours.failure or theirs.failure)
        label = f"{work}: {'CPU' if metric == 'cpu' else 'wall'} time against torch-mlir"
        return Target(label, ratio if is_valid else None, must, aim, "x faster")

    def startup(self) -> float:
        return self.imports("Start-up", "ours", self._tiny, repeats=5).wall

    def text(self) -> Iterator[Target]:
        for storage in ("internal", "external"):
            model = inputs.weights(self.source / storage, 1e9, storage)
            yield self.versus(f"1 GB {storage} to text", model, "cpu", 7, 15)

    def copy(self) -> Iterator[Target]:
        model, startup = inputs.weights(self.source, 3e9), self.startup()
        plain = self.run("3 GB", "cp", ["cp", self.source / "data", self._output / "data"])
        for form in ("bytecode", "parameters"):
            ours = self.imports(f"3 GB to {form}", "ours", model, form)
            ratio = None if ours.failure else (ours.wall - startup) / plain.wall
            yield Target(f"3 GB to {form}: wall time less start-up", ratio, 1.3, 1.1, "x of cp")
        self.imports("3 GB to text", "torch-mlir", model)
        self.imports("3 GB to parameters", "IREE", model, "parameters")

    def memory(self) -> Iterator[Target]:
        model = inputs.weights(self.source, 1e10, "sparse")
        for form in _FORMS:
            ours = self.imports(f"10 GB to {form}", "ours", model, form, repeats=1)
            peak = None if ours.failure else ours.resident / 1e6
            yield Target(f"10 GB to {form}: peak resident memory", peak, 300, 150, " MB")

    def graphs(self) -> Iterator[Target]:
        exported = inputs.encoder(self.source, 100_000)
        yield self.versus("100,000 exported nodes", exported, "wall", 1.5, 3)
        self.imports("A quantized decoder of 200 layers", "ours", inputs.decoder(self.source, 200))
        one, many = (
            self.imports(f"A narrow decoder, {n} deep", "ours", inputs.decoder(self.source, n, 32))
            for n in (1, 200)
        )
        growth = None if one.failure or many.failure else many.cpu / one.cpu
        yield Target("A decoder of 200 quantized layers against one: CPU time", growth, 12, 8, "x")
        yield self.versus("5,000 If nodes", inputs.branches(self.source, 5_000), "wall", 2, 10)
        yield self.versus("A tiny model", self._tiny, "wall", 1, 2)

    def tables(self) -> Iterator[Target]:
        for work, model, must in (
            ("125 MB of small int64 vectors", inputs.index_vectors(self.source / "vectors"), 250),
            ("A forest with 400 classes", inputs.classifier(self.source / "forest"), 400),
        ):
            ours = self.imports(work, "ours", model, "bytecode", repeats=1)
            peak = None if ours.failure else ours.resident / 1e6
            yield Target(f"{work}: peak resident memory", peak, must, 150, " MB")
        work, module = "300 Convs with 3 MB of weights", self.source / "module.mlirbc"
        model = inputs.convolutions(self.source)
        ours = self.run(work, "ours", [sys.executable, "-m", "onnx_importer", model, "-o", module])
        size = None if ours.failure else module.stat().st_size / 1e6
        yield Target(f"{work}: the module", size, 30, 5, " MB")

    def models(self) -> Iterator[Target]:
        from huggingface_hub import hf_hub_download

        for name, repository in _HUB_MODELS.items():
            model = shutil.copy(hf_hub_download(repository, "onnx/model.onnx"), self.source)
            yield self.versus(f"{name} to text", Path(model), "wall", 1, 3)

    def batch(self) -> Iterator[Target]:
        command = [sys.executable, "-m", "onnx_importer", self.source, "--output-dir", self._output]
        inputs.small_models(self.source, _BATCH)
        ours = self.run(f"{_BATCH:,} small models", "ours", command)
        sample = [
            self.imports(
                "One small model", "torch-mlir", self.source / f"{i}/model.onnx", repeats=1
            )
            for i in range(_BATCH_SAMPLE)
        ]
        del self.rows[1 - _BATCH_SAMPLE :]
        theirs = sum(result.wall for result in sample) * _BATCH / _BATCH_SAMPLE
        is_valid = not any(result.failure for result in (ours, *sample))
        label = f"{_BATCH:,} small models: wall time against a torch-mlir process each"
        yield Target(label, theirs / ours.wall if is_valid else None, 50, 200, "x faster")
        inputs.small_models(self.source, 2 * _BATCH)
        double = self.run(f"{2 * _BATCH:,} small models", "ours", command, repeats=1)
        growth = None if double.failure else double.resident / ours.resident
        yield Target("Twice the models: peak resident memory", growth, 1.1, 1.05, "x as much")

    def growth(self) -> Iterator[Target]:
        startup = self.startup()

        def grown(name: str, small: Measurement, large: Measurement) -> Target:
            ratio = (large.wall - startup) / (small.wall - startup)
            label = f"Ten times the {name}: wall time less start-up"
            return Target(label, None if small.failure or large.failure else ratio, 15, 11, "x")

        for name, (build, size) in _GROWTH.items():
            runs = (
                self.imports(f"{n:,} {name}", "ours", build(self.source / name, n), repeats=2)
                for n in (size, 10 * size)
            )
            yield grown(name, *runs)
        ours, plain = [], []
        for size in (5e8, 5e9):
            model, work = inputs.weights(self.source, size), f"{size / 1e9:g} GB"
            ours.append(self.imports(f"{work} to bytecode", "ours", model, "bytecode"))
            plain.append(self.run(work, "cp", ["cp", self.source / "data", self._output / "data"]))
        yield grown(f"bytes (cp: {plain[1].wall / plain[0].wall:.3g}x)", *ours)
