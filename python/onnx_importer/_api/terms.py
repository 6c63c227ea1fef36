"""Messages are written for the command line. For Python's callers, they name options instead."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from onnx_importer._support.diagnostics import Diagnostic
from onnx_importer._support.errors import OnnxImportError, internal_errors
from onnx_importer._support.options import ImportOptions

_TERMS = {
    **{f"--{f.name.replace('_', '-')}": f.name for f in dataclasses.fields(ImportOptions)},
    **{
        f"--no-{name.replace('_', '-')}": f"{name}=False"
        for name in ("check", "legalize", "optimize", "data_prop")
    },
    "--from": "from_values",
    "--to": "to_values",
    "--compile": "compile_model",
    "--benchmark": "benchmark_model",
    "--save-tensors": "save_tensors",
    "--dim": "dims",
    "--distinct-dim": "distinct_dims",
    "--disable-rule": "disabled_rules",
    "--keep-op": "kept_operators",
    "--input-shape": "input_shapes",
    "--freeze-input": "frozen_inputs",
    "--emit-bytecode": "bytecode=True",
    "--inputs": "inputs",
    "--timeout": "timeout",
    "--rtol": "rtol",
    "--atol": "atol",
    "--time-limit": "time_limit",
    "--validate": "validate_model",
    "--reduce": "reduce_model",
    "--reduce least.onnx": "reduce_model",
    " with --no-save-params": "",
    " To import every model in a directory, add --output-dir.": "",
    " with -o": "",
}
# What is in quotes is a name from the model, and stays as it is.
_FLAG = re.compile(
    r"(?<!\w)'[^'\n]*'|(?:%s)(?![\w-])" % "|".join(sorted(map(re.escape, _TERMS), key=len)[::-1])  # noqa: UP031
)


def in_python_terms(message: str) -> str:
    return _FLAG.sub(lambda found: _TERMS.get(found[0], found[0]), message)


def translated(diagnostics: Iterable[Diagnostic]) -> tuple[Diagnostic, ...]:
    return tuple(dataclasses.replace(d, message=in_python_terms(d.message)) for d in diagnostics)


@contextmanager
def public_errors() -> Iterator[None]:
    try:
        with internal_errors():
            yield
    except OnnxImportError as error:
        error.args = (in_python_terms(str(error)),)
        raise
