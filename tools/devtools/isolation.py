"""Runs each task in a forked process, since the back ends can crash or hang."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import signal
import time
from collections.abc import Callable, Iterator, Mapping
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple


class Failure(NamedTuple):
    reason: str


def run_isolated(
    tasks: Mapping[str, Callable[[], Any]], jobs: int, timeout: float
) -> Iterator[tuple[str, Any]]:
    """Yield each task's name with its result or a Failure, in the order in which they end."""
    waiting = list(tasks)[::-1]
    running: dict[Any, tuple[str, int, float]] = {}
    try:
        while waiting or running:
            while waiting and len(running) < jobs:
                name = waiting.pop()
                reader, writer = multiprocessing.Pipe(duplex=False)
                if not (pid := os.fork()):
                    _run_child(tasks[name], writer)
                writer.close()
                running[reader] = (name, pid, time.monotonic() + timeout)
            ready = wait(list(running), timeout=1)
            for reader, (name, pid, deadline) in list(running.items()):
                if reader not in ready and time.monotonic() < deadline:
                    continue
                try:
                    result = reader.recv() if reader in ready else Failure("timed out")
                except EOFError:
                    result = Failure("crashed")
                del running[reader]
                reader.close()
                _end(pid)
                yield name, result
    finally:
        for _, pid, _ in running.values():
            _end(pid)


def _run_child(task: Callable[[], Any], writer: Connection) -> None:
    try:
        os.setpgid(0, 0)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        try:
            result = task()
        except Exception as error:
            result = Failure(" ".join(str(error).split())[:400] or type(error).__name__)
        writer.send(result)
    finally:
        os._exit(0)


def _end(pid: int) -> None:
    """End the child, and any compiler that it started."""
    for kill in (os.killpg, os.kill):
        with contextlib.suppress(ProcessLookupError):
            kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)
