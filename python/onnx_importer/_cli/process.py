"""The console entry: all that is right only for a process of our own, never for a caller's."""

from __future__ import annotations

import contextlib
import gc
import os
import signal
import sys
import traceback
from types import FrameType
from typing import NoReturn

from onnx_importer._cli.arguments import parse_arguments
from onnx_importer._cli.dispatch import main
from onnx_importer._cli.startup import defer_slow_imports
from onnx_importer._cli.terminal import say
from onnx_importer._core.errors import InternalError, OnnxImportError

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Stopped(BaseException):
    """A signal asked the process to end. Unwinding removes the temporary files."""

    def __init__(self, number: int) -> None:
        self.number = number


def run() -> NoReturn:
    args = parse_arguments()
    set_up_process()
    if args.output_dir is None:
        gc.disable()  # one import makes few cycles, and very many objects to scan for them
    status = 1
    try:
        status = main(args)
    except Stopped as stop:
        _die(stop.number)
    except OnnxImportError as error:
        if isinstance(error.__cause__, BrokenPipeError):
            say(f"error: {str(error).splitlines()[0]}")
        else:
            say(f"error: {error}")
        if args.verbose and isinstance(error, InternalError):
            say("".join(traceback.format_exception(error.__cause__)))
    with contextlib.suppress(OSError, AttributeError):
        sys.stdout.flush()
    sys.exit(status)


def set_up_process() -> None:
    for number in _STOP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _stop)
    # numpy's BLAS would reserve a thread and its buffers for each core, and is not used.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    defer_slow_imports()


def _stop(number: int, _: FrameType | None) -> None:
    for other in _STOP_SIGNALS:  # a second signal must not cut the clean-up short
        signal.signal(other, signal.SIG_IGN)
    raise Stopped(number)


def _die(number: int) -> NoReturn:
    """End by the signal itself, so that a shell or build tool sees why."""
    say(f"error: stopped by {signal.Signals(number).name}")
    signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
    sys.exit(128 + number)
