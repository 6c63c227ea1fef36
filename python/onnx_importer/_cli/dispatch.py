"""Runs what a command line asks for."""

from __future__ import annotations

import argparse

from onnx_importer._cli.arguments import with_defaults
from onnx_importer._cli.conflicts import find_conflict
from onnx_importer._support.errors import OnnxImportError, internal_errors


def main(args: argparse.Namespace) -> int:
    """Run a parsed command line, and return 0. Any failure raises OnnxImportError."""
    with internal_errors():
        args = with_defaults(args)
        if (problem := find_conflict(args)) is not None:
            raise OnnxImportError(problem, code="bad-option")
        # Each mode imports only what it needs.
        if args.output_dir is not None:
            from onnx_importer._cli.batch.run import import_many

            import_many(args)
        elif args.inspect:
            from onnx_importer._cli.inspection import print_inspection

            print_inspection(args)
        elif args.reduce is not None:
            from onnx_importer._cli.reduction import reduce_with_messages

            reduce_with_messages(args)
        else:
            from onnx_importer._cli.single import import_with_messages

            import_with_messages(args)
    return 0
