"""Runs this importer, torch-mlir's, IREE's and cp side by side, and checks the targets."""

from __future__ import annotations

import argparse
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from devtools import bench_inputs as inputs
from devtools.bench_report import Target, draw_chart, print_table, print_targets
from devtools.bench.measure import Measurement, measure

_IMPORTERS = {
    "ours": "onnx_importer",
    "torch-mlir": "torch_mlir.tools.import_onnx",
    "IREE": "iree.compiler.tools.import_onnx",
}
_HUB_MODELS = {"MiniLM": "Xenova/all-MiniLM-L6-v2", "Kokoro": "onnx-community/Kokoro-82M-v1.0-ONNX"}
_FORMS = {
    "text": ("out.mlir",),
    "bytecode": ("out.mlirbc",),
    "parameters": ("out.mlir", "--externalize-params"),
}
_GROWTH: dict[str, tuple[Callable[[Path, int], Path], int]] = {
    "nodes": (inputs.chain, 20_000),
    "subgraphs": (inputs.branches, 2_000),
    "initializers": (inputs.initializers, 10_000),
    "data files": (inputs.data_files, 2_000),
    "bytes": (partial(inputs.weights, storage="sparse"), 500_000_000),
    "unsorted nodes": (inputs.unsorted_chain, 20_000),
    "nodes to fold": (inputs.shape_arithmetic, 3_000),
    "nodes to rewrite": (inputs.functions, 1_000),
}
_BATCH, _BATCH_SAMPLE = 1000, 10


class Bench:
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
        command = [sys.executable, "-m", _IMPORTERS[tool], model, "-o", self._output / name, *flags]
        return self.run(work, tool, command, repeats)

    def versus(self, work: str, model: Path, metric: str, must: float, aim: float) -> Target:
        ours, theirs, _ = (self.imports(work, tool, model) for tool in _IMPORTERS)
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
            yield Target(f"3 GB to {form}: wall time less start-up", ratio, 2, 1.2, "x of cp")
        self.imports("3 GB to text", "torch-mlir", model)
        self.imports("3 GB to parameters", "IREE", model, "parameters")

    def memory(self) -> Iterator[Target]:
        model = inputs.weights(self.source, 1e10, "sparse")
        for form in _FORMS:
            ours = self.imports(f"10 GB to {form}", "ours", model, form, repeats=1)
            peak = None if ours.failure else ours.resident / 1e6
            yield Target(f"10 GB to {form}: peak resident memory", peak, 300, 150, " MB")

    def graphs(self) -> Iterator[Target]:
        yield self.versus("100,000 nodes", inputs.chain(self.source, 100_000), "wall", 1.3, 3)
        yield self.versus("5,000 If nodes", inputs.branches(self.source, 5_000), "wall", 2, 10)
        yield self.versus("A tiny model", self._tiny, "wall", 1, 2)

    def models(self) -> Iterator[Target]:
        from huggingface_hub import hf_hub_download

        self.source.mkdir()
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
        """The output is discarded, since the kernel's cost of caching it grows unevenly."""
        discarding = [sys.executable, "-m", "onnx_importer", "-o", os.devnull]
        for name, (build, size) in _GROWTH.items():
            small, large = (
                self.run(f"{n:,} {name}", "ours", [*discarding, build(self.source / name, n)], 2)
                for n in (size, 10 * size)
            )
            # Reading gigabytes is mostly the kernel filling its cache, which is not ours.
            metric = "user" if name == "bytes" else "wall"
            startup = min(getattr(measure([*discarding, self._tiny]), metric) for _ in range(3))
            ratio = (getattr(large, metric) - startup) / (getattr(small, metric) - startup)
            label = f"Ten times the {name}: {metric} time less start-up"
            is_valid = not (small.failure or large.failure)
            yield Target(label, ratio if is_valid else None, 15, 11, "x as long")


_SECTIONS = ("text", "copy", "memory", "graphs", "models", "batch", "growth")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", metavar="REGEX", default="", help=f"of {', '.join(_SECTIONS)}")
    parser.add_argument("--dir", type=Path, help="where to work; it needs 25 GB")
    parser.add_argument("--chart", metavar="FILE.svg", type=Path, help="draw the wall times")
    args = parser.parse_args()
    targets: list[Target] = []
    with tempfile.TemporaryDirectory(dir=args.dir) as directory:
        bench = Bench(Path(directory))
        for section in _SECTIONS:
            if re.search(args.only, section):
                targets += getattr(bench, section)()
                shutil.rmtree(bench.source)
    print_table(bench.rows)
    print_targets(targets)
    if args.chart is not None:
        draw_chart(bench.rows, args.chart)
    return int(not all(target.holds(target.must) for target in targets))
