"""Measures imports, compiles and runs beside the other tools, and checks the targets."""

from __future__ import annotations

import argparse
import compileall
import re
import shutil
import tempfile
from pathlib import Path

import onnx_importer
from devtools.bench.compiled import CompiledBench
from devtools.bench.importing import ImportBench
from devtools.bench.report import Target, draw_chart, print_table, print_targets

_IMPORTING = ("text", "copy", "memory", "graphs", "tables", "models", "batch", "growth")
_COMPILED = ("forms", "lowering", "peers", "prepared", "generation", "dispatches")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--only", metavar="REGEX", default="", help=f"of {', '.join(_IMPORTING + _COMPILED)}")
    add("--dir", type=Path, help="where to work; it needs 25 GB")
    add("--zoo", type=Path, default=Path("build/zoo"), help="for the exporters and their models")
    add("--chart", metavar="FILE.svg", type=Path, help="draw the wall times of the imports")
    args = parser.parse_args()
    # pip does this for an installed package, and has done so for the other importers.
    compileall.compile_dir(onnx_importer.__path__[0], quiet=1)
    targets: list[Target] = []
    with tempfile.TemporaryDirectory(dir=args.dir) as directory:
        imports = ImportBench(Path(directory))
        compiled = CompiledBench(imports.source, args.zoo.resolve())
        for section in _IMPORTING + _COMPILED:
            if re.search(args.only, section):
                imports.source.mkdir()
                targets += getattr(imports if section in _IMPORTING else compiled, section)()
                shutil.rmtree(imports.source)
    print_table(imports.rows)
    print_targets(targets)
    if args.chart is not None:
        draw_chart(imports.rows, args.chart)
    return int(not all(target.holds(target.must) for target in targets))
