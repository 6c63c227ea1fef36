"""Prints what --inspect finds."""

from __future__ import annotations

import argparse
import json
import os
from pathlib import Path

from onnx_importer._check.inspect import render_tables, survey_model
from onnx_importer._cli.batch.plan import plan_jobs
from onnx_importer._cli.conflicts import names_many
from onnx_importer._cli.options import options_from
from onnx_importer._cli.terminal import say
from onnx_importer._support.errors import OnnxImportError, listing, quote
from onnx_importer._write import write_file


def print_inspection(args: argparse.Namespace) -> None:
    if not names_many(args) and not os.path.isdir(args.input_file):
        write_inspection(args, "-")
        return
    failed = []
    for job in plan_jobs([args.input_file, *args.more_inputs], Path(), "").jobs:
        try:
            write_inspection(
                argparse.Namespace(**vars(args) | {"input_file": job.model}), "-", True
            )
        except OnnxImportError as error:
            if isinstance(error.__cause__, BrokenPipeError):
                raise
            say(f"{quote(job.model)}: error: {error}")
            failed.append(quote(job.model))
    if failed:
        raise OnnxImportError(f"{len(failed):,} failed: {listing(failed)}", code="batch-failed")


def write_inspection(
    args: argparse.Namespace, path: Path | str, is_one_of_many: bool = False
) -> None:
    facts, problems = survey_model(args.input_file, options_from(args))
    if args.json:
        text = json.dumps(facts, indent=None if is_one_of_many else 2) + "\n"
    else:
        text = render_tables(facts) + "\n" * is_one_of_many
    write_file(path, text.encode())
    if problems:
        raise OnnxImportError(problems[0], code="invalid-model")
