"""The flags for one model of a batch: the shared ones that suit it, then its own."""

from __future__ import annotations

import argparse
import copy
import os
import re
import shlex
from collections.abc import Iterable
from pathlib import Path

from onnx_importer._cli.arguments import parse_further
from onnx_importer._cli.batch.plan import Job
from onnx_importer._cli.conflicts import find_conflict
from onnx_importer._ir.proto.graphs import names_defined
from onnx_importer._read.load.reader import read_model
from onnx_importer._support.diagnostics import Report
from onnx_importer._support.errors import OnnxImportError, listing, os_errors, quote
from onnx_importer._support.options import ImportOptions

# Each applies to the models that have its name.
_NAMING_FLAGS = {
    "dim": "named size",
    "distinct_dim": "named size",
    "input_shape": "input",
    "freeze_input": "input",
    "from_values": "value",
    "to_values": "value",
}
_OF_THE_BATCH = """output_file output_dir jobs report junit baseline shard reduce inspect json
    depfile save_params_to temp_dir keep_temps emit_bytecode more_inputs compile save_tensors"""
# iree-compile's flags for a program or a library to load, and a file of further flags.
_NAMES_CODE = re.compile(r"^@|^[^=]*(linker|plugin|ptxas|substitute|object|bc-dir|flagfile)")
_QUOTED = r"""'[^']*'|"(?:[^"\\]|\\.)*\""""
# As in a shell, a comment starts only where a word could, and ends with its line whatever is in it.
_TOKEN = re.compile(rf"""\\\n|#[^\n]*|((?:{_QUOTED}|\\.|[^\s'"\\])+|\S)""", re.DOTALL)


def flags_for(job: Job, shared: argparse.Namespace) -> argparse.Namespace:
    args = copy.deepcopy(shared)
    args.input_file = job.model
    if any(getattr(args, flag) for flag in _NAMING_FLAGS):
        names = _names_in(job.model, args)
        for flag in _NAMING_FLAGS:
            setattr(args, flag, [x for x in getattr(args, flag) if _name_in(x) in names[flag]])
    if os.path.exists(path := job.model.with_suffix(".flags")):
        _add_own(args, path)
    args.output_file = str(job.output)
    return args


def require_names(models: Iterable[Path], args: argparse.Namespace) -> None:
    """Refuse a name that no model has."""
    unseen = {flag: list(map(_name_in, getattr(args, flag))) for flag in _NAMING_FLAGS}
    for model in models:
        if not any(unseen.values()):
            return
        try:
            names = _names_in(model, args)
        except OnnxImportError:
            continue  # its own job says what is wrong
        unseen = {flag: [n for n in left if n not in names[flag]] for flag, left in unseen.items()}
    for flag, left in unseen.items():
        if left:
            spelled = flag.removesuffix("_values").replace("_", "-")
            what = f"{_NAMING_FLAGS[flag]} {listing(list(map(quote, left)))}"
            raise OnnxImportError(f"--{spelled}: no model has the {what}", code="bad-option")


def _name_in(value: str | tuple[str, object]) -> str:
    return value if isinstance(value, str) else value[0]


def _names_in(model: Path, args: argparse.Namespace) -> dict[str, set[str]]:
    graph = read_model(model, ImportOptions(temp_dir=args.temp_dir), Report()).proto.graph
    inputs = {value.name for value in graph.input} - {tensor.name for tensor in graph.initializer}
    shapes = (value.type.tensor_type.shape for value in graph.input if value.name in inputs)
    sizes = {dim.dim_param for shape in shapes for dim in shape.dim}
    values = set(names_defined(graph)) if args.from_values or args.to_values else set()
    inputs |= values.intersection(args.from_values)
    return dict(zip(_NAMING_FLAGS, (sizes, sizes, inputs, inputs, values, values), strict=True))


def split_words(text: str) -> list[str]:
    """Raises ValueError. shlex alone knows no continued line, and finds comments within words."""
    words = filter(None, _TOKEN.findall(re.sub("\r\n?", "\n", text)))
    return [part for word in words for part in shlex.split(word.replace("\\\n", ""))]


def _add_own(args: argparse.Namespace, path: Path) -> None:
    before = copy.deepcopy(args)
    with os_errors(f"read {quote(path)}"):
        data = path.read_bytes()
    try:
        if b"\0" in data:
            raise ValueError("it is not UTF-8 text")
        parse_further(split_words(data.decode("utf-8-sig")), args)
        for name in _OF_THE_BATCH.split():
            if getattr(args, name) != getattr(before, name):
                raise ValueError("the flags for outputs and for the whole batch cannot go there")
        own_iree_flags = args.iree_flag[len(before.iree_flag) :]
        if args.rules != before.rules or any(map(_NAMES_CODE.search, own_iree_flags)):
            raise ValueError("it names code to run, which only the command line may do")
        if (problem := find_conflict(args, is_one_of_many=True)) is not None:
            raise ValueError(problem)
    except ValueError as error:
        raise OnnxImportError(f"{quote(path)}: {error}", code="bad-option") from error
    # Its paths start from its own directory.
    folder, shared = path.parent, len(before.freeze_input)
    args.freeze_input[shared:] = [
        (name, folder / file) for name, file in args.freeze_input[shared:]
    ]
    args.inputs, args.more_input_sets = (
        args.inputs and folder / args.inputs,
        [folder / item for item in args.more_input_sets],
    )
    if args.data_dir != before.data_dir:
        args.data_dir = folder / args.data_dir
