"""The console entry, which turns errors and signals into messages and exit statuses."""

from __future__ import annotations

import atexit
import gc
import os
import signal
import sys
import traceback
from typing import NoReturn

from onnx_importer._cli.arguments import parse_arguments
from onnx_importer._cli.dispatch import main
from onnx_importer._cli.startup import Stopped, set_up_process
from onnx_importer._cli.terminal import say
from onnx_importer._support.errors import InternalError, OnnxImportError, internal_errors


def run() -> NoReturn:
    atexit.register(_drop_unwritten_output)
    args = parse_arguments()
    if args.output_dir is None:
        gc.disable()  # one import makes few cycles, and very many objects to scan for them
    try:
        with internal_errors():
            names = args.dim or args.distinct_dim or args.input_shape or args.freeze_input
            names = names or args.from_values or args.to_values
            uses_onnx = args.report or args.junit or names
            set_up_process(loads_pipeline=args.output_dir is None or bool(uses_onnx))
        status = main(args)
    except Stopped as stop:
        _die(stop.number)
    except OnnxImportError as error:
        status, is_closed_pipe = 1, isinstance(error.__cause__, BrokenPipeError)
        say(f"error: {str(error).splitlines()[0] if is_closed_pipe else error}")
        if args.verbose and isinstance(error, InternalError):
            say("".join(traceback.format_exception(error.__cause__)))
    gc.freeze()  # spares the interpreter a last scan of everything
    sys.exit(status)


def _drop_unwritten_output() -> None:
    """The failure has been reported. Python would try again as it ends, and complain."""
    try:
        if sys.stdout is not None:
            sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _die(number: int) -> NoReturn:
    """End by the signal itself, so that a shell or build tool sees why."""
    say(f"error: stopped by {signal.Signals(number).name}")
    signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
    sys.exit(128 + number)
