"""Runs the command line in a process of its own, for what only a process can show."""

import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

COMMAND = [sys.executable, "-m", "onnx_importer"]


def start(*arguments, limits=None, command=COMMAND, **settings):
    def set_limits():
        # A shell ignores some of these for a job in the background.
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        for kind, limit in (limits or {}).items():
            resource.setrlimit(kind, (limit, limit))

    settings = {"stdin": subprocess.DEVNULL, **settings}
    settings = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **settings}
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": "1"}
    return subprocess.Popen(
        [*command, *map(str, arguments)], preexec_fn=set_limits, env=environment, **settings
    )


def run(*arguments, status=0, **settings):
    """Require the exit status and no traceback, and return stdout's bytes and stderr's text."""
    with start(*arguments, **settings) as process:
        output, errors = process.communicate(timeout=300)
    assert process.returncode == status, errors
    assert b"Traceback" not in errors
    return output, errors.decode()


def has_avx2():
    """Tell whether this machine runs code that is compiled for a Haswell."""
    features = Path("/proc/cpuinfo")
    return features.exists() and {"avx2", "bmi2", "fma"} <= set(features.read_text().split())
