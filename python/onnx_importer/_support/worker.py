"""A child interpreter that runs functions for us, so that a crash ends only the child."""

from __future__ import annotations

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import ParamSpec, TypeVar

from onnx_importer._support.errors import OnnxImportError, one_line
from onnx_importer._support.orphans import ends_with_parent
from onnx_importer._support.packages import missing_package

_P = ParamSpec("_P")
_R = TypeVar("_R")
# ONNX Runtime reports to its maker unless this is set when it loads, which it does only here.
_DEFAULT_ENVIRONMENT = {"ORT_DISABLE_TELEMETRY": "1"}


class WorkerDiedError(OnnxImportError):
    """The child ended without an answer."""

    code = "crashed"


class Worker:
    """Not multiprocessing: forking is unsafe in a caller with threads, and spawning would run
    the caller's main script again."""

    def __init__(self) -> None:
        path = os.pathsep.join(map(os.path.abspath, sys.path))
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            preexec_fn=ends_with_parent(signal.SIGTERM),
            env=_DEFAULT_ENVIRONMENT | dict(os.environ) | {"PYTHONPATH": path},
        )

    def __enter__(self) -> Worker:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def call(self, function: Callable[_P, _R], /, *args: _P.args, **kwargs: _P.kwargs) -> _R:
        """Run a module-level function in the child. Any error becomes an OnnxImportError."""
        requests, replies = self._process.stdin, self._process.stdout
        assert requests is not None
        assert replies is not None
        try:
            pickle.dump((function, args, kwargs), requests)
            requests.flush()
            error, result = pickle.load(replies)
        except (OSError, EOFError, pickle.UnpicklingError):
            status = self._process.wait()
            how = signal.Signals(-status).name if status < 0 else f"exit status {status}"
            raise WorkerDiedError(f"the worker process died ({how})") from None
        if error is not None:
            raise error
        return result  # type: ignore[no-any-return]

    @contextlib.contextmanager
    def time_limit(self, seconds: float | None) -> Iterator[None]:
        """Kill the child if the calls in the block take longer."""
        if seconds is None:
            yield
            return
        timer = threading.Timer(seconds, self._process.kill)
        start = time.monotonic()
        timer.start()
        try:
            yield
        except WorkerDiedError:
            if time.monotonic() - start < seconds:
                raise
            message = f"it was still running after {seconds:.0f} s (see --timeout)"
            raise OnnxImportError(message, code="timed-out") from None
        finally:
            timer.cancel()

    @property
    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def stop(self) -> None:
        self._process.terminate()

    def close(self) -> None:
        self.stop()
        self._process.wait()
        for pipe in (self._process.stdin, self._process.stdout):
            with contextlib.suppress(OSError):
                assert pipe is not None
                pipe.close()


def _serve() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # it is how we are stopped
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what libraries print must not mix with the replies
    reply: tuple[OnnxImportError | None, object]
    while True:
        function, args, kwargs = pickle.load(sys.stdin.buffer)
        try:
            reply = (None, function(*args, **kwargs))
        except ImportError as error:
            reply = (missing_package(f"a package cannot be loaded: {one_line(error)}"), None)
        except Exception as error:
            code = error.code if isinstance(error, OnnxImportError) else "run-failed"
            reply = (OnnxImportError(str(error) or type(error).__name__, code=code), None)
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    try:
        _serve()
    except BaseException:  # the parent has gone, or has told us to stop
        os._exit(1)
