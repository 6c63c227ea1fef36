"""Checks external tensors against their files, and reports all that is wrong at once."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from onnx_importer._ir.tensors.weights import Span, byte_count
from onnx_importer._read.load.catalog import Named
from onnx_importer._read.load.data_files import MISSING, DataFiles, Lookup
from onnx_importer._support.errors import OnnxImportError, counted, quote

TOO_SHORT = "is too short"
_FILES_SHOWN = 5


class Reference(NamedTuple):
    """Where an external tensor says its bytes are. The size comes from its dims and type."""

    name: str
    location: str
    offset: int
    size: int
    checksum: str


@dataclass
class FileUse:
    """One data file, and the tensors in it."""

    location: str
    lookup: Lookup
    references: list[Reference] = field(default_factory=list)

    @property
    def needed_size(self) -> int:
        return max(reference.offset + reference.size for reference in self.references)

    def problem(self) -> tuple[str, str] | None:
        """Return what is wrong with the file, and a remedy if it has one of its own."""
        file, impostor, needed = self.lookup.file, self.lookup.impostor, self.needed_size
        if file is None:
            return self.lookup.problem, self.lookup.remedy
        # Tensors may point into an archive or a checkpoint on purpose, but not at its header.
        at_start = any(reference.offset == 0 for reference in self.references)
        is_text = impostor is not None and impostor.certain and at_start
        if impostor is not None and (file.size < needed or is_text):
            return f"is {impostor.what} of {file.size} bytes, not tensor data", impostor.remedy
        if file.size < needed:
            return f"{TOO_SHORT}: it has {file.size} bytes", ""
        return None


def parse_reference(item: Named) -> Reference:
    keys = {entry.key: entry.value for entry in item.tensor.external_data[:]}
    size, location = byte_count(item.tensor), keys.get("location", "")
    numbers = {}
    for key in ("offset", "length"):
        text = keys.get(key, "").strip().removeprefix("+") or "0"
        if not (text.isascii() and text.isdigit() and len(text) < 20):
            raise OnnxImportError(
                f"tensor {quote(item.name)} has the external data {key} {quote(text)}, "
                "which is not a byte count\nExport the model again.",
                code="external-data",
            )
        numbers[key] = int(text)
    if numbers["length"] not in (0, size):
        raise OnnxImportError(
            f"tensor {quote(item.name)} has a length of {numbers['length']} bytes in "
            f"{quote(location)}, but its dims and type need {size}\nExport the model again.",
            code="external-data",
        )
    return Reference(item.name, location, numbers["offset"], size, keys.get("checksum", ""))


def group_by_file(references: Sequence[Reference], files: DataFiles) -> list[FileUse]:
    uses: dict[str, FileUse] = {}
    for reference in references:
        location = reference.location
        if location not in uses:
            uses[location] = FileUse(location, files.look_up(location))
        uses[location].references.append(reference)
    return list(uses.values())


def require_usable(uses: Sequence[FileUse], files: DataFiles, label: str) -> None:
    broken = [(use, problem) for use in uses if (problem := use.problem()) is not None]
    if not broken:
        return
    lines = [f"{label} needs {counted(len(broken), 'data file')} that cannot be used:"]
    remedies = {}
    for use, (cause, remedy) in broken[:_FILES_SHOWN]:
        last = max(use.references, key=lambda reference: reference.offset + reference.size)
        line = f"  {quote(use.location)} {cause}; tensor {quote(last.name)}"
        line += f" needs a file of {use.needed_size} bytes"
        if cause == MISSING and (similar := files.near_miss(use.location)):
            line += f" (there is a {quote(similar)}: was it renamed?)"
        lines.append(line)
        remedies[remedy or "Download the files again, or give their directory with --data-dir."] = 0
    if len(broken) > _FILES_SHOWN:
        lines.append(f"  and {len(broken) - _FILES_SHOWN} more")
    if files.directory is not None:
        lines.append(f"Searched in {quote(files.directory)}.")
    raise OnnxImportError("\n".join([*lines, *list(remedies)[:3]]), code="external-data")


def verify_checksums(uses: Sequence[FileUse]) -> None:
    """Compare each recorded checksum with the SHA-1 of the whole file, as ONNX defines it."""
    for use in uses:
        recorded = [reference for reference in use.references if reference.checksum]
        if not recorded or use.lookup.file is None:
            continue
        digest = hashlib.sha1(usedforsecurity=False)
        for chunk in Span(use.lookup.file, 0, use.lookup.file.size).chunks():
            digest.update(chunk)
        for reference in recorded:
            if reference.checksum.strip().lower() != digest.hexdigest():
                raise OnnxImportError(
                    f"{quote(use.location)} has the checksum {digest.hexdigest()}, but tensor "
                    f"{quote(reference.name)} expects {quote(reference.checksum)}\n"
                    "The file is damaged or belongs to another model. Download it again.",
                    code="checksum",
                )
