"""Lays the facts out for a person."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnx_importer._support.errors import counted, human_size, listing, printable, shorten

_FILES_SHOWN = 40


def render_tables(facts: dict[str, Any]) -> str:
    opsets = ", ".join(f"{domain} {version}" for domain, version in facts["opsets"].items())
    weights = (
        f"{counted(facts['tensor_count'], 'tensor')}: {human_size(facts['internal_bytes'])} "
        f"internal, {human_size(facts['external_bytes'])} external in "
        f"{counted(len(facts['data_files']), 'data file')}"
    )
    overview = [
        ("Model", f"{facts['model']} ({human_size(facts['model_bytes'])})"),
        ("Producer", f"{facts['producer'] or 'unknown'}, IR version {facts['ir_version']}"),
        ("Opsets", opsets),
        ("Weights", weights),
    ]
    operators = [
        (
            f"{row['domain']}.{row['name']}".removeprefix("ai.onnx."),
            f"{row['count']:,}",
            row["status"],
        )
        for row in facts["operators"]
    ]
    largest = [
        (
            row["name"],
            f"{row['dtype']}[{','.join(map(str, row['shape']))}]",
            human_size(row["bytes"]),
            row["location"] or "(internal)",
        )
        for row in facts["largest_tensors"]
    ]
    sections = [
        _aligned(overview),
        _table(("Input", "Type"), [(row["name"], row["type"]) for row in facts["inputs"]]),
        _table(("Output", "Type"), [(row["name"], row["type"]) for row in facts["outputs"]]),
        _table(("Operator", "Count", "Status"), operators),
        _data_files(facts["data_files"]),
        _table(("Largest tensor", "Type", "Size", "Data file"), largest),
    ]
    return "\n\n".join(filter(None, sections)) + "\n"


def _data_files(files: list[dict[str, Any]]) -> str:
    rows = [
        (
            file["location"],
            "-" if file["bytes"] is None else human_size(file["bytes"]),
            human_size(file["needed_bytes"]),
            file["status"],
            listing([tensor["name"] for tensor in file["tensors"]], 2),
        )
        for file in sorted(files, key=lambda file: file["status"] == "ok")[:_FILES_SHOWN]
    ]
    table = _table(("Data file", "Size", "Needed", "Status", "Tensors"), rows)
    hidden = len(files) - len(rows)
    return f"{table}\nand {hidden:,} more, which --json lists" if hidden else table


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return _aligned([[heading.upper() for heading in headings], *rows]) if rows else ""


def _aligned(rows: Sequence[Sequence[str]]) -> str:
    cells = [[shorten(printable(cell), 120) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
