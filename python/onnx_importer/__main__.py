"""The command line, for `python -m onnx_importer` and for use inside a program."""

from onnx_importer._cli.arguments import parse_arguments
from onnx_importer._cli.dispatch import main

__all__ = ["main", "parse_arguments"]

if __name__ == "__main__":
    from onnx_importer._cli.process import run

    run()
