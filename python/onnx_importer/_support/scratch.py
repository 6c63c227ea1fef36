"""The private directory for one import's temporary files."""

from __future__ import annotations

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from onnx_importer._support.diagnostics import Report
from onnx_importer._support.errors import TEMP_DIR_REMEDY, os_errors, printable, quote
from onnx_importer._support.options import ImportOptions


@contextmanager
def scratch_directory(options: ImportOptions, report: Report) -> Iterator[Path]:
    """Yield a fresh directory, and remove it however the block ends, unless it is to be kept."""
    with os_errors("find a directory for temporary files", TEMP_DIR_REMEDY):
        parent = Path(tempfile.gettempdir() if options.temp_dir is None else options.temp_dir)
    # The name is known before the directory exists, so no interrupt can come between.
    directory = parent.absolute() / f"onnx-importer-{secrets.token_hex(8)}"
    try:
        with os_errors(f"create a temporary directory in {quote(parent)}", TEMP_DIR_REMEDY):
            os.makedirs(parent, exist_ok=True)
            directory.mkdir(mode=0o700)
        if options.keep_temps:
            report.info(
                f"temporary files are kept in {printable(str(directory))}", code="temporary-files"
            )
        yield directory
    finally:
        if not options.keep_temps:
            try:
                shutil.rmtree(directory, ignore_errors=True)
            except BaseException:
                # An interrupt during the clean-up must not leave half of it undone.
                shutil.rmtree(directory, ignore_errors=True)
                raise
