"""What the form of a module costs the compiler, and then the run."""

from __future__ import annotations

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import onnx

from devtools.bench import forms, pretrained, running
from devtools.bench.gpu import compare_launches
from devtools.bench.measure import measure
from devtools.bench.prepared import compare_prepared
from devtools.bench.report import Target, print_rows
from devtools.bench.running import Feeds, Function, Timing, compile_model, ratio

_PARAMETERS = ["--externalize-params"]
# The other importers need a newer opset for some of these models.
_PEER_FLAGS = ([], ["--opset-version", "17"])
_PROMPT = [1, 4093, 198, 1780, 314, 260, 3575, 282, 4649, 47, 2, 198, 1, 520, 9531, 198]
_TOKENS = 32


class CompiledBench:
    def __init__(self, directory: Path, zoo: Path) -> None:
        self._directory, self._zoo = directory, zoo

    def forms(self) -> Iterator[Target]:
        timings, rows = {}, []
        for name, build in forms.FORMS.items():
            form = build()
            model, input_sets = (
                form.save(self._directory / build.__name__),
                [*form.input_sets.values()],
            )
            ours, own = (
                running.time_compiled(model, compile_model(model, flags=flags), input_sets)
                for flags in (_PARAMETERS, [*_PARAMETERS, "--no-legalize"])
            )
            timings[build] = ours, own, running.time_reference(model, input_sets)
            for index, label in enumerate(form.input_sets):
                rows.append(
                    [f"{name}, {label}", *(_milliseconds(t, index) for t in timings[build])]
                )
        print_rows(["Operator", "Ours, ms", "IREE's own lowering", "ONNX Runtime"], rows)
        packed, plain = timings[forms.packed_product][0], timings[forms.float_product][0]
        yield Target("A 4-bit product against f32, 1 row", ratio(packed, plain), 2.5, 0.5, "x")
        yield Target("The same, 64 rows", ratio(packed, plain, 1), 1.5, 1, "x")
        for build, label, must, aim in (
            (forms.attention, "Attention over a past of 2,048", 5, 1.5),
            (forms.recurrent, "LSTM of 256, 1,000 steps", 5, 2),
            (forms.scan_outputs, "A Loop with a scan output, 2,000 steps", 8, 2),
        ):
            ours, _, reference = timings[build]
            yield Target(f"{label}, against ONNX Runtime", ratio(ours, reference), must, aim, "x")

    def lowering(self) -> Iterator[Target]:
        weights = {f"w{i}": np.full((2048, 2048), i, np.float32) for i in range(24)}
        body = " ".join(f"x{i + 1} = MatMul(x{i}, w{i})" for i in range(24))
        model, module = self._directory / "model.onnx", self._directory / "model.mlirbc"
        text = f"(float[1, 2048] x0) => (float[1, 2048] x24) {{ {body} }}"
        onnx.save(forms.parse(text, **weights), model)
        subprocess.run([sys.executable, "-m", "onnx_importer", model, "-o", module], check=True)
        opt = [Path(sys.executable).with_name("torch-mlir-opt"), module, "--emit-bytecode"]
        cost = measure([*opt, "--torch-onnx-to-torch-backend-pipeline", "-o", f"{module}.out"])
        share = None if cost.failure else cost.resident / model.stat().st_size
        yield Target(
            "Peak memory of torch-mlir's lowering, against the weights", share, 1.3, 1.1, "x"
        )

    def peers(self) -> Iterator[Target]:
        subjects: dict[str, Callable[[Path], tuple[Path, Feeds]]] = {
            "MiniLM": pretrained.minilm,
            "ResNet-50": partial(pretrained.exported, zoo=self._zoo, name="resnet50"),
            "GPT-2": partial(pretrained.exported, zoo=self._zoo, name="gpt2"),
        }
        rows, ours = [], {}
        for name, fetch in subjects.items():
            model, feeds = fetch(self._directory)
            timed = partial(running.time_compiled, model, input_sets=[feeds])
            ours[name] = timed(compile_model(model))
            rows.append([f"{name}, ours", *_cells(ours[name])])
            working = []
            for peer in list(running.IMPORTERS)[1:]:
                for flags in _PEER_FLAGS:
                    theirs = timed(compile_model(model, peer, flags))
                    rows.append([" ".join([f"{name}, {peer}", *flags]), *_cells(theirs)])
                    working += [] if theirs.failure else [theirs]
            if working:  # or there is nothing to compare with
                label, is_valid = f"{name} against the best of the others", not ours[name].failure
                compiling = ours[name].compile / min(theirs.compile for theirs in working)
                quickest = min(working, key=lambda theirs: theirs.runs)
                yield Target(f"{label}: compile", compiling if is_valid else None, 1.05, 0.8, "x")
                yield Target(f"{label}: run", ratio(ours[name], quickest), 1.05, 0.8, "x")
        print_rows(["Model and importer", "Compile, s", "Run, ms"], rows)

    def prepared(self) -> Iterator[Target]:
        return compare_prepared(self._directory, self._zoo)

    def dispatches(self) -> Iterator[Target]:
        return compare_launches(self._zoo)

    def generation(self) -> Iterator[Target]:
        rows, ours = [], {}
        for precision, must in (("int4", 2), ("fp32", 1.25)):
            model = pretrained.smollm2(self._directory, self._zoo, precision)
            reference = _generating(partial(running.load_reference, model), Timing())
            compiled = compile_model(model, flags=_PARAMETERS)
            ours[precision] = _generating(lambda m=model: running.load_compiled(m)[0], compiled)
            for tool, timing in (("ONNX Runtime", reference), ("ours", ours[precision])):
                rows.append([f"{precision}, {tool}", *_cells(timing)])
            label = f"SmolLM2 {precision}, a token, against ONNX Runtime"
            yield Target(label, ratio(ours[precision], reference), must, 1, "x")
        print_rows(["SmolLM2-135M", "Compile, s", "A token, ms"], rows)
        is_valid = not any(timing.failure for timing in ours.values())
        compiling = ours["int4"].compile / ours["fp32"].compile if is_valid else None
        yield Target("Compiling SmolLM2 int4, against its float copy", compiling, 1.1, 1, "x")


def _generating(load: Callable[[], Function], before: Timing) -> Timing:
    """Time the median step of greedy generation."""

    def run() -> list[float]:
        function, tokens, times = load(), list(_PROMPT), []
        new, past = tokens[:], [np.zeros((1, 3, 0, 64), np.float32)] * 60
        for _ in range(_TOKENS):
            start = time.process_time()
            logits, *past = function(np.array([new]), np.ones((1, len(tokens)), np.int64), *past)
            new = [int(np.asarray(logits)[0, -1].argmax())]
            tokens += new
            times.append(time.process_time() - start)
        return [statistics.median(times)]

    return running.isolated(run, before)


def _milliseconds(timing: Timing, index: int = 0) -> str:
    return timing.failure or f"{float(f'{timing.runs[index] * 1e3:.3g}'):g}"


def _cells(timing: Timing) -> list[str]:
    return [f"{timing.compile:.1f}" if timing.compile else "", _milliseconds(timing)]
