"""Takes samples through one back end, with the cells in question left as they are."""

from __future__ import annotations

import hashlib
import json
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from devtools.isolation import Failure, run_isolated
from devtools.oracle import Oracle, difference
from devtools.packing import compile_all, function_name
from devtools.settings import DEFAULT, Setting
from devtools.support.samples import make_sample
from onnx_importer import ImportOptions, OnnxImportError
from onnx_importer._backends.support import Cell, Outcome, Table, load_table
from onnx_importer._backends.targets import TARGETS, Target
from onnx_importer._backends.toolchains import iree, torch_mlir
from onnx_importer._ir.tensors.dtypes import dtype_name
from onnx_importer._ops import RULE_SET
from onnx_importer._pipeline import run_pipeline
from onnx_importer._support.diagnostics import Report
from onnx_importer._write import Request

_PACK_SIZE, _BATCH_SIZE = 12, 40
_WORKAROUNDS = {rule.id for rule in RULE_SET.rules if rule.seen_in}
_COMMON = {"float", "int32", "int64"}


class Trial(NamedTuple):
    key: str  # of the sample
    cells: tuple[Cell, ...]


class Result(NamedTuple):
    outcome: Outcome
    stage: str = "-"  # that failed, or the inputs that differed
    detail: str = ""
    digest: str = ""  # of the module


@dataclass(frozen=True)
class _Trusting(Target):
    """The cells in question pass. The others do unless the table says otherwise."""

    table: Table | None = None
    trusted: tuple[Cell, ...] = ()
    asked: dict[Cell, bool] = field(default_factory=dict)  # of the table: whether each is legal

    def worst(self, cell: Cell) -> tuple[Outcome, Table]:
        assert self.table is not None
        if cell in self.trusted:
            return Outcome.PASSES, self.table
        self.asked[cell] = _passes(self.table, cell)
        return Outcome.PASSES if self.asked[cell] else self.table.outcome(cell), self.table


def _passes(table: Table, cell: Cell) -> bool:
    return table.outcome(cell) in (Outcome.PASSES, Outcome.INEXACT, Outcome.UNVERIFIED)


def module_of(trial: Trial, table: Table) -> tuple[str | None, dict[Cell, bool]]:
    """There is no module if the importer refuses the sample, or the node is not needed."""
    sample = make_sample(trial.key)
    target = _Trusting(table.backend, TARGETS[table.backend].backends, None, table, trial.cells)
    try:
        imported = run_pipeline(sample.model, ImportOptions(check=sample.check), Report(), target)
    except OnnxImportError as error:
        if error.code == "internal":
            raise
        return None, target.asked
    operator = trial.cells[0].operator
    is_worked_around = any(
        note.code in _WORKAROUNDS and f"{operator[1]} node" in note.message
        for note in imported.report.diagnostics
    )
    if not is_worked_around and all(n.operator != operator for n in imported.model.graph.walk()):
        return None, target.asked
    with tempfile.TemporaryDirectory() as directory:
        imported.write(Request(path := Path(directory, "module.mlir")))
        return path.read_text(), target.asked


