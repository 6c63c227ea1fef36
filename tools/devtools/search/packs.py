"""Compiles many forms at once, each as a function of its own, and judges each."""

from __future__ import annotations

import re
import tempfile
from bisect import bisect_right
from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from devtools.isolation import Failure, run_isolated
from devtools.search.forms import Form
from onnx_importer import OnnxImportError
from onnx_importer._tensors.arrays import Array
from onnx_importer._toolchains import CompileError, iree
from onnx_importer._validate.comparison import Tolerance, compare

MATCHES, WRONG, NOT_COMPILED, NOT_RUN = "matches", "wrong", "does not compile", "does not run"
_COMPILE_SECONDS, _SECONDS_PER_FORM, _RUN_SECONDS = 30, 1.5, 20


class Verdict(NamedTuple):
    outcome: str
    detail: str = ""


def judge(forms: Sequence[Form]) -> dict[int, Verdict]:
    """Return each form's verdict. Any but a match has been confirmed with the form alone."""
    if not forms:
        return {}
    with tempfile.TemporaryDirectory() as directory:
        module, binary = Path(directory, "pack.mlir"), Path(directory, "pack.vmfb")
        text, starts = _packed(forms)
        module.write_text(text)
        try:
            iree.compile_module(module, binary, _COMPILE_SECONDS + _SECONDS_PER_FORM * len(forms))
        except OnnxImportError as error:
            if len(forms) == 1:
                return {forms[0].index: Verdict(NOT_COMPILED, str(error).partition("module: ")[2])}
            return {k: v for part in _split(forms, starts, error) for k, v in judge(part).items()}
        tasks = {str(form.index): partial(_run, form, binary) for form in forms}
        results = dict(run_isolated(tasks, 1, _RUN_SECONDS))
    verdicts = {}
    for form in forms:
        result = results[str(form.index)]
        verdict = Verdict(NOT_RUN, result.reason) if isinstance(result, Failure) else result
        is_final = verdict.outcome == MATCHES or len(forms) == 1
        verdicts[form.index] = verdict if is_final else judge([form])[form.index]
    return verdicts


def _packed(forms: Sequence[Form]) -> tuple[str, list[int]]:
    """Return one module, and the line after each form's function."""
    functions, resources = [], []
    for form in forms:
        body, _, data = form.module.partition("{-#")
        body = body.strip().removeprefix("module {\n").removesuffix("}")
        body = body.replace("@main(", f"@f{form.index}(", 1)
        functions.append(body.replace("dense_resource<", f"dense_resource<f{form.index}_"))
        resources += (f"f{form.index}_{entry}" for entry in re.findall(r'\S+: "0x\w*"', data))
    section = f"{{-# dialect_resources: {{ builtin: {{ {', '.join(resources)} }} }} #-}}"
    return "".join([*functions, section]), list(accumulate(text.count("\n") for text in functions))


def _split(forms: Sequence[Form], ends: list[int], error: Exception) -> list[Sequence[Form]]:
    """Take out the forms that the errors point at. A hang points at none, and is costly to meet."""
    if not isinstance(error, CompileError):
        return [[form] for form in forms]
    lines = re.findall(r"^:(\d+):\d+: error", error.log, re.MULTILINE)
    blamed = {forms[min(bisect_right(ends, int(line) - 1), len(forms) - 1)].index for line in lines}
    blamed = blamed or set(map(int, re.findall(r"referenced by .*?\bf(\d+)", error.log)))
    rest = [form for form in forms if form.index not in blamed]
    if len(rest) == len(forms):
        return [forms[start::3] for start in range(3)]
    return [*([form] for form in forms if form.index in blamed), rest]


def _run(form: Form, binary: Path) -> Verdict:
    results = iree.run_module(binary, list(form.feeds.values()), function=f"f{form.index}")
    faults = [
        next(filter(None, map(partial(_fault, rounds=form.rounds), results, reference)), "")
        for reference in form.references
    ]
    # Where the two references differ, ONNX Runtime is in doubt, and either will do.
    return Verdict(WRONG, faults[0]) if all(faults) else Verdict(MATCHES)


def _fault(result: iree.RawResult, expected: Array, rounds: bool) -> str:
    difference = compare(result, expected, Tolerance(may_flip=rounds and expected.itemsize <= 2))
    return "" if difference.matches else str(difference)
