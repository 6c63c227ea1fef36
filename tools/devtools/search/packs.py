"""Judges many forms with one compile."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from devtools.isolation import Failure, run_isolated
from devtools.oracle import difference
from devtools.packing import compile_all, function_name
from devtools.search.forms import Form
from devtools.settings import DEFAULT, Setting
from onnx_importer._backends.toolchains import iree

MATCHES, WRONG, NOT_COMPILED, NOT_RUN = "matches", "wrong", "does not compile", "does not run"
COMPILES = "compiles"  # for a device that is not here
_RUN_SECONDS = 20


class Verdict(NamedTuple):
    outcome: str
    detail: str = ""

    @property
    def is_good(self) -> bool:
        return self.outcome in (MATCHES, COMPILES)


def judge(forms: Sequence[Form], setting: Setting = DEFAULT) -> dict[int, Verdict]:
    """Return each form's verdict. Any but a match has been confirmed with the form alone."""
    by_index, verdicts = {form.index: form for form in forms}, dict[int, Verdict]()
    modules = {form.index: form.module for form in forms}
    with tempfile.TemporaryDirectory() as directory:
        for indices, binary in compile_all(modules, Path(directory), setting.flags):
            if isinstance(binary, str):
                verdicts[indices[0]] = Verdict(NOT_COMPILED, binary)
                continue
            if not setting.runs:
                verdicts |= dict.fromkeys(indices, Verdict(COMPILES))
                continue
            tasks = {str(i): partial(_run, by_index[i], binary, setting.device) for i in indices}
            for name, result in run_isolated(tasks, 1, _RUN_SECONDS):
                verdict = Verdict(NOT_RUN, result.reason) if isinstance(result, Failure) else result
                if not verdict.is_good and len(indices) > 1:
                    verdict = judge([by_index[int(name)]], setting)[int(name)]
                verdicts[int(name)] = verdict
    return verdicts


def _run(form: Form, binary: Path, device: str) -> Verdict:
    feeds = list(form.feeds.values())
    results = iree.run_module(binary, feeds, function=function_name(form.index), device=device)
    # Where the two references differ, ONNX Runtime is in doubt, and either will do.
    fault = difference(results, form.references, form.rounds)
    return Verdict(WRONG, fault) if fault else Verdict(MATCHES)
