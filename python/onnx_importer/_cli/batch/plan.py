"""Finds the models of a batch, and gives each an output of its own."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from onnx_importer._support.errors import OnnxImportError, listing, os_errors, quote

# Not .json or .pb: beside a model, those are usually its configuration and test data.
_MODEL_SUFFIXES = (".onnx", ".onnxtxt", ".textproto")


class Job(NamedTuple):
    model: Path
    output: Path
    name: str  # the model's path below the batch's root
    stem: str  # that without its extension, unless another model then had the same


class Plan(NamedTuple):
    jobs: list[Job]
    root: str  # absolute, as are the folders
    folders: list[str]  # those that were searched


def plan_jobs(arguments: Sequence[Path], output_dir: Path, suffix: str) -> Plan:
    """Mirror each model's path below the deepest directory that holds all the arguments."""
    models: dict[str, Path] = {}
    roots, folders = [], []
    for path in (entry for argument in arguments for entry in _expand_list(argument)):
        is_directory = os.path.isdir(path)
        roots.append(os.path.abspath(path if is_directory else path.parent))
        folders += roots[-1:] * is_directory
        for model in _models_in(path) if is_directory else [path]:
            models.setdefault(os.path.abspath(model), model)
    if not models:
        raise OnnxImportError(
            f"there are no models in {listing(list(map(quote, arguments)))}\n"
            f"A directory is searched for {', '.join(_MODEL_SUFFIXES)} files.",
            code="bad-option",
        )
    root = os.path.commonpath(roots)
    relative = {model: os.path.relpath(absolute, root) for absolute, model in models.items()}
    # Where a.onnx and a.onnxtxt would collide, both keep their extensions.
    claims = Counter(name for path in relative.values() for name in {path, _stem(path)})
    stems = {path: path if claims[_stem(path)] > 1 else _stem(path) for path in relative.values()}
    jobs = [
        Job(model, output_dir / f"{stems[path]}{suffix}", path, stems[path])
        for model, path in relative.items()
    ]
    return Plan(jobs, root, folders)


def shard(jobs: Sequence[Job], index: int, count: int) -> list[Job]:
    """Deal the models out in turn: neighbours are often of a kind, and take equally long."""
    return sorted(jobs, key=lambda job: job.name)[index - 1 :: count]


def _stem(path: str) -> str:
    return os.path.splitext(path)[0]


def _expand_list(argument: Path) -> list[Path]:
    text = str(argument)
    if not text.startswith("@") or os.path.exists(argument):
        return [argument]
    with os_errors(f"read the list {quote(text[1:])}"):
        content = Path(text[1:]).read_text("utf-8-sig", errors="surrogateescape")
    if "\0" in content:
        raise OnnxImportError(
            f"the list {quote(text[1:])} is not UTF-8 text\nSave it as UTF-8.", code="bad-option"
        )
    lines = (line.strip() for line in content.split("\n"))
    return [Path(line) for line in lines if line and not line.startswith("#")]


def _models_in(directory: Path, above: frozenset[str] = frozenset()) -> Iterator[Path]:
    """Links are followed, except those that lead back to a folder that is being searched."""
    if (real := os.path.realpath(directory)) in above:
        return
    with os_errors(f"search {quote(directory)}"):
        paths = sorted(directory.iterdir())
    folders = dict.fromkeys(filter(os.path.isdir, paths))
    yield from (p for p in paths if p not in folders and p.name.lower().endswith(_MODEL_SUFFIXES))
    for folder in folders:
        if not folder.name.startswith("."):
            yield from _models_in(folder, above | {real})
