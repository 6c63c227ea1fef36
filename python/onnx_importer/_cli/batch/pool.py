"""Worker processes, which start once and survive each other."""

from __future__ import annotations

import argparse
import queue
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress

from onnx_importer._cli.batch.job import Outcome, run_job
from onnx_importer._cli.batch.plan import Job
from onnx_importer._cli.startup import set_up_process
from onnx_importer._support.errors import OF_THE_MACHINE, OnnxImportError
from onnx_importer._support.worker import Worker


class Pool:
    """A thread for each worker hands it jobs, and replaces it if it dies."""

    def __init__(self, shared: argparse.Namespace, jobs: Sequence[Job]) -> None:
        self._shared = shared
        self._waiting = list(reversed(jobs))
        self._finished: queue.SimpleQueue[Outcome | OnnxImportError] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._workers: set[Worker] = set()
        self._threads: list[threading.Thread] = []

    def run(self, size: int) -> Iterator[Outcome]:
        total = len(self._waiting)
        for _ in range(min(size, total)):
            self._threads.append(threading.Thread(target=self._feed, daemon=True))
            self._threads[-1].start()
        for _ in range(total):
            if isinstance(outcome := self._next_outcome(), OnnxImportError):
                raise outcome
            yield outcome

    def _next_outcome(self) -> Outcome | OnnxImportError:
        # A signal that another thread receives does not end a wait, and is handled only after it.
        while True:
            with suppress(queue.Empty):
                return self._finished.get(timeout=0.2)

    def close(self) -> None:
        with self._lock:
            self._waiting.clear()
            for worker in self._workers:
                worker.stop()
        for thread in self._threads:
            thread.join()

    def _next_job(self) -> Job | None:
        with self._lock:
            return self._waiting.pop() if self._waiting else None

    def _feed(self) -> None:
        while (job := self._next_job()) is not None:
            start = time.perf_counter()
            try:
                with Worker() as worker:
                    with self._lock:
                        self._workers.add(worker)
                    worker.call(set_up_process)
                    while job is not None:
                        start = time.perf_counter()
                        self._finished.put(worker.call(run_job, self._shared, job))
                        job = self._next_job()
            except Exception as error:  # whatever it was, the job must be accounted for
                if isinstance(error, OnnxImportError) and error.code in OF_THE_MACHINE:
                    self._finished.put(error)
                    return
                if job is not None:
                    seconds = time.perf_counter() - start
                    self._finished.put(Outcome(job, seconds, "import", "crashed", str(error)))
