"""Measures one command. It runs as a small process of its own, since a child's peak resident
size starts from that of its parent."""

from __future__ import annotations

import contextlib
import json
import os
import re
import resource
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from typing import NamedTuple

_MEMORY_CAP = 12 << 30
_TIME_CAP = 300


class Measurement(NamedTuple):
    wall: float
    cpu: float
    user: float  # the part of that outside the kernel
    resident: int  # of the largest process
    private: int  # of all processes together, sampled
    failure: str  # empty on success


def measure(command: Sequence[object]) -> Measurement:
    launcher = [sys.executable, "-I", "-S", __file__, *map(str, command)]
    return Measurement(
        *json.loads(subprocess.run(launcher, capture_output=True, check=True).stdout)
    )


def _private_bytes(pid: int) -> int:
    total = 0
    with contextlib.suppress(OSError):
        with open(f"/proc/{pid}/status") as status:
            total = sum(int(kb) << 10 for kb in re.findall(r"RssAnon:\s*(\d+)", status.read()))
        for task in os.listdir(f"/proc/{pid}/task"):
            with open(f"/proc/{pid}/task/{task}/children") as children:
                total += sum(_private_bytes(int(child)) for child in children.read().split())
    return total


def _run(command: list[str]) -> Measurement:
    resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_CAP, _MEMORY_CAP))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    start, private, finished = time.perf_counter(), 0, threading.Event()
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)

    def watch() -> None:
        nonlocal private
        while not finished.wait(0.01):
            private = max(private, _private_bytes(child.pid))
            if time.perf_counter() - start > _TIME_CAP:
                os.kill(child.pid, signal.SIGKILL)
                return

    threading.Thread(target=watch, daemon=True).start()
    assert child.stderr is not None
    log = child.stderr.read().decode(errors="replace").strip()
    _, status, usage = os.wait4(child.pid, 0)
    wall, code = time.perf_counter() - start, os.waitstatus_to_exitcode(status)
    finished.set()
    failure = ""
    if code:
        reason = signal.Signals(-code).name if code < 0 else log.rpartition("\n")[2].split(":")[0]
        failure = "timed out" if wall > _TIME_CAP else f"crash ({reason.rpartition('.')[2][:30]})"
    cpu = usage.ru_utime + usage.ru_stime
    return Measurement(wall, cpu, usage.ru_utime, usage.ru_maxrss << 10, private, failure)


if __name__ == "__main__":
    print(json.dumps(_run(sys.argv[1:])))
