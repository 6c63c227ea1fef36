"""Prints what --inspect finds."""

from __future__ import annotations

import argparse
import json

from onnx_importer._cli.options import options_from
from onnx_importer._inspect import render_tables, survey_model
from onnx_importer._reporting.errors import OnnxImportError
from onnx_importer._write import write_file


def print_inspection(args: argparse.Namespace) -> None:
    facts, problems = survey_model(args.input_file, options_from(args))
    text = json.dumps(facts, indent=2) + "\n" if args.json else render_tables(facts)
    write_file("-", text.encode())
    if problems:
        raise OnnxImportError(problems[0], code="invalid-model")