def digest_of(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def in_batches(tasks: Mapping[str, Callable[[], Any]], jobs: int) -> Iterator[tuple[str, Any]]:
    """A fork for each would take longer than the work. Only a batch that crashes is taken apart."""
    names = list(tasks)
    batches = {str(i): names[i : i + _BATCH_SIZE] for i in range(0, len(names), _BATCH_SIZE)}
    work = {
        key: partial(lambda b: {n: tasks[n]() for n in b}, batch) for key, batch in batches.items()
    }
    left = []
    for key, found in run_isolated(work, jobs, 200):
        left += batches[key] if isinstance(found, Failure) else []
        yield from () if isinstance(found, Failure) else found.items()
    yield from run_isolated({name: tasks[name] for name in left}, jobs, 40)


class Bench:
    """`cache` keeps the results by module and sample, and the modules in the torch dialect."""

    def __init__(self, table: Table, cache: Path, jobs: int) -> None:
        self.table, self._cache, self.jobs = table, cache, jobs
        self._setting = Setting(table.backend) if table.base else DEFAULT
        self._imported: dict[Trial, tuple[str | None, dict[Cell, bool]]] = {}
        (cache / table.backend).mkdir(parents=True, exist_ok=True)
        (cache / "torch").mkdir(exist_ok=True)

    def modules(self, trials: Sequence[Trial]) -> dict[Trial, str]:
        """Import a sample again only if the table has changed on a cell that it holds."""
        tasks = {
            str(index): partial(module_of, trial, self.table)
            for index, trial in enumerate(trials)
            if trial not in self._imported
            or any(_passes(self.table, c) != was for c, was in self._imported[trial][1].items())
        }
        found = {trials[int(name)]: item for name, item in in_batches(tasks, self.jobs)}
        if faults := [f"{t.key}: {x.reason}" for t, x in found.items() if isinstance(x, Failure)]:
            raise RuntimeError("\n".join(faults))
        self._imported |= found
        return {trial: text for trial in trials if (text := self._imported[trial][0]) is not None}

    def run(self, modules: Mapping[Trial, str]) -> dict[Trial, Result]:
        files = {trial: self._file(trial, text) for trial, text in modules.items()}
        new = {trial: modules[trial] for trial, file in files.items() if not file.exists()}
        for trial, result in self._judge_all(new):
            files[trial].write_text(json.dumps(result))
        stored = {trial: json.loads(file.read_text()) for trial, file in files.items()}
        for trial in (trial for trial, result in stored.items() if result[1] == "as-in-iree"):
            stored[trial] = self._as_in_iree(trial) or stored[trial]
        return {
            trial: Result(Outcome(outcome), stage, detail, digest_of(modules[trial]))
            for trial, (outcome, stage, detail, _) in stored.items()
        }

    def _file(self, trial: Trial, module: str) -> Path:
        setting = self._setting
        release = f"{self.table.version}{(setting.flags, setting.runs) if self.table.base else ''}"
        name = hashlib.sha256(f"{release} {trial.key} {module}".encode()).hexdigest()
        return self._cache / self.table.backend / name[:24]

    def _judge_all(self, modules: Mapping[Trial, str]) -> Iterator[tuple[Trial, Result]]:
        trials, texts = list(modules), dict(enumerate(modules.values()))
        if self.table.backend in torch_mlir.PIPELINES:
            tasks = {str(number): partial(self._lower, text) for number, text in texts.items()}
            for name, lowered in in_batches(tasks, self.jobs):
                texts[int(name)] = lowered
                if isinstance(lowered, Failure):
                    del texts[int(name)]
                    yield trials[int(name)], Result(Outcome.FAILS, "lower", lowered.reason)
                elif (shared := self._as_in_iree(trials[int(name)])) is not None:
                    del texts[int(name)]
                    yield trials[int(name)], shared
        # One module that fails costs its pack a further compile, and rare types fail most.
        groups: dict[str, list[int]] = {}
        for number in texts:
            dtypes = set(map(dtype_name, trials[number].cells[0].dtypes))
            groups.setdefault(str(sorted(dtypes - _COMMON)), []).append(number)
        packs = [
            g[i : i + _PACK_SIZE] for g in groups.values() for i in range(0, len(g), _PACK_SIZE)
        ]
        work = {
            str(index): partial(
                _judge_pack, {n: (trials[n].key, texts[n]) for n in pack}, self._setting
            )
            for index, pack in enumerate(packs)
        }
        for _, found in run_isolated(work, self.jobs, 3600):
            if isinstance(found, Failure):
                raise RuntimeError(found.reason)
            yield from ((trials[number], result) for number, result in found.items())

    def _as_in_iree(self, trial: Trial) -> Result | None:
        """IREE's copy of the conversion goes to linalg too, so only some samples run in both."""
        cell = trial.cells[0]
        is_run = "/float,float/" in trial.key or "/" not in trial.key or "Quant" in trial.key
        outcome = load_table("iree").outcome(cell)
        if self.table.backend != "linalg" or is_run or outcome is Outcome.UNVERIFIED:
            return None
        return Result(Outcome.FAILS if outcome is Outcome.PARTIAL else outcome, "as-in-iree")

    def _lower(self, text: str) -> str | Failure:
        """The first and slower half is the same for the three dialects."""
        from torch_mlir import ir, passmanager
        from torch_mlir.dialects import torch

        half = (
            self._cache
            / "torch"
            / hashlib.sha256(f"{self.table.version} {text}".encode()).hexdigest()
        )
        with ir.Context() as context:
            context.enable_multithreading(False)
            torch.register_dialect(context)
            is_known = half.exists()
            try:
                module = ir.Module.parse(half.read_text() if is_known else text)
                for pipeline in (torch_mlir.TO_TORCH, torch_mlir.PIPELINES[self.table.backend])[
                    is_known:
                ]:
                    passmanager.PassManager.parse(f"builtin.module({pipeline})").run(
                        module.operation
                    )
                    if pipeline == torch_mlir.TO_TORCH:
                        half.write_text(module.operation.get_asm())
            except ir.MLIRError as error:
                return Failure(" ".join(str(error).split())[:300])
            return str(module.operation.get_asm(print_generic_op_form=True))


def _judge_pack(pack: Mapping[int, tuple[str, str]], setting: Setting) -> dict[int, Result]:
    results, device = {}, "local-sync" if setting is DEFAULT else setting.device
    with tempfile.TemporaryDirectory() as directory:
        for numbers, binary in compile_all(
            {n: text for n, (_, text) in pack.items()}, Path(directory), setting.flags
        ):
            if isinstance(binary, str):
                results[numbers[0]] = Result(Outcome.FAILS, "compile", binary[:300])
                continue
            results |= dict.fromkeys(numbers, Result(Outcome.PASSES))
            if setting.runs:
                runs = {
                    n: partial(_run, pack[n][0], binary, function_name(n), device) for n in numbers
                }
                results |= _run_all(runs)
    return results


def _run_all(runs: Mapping[int, Callable[[bool], Result]]) -> dict[int, Result]:
    """A GPU is slow to open, so one child tries all. What fails there may be another's fault."""
    ((_, found),) = run_isolated({"": lambda: {n: run(True) for n, run in runs.items()}}, 1, 60)
    is_sure = not isinstance(found, Failure)
    return {
        number: found[number]
        if is_sure and found[number].outcome <= Outcome.INEXACT
        else _run_alone(run)
        for number, run in runs.items()
    }


def _run_alone(run: Callable[[bool], Result]) -> Result:
    """A crash is told from one at the extremes by running without those."""
    for has_extremes in (True, False):
        ((_, result),) = run_isolated({"": partial(run, has_extremes)}, 1, 30)
        if isinstance(result, Result):
            is_spared = not has_extremes and result.outcome is Outcome.PASSES
            return Result(Outcome.INEXACT, "crash") if is_spared else result
    return Result(Outcome.FAILS, "run", result.reason[:300])


def _run(key: str, binary: Path, function: str, device: str, has_extremes: bool) -> Result:
    sample = make_sample(key)
    oracle, program = Oracle(sample.model), iree.Program(binary, device=device)
    inexact: dict[str, str] = {}
    for feeds in (item for item in sample.all_feeds() if has_extremes or not item.is_extreme):
        references = oracle.results(feeds.arrays)
        if (first := next(references, None)) is None:
            continue  # these values or sizes are not valid
        is_extreme = feeds.is_extreme or (feeds.name == "ones" and not all(x.size for x in first))
        try:
            results = program.run(list(feeds.arrays.values()), function)
        except OnnxImportError as error:
            if not is_extreme:
                return Result(Outcome.FAILS, "run", f"{feeds.name}: {error}")
            inexact[feeds.name] = str(error)
            continue
        if sample.is_random:
            fault = "another shape" * ([x.shape for x in results] != [x.shape for x in first])
        else:
            fault = difference(results, [first], sample.rounds)
            # ONNX Runtime takes some 64-bit values through narrower types.
            is_disputable = is_extreme or any(
                x.itemsize == 8 and feeds.name not in ("mild", "offset")
                for x in (*first, *feeds.arrays.values())
            )
            others = list(references) if fault and is_disputable else []
            fault = "" if others and not difference(results, others, sample.rounds) else fault
        if fault and feeds.name == "tiny" and oracle.is_noise(feeds.arrays, first):
            continue
        if fault and not is_extreme:
            return Result(Outcome.WRONG, feeds.name, fault)
        inexact |= {feeds.name: fault} if fault else {}
    if inexact:
        return Result(Outcome.INEXACT, ",".join(inexact), "; ".join(inexact.values())[:300])
    return Result(Outcome.PASSES)
