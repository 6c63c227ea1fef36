"""Resolves the locations of external data, under the path rules of docs/external-data.md."""

from __future__ import annotations

import os
import re
import stat
from pathlib import Path
from typing import NamedTuple

from onnx_importer._ir.tensors.weights import DataFile, Span
from onnx_importer._read.load import file_types
from onnx_importer._support.errors import quote
from onnx_importer._support.options import ImportOptions

MISSING = "is missing"


class Lookup(NamedTuple):
    """A data file, or why a location does not lead to a usable one."""

    file: DataFile | None
    problem: str = ""
    remedy: str = ""
    impostor: file_types.Impostor | None = None


class DataFiles:
    """Looks up each location once."""

    def __init__(self, model_path: Path | None, options: ImportOptions) -> None:
        self._follow_symlinks = options.follow_symlinks
        self._lookups: dict[str, Lookup] = {}
        self.directory: Path | None = None
        if options.data_dir is not None:
            self.directory = Path(options.data_dir).absolute()
        elif model_path is not None:
            self.directory = model_path.absolute().parent
        self._model_path = model_path
        self._trusted: list[str] = []

    def look_up(self, location: str) -> Lookup:
        if location not in self._lookups:
            self._lookups[location] = self._resolve(location)
        return self._lookups[location]

    def found(self) -> list[DataFile]:
        files = (lookup.file for lookup in self._lookups.values())
        return [file for file in files if file is not None]

    def _resolve(self, location: str) -> Lookup:
        if self.directory is None:
            return Lookup(None, "cannot be found", "A model in memory needs the data_dir option.")
        if not location or "\0" in location:
            return Lookup(None, "is not a file name", "Export the model again.")
        relocate = "Put the data beside the model, and save the model with a relative location."
        if re.match(r"[/\\]|[A-Za-z]:[/\\]", location):
            return Lookup(None, "is an absolute path, which is refused", relocate)
        slashed = location.replace("\\", "/")
        spellings = [os.path.normpath(name) for name in dict.fromkeys((location, slashed))]
        if any(name.split("/")[0] == ".." for name in spellings):
            return Lookup(None, "climbs out of the data directory, which is refused", relocate)
        paths = [os.path.join(self.directory, name) for name in spellings]
        path = next((path for path in paths if os.path.lexists(path)), paths[0])
        return self._examine(path)

    def _examine(self, spelled: str) -> Lookup:
        path = os.path.realpath(spelled)
        try:
            status = os.stat(path)
            if not self._follow_symlinks and not self._is_trusted(path):
                return Lookup(
                    None,
                    f"is a link to {quote(path)}, outside the model's directories",
                    "If you trust the link, pass --follow-symlinks.",
                )
            if not stat.S_ISREG(status.st_mode):
                kind = "a directory" if stat.S_ISDIR(status.st_mode) else "a special file"
                remedy = "Put the data file in its place, or pass --data-dir."
                return Lookup(None, f"is {kind}, not a regular file", remedy)
            if not os.access(path, os.R_OK):
                return Lookup(None, "is not readable", "Check its permissions.")
        except (FileNotFoundError, NotADirectoryError):
            return Lookup(None, MISSING)
        except OSError as error:
            return Lookup(None, f"cannot be read ({error.strerror})", "Check the path.")
        file = DataFile(path, status, spelled)
        head = Span(file, 0, min(file.size, file_types.HEAD_BYTES)).read()
        return Lookup(file, impostor=file_types.identify(head))

    def _is_trusted(self, real_path: str) -> bool:
        if not self._trusted:
            assert self.directory is not None
            roots = [os.path.realpath(self.directory)]
            if self._model_path is not None:
                # A model hub's cache links both the model and its data into one store.
                roots.append(os.path.dirname(os.path.realpath(self._model_path)))
            self._trusted = [os.path.join(root, "") for root in roots]
        return f"{real_path}/".startswith(tuple(self._trusted))

    def near_miss(self, location: str) -> str | None:
        """Return a file that the model does not use and whose name is like the missing one."""
        import difflib

        assert self.directory is not None
        folder, name = os.path.split(location.replace("\\", "/"))
        used = {os.path.basename(known) for known in self._lookups} - {name}
        if self._model_path is not None:
            used.add(self._model_path.name)
        for place in dict.fromkeys((folder, "")):
            try:
                present = os.listdir(self.directory / place)
            except OSError:
                continue
            taken = used | {name} if place == folder else used
            names = {entry.lower(): entry for entry in sorted(present) if entry not in taken}
            for match in difflib.get_close_matches(name.lower(), names, n=1, cutoff=0.7):
                return os.path.join(place, names[match])
        return None
