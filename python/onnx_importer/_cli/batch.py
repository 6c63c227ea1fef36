"""Imports many models in worker processes, which start once and survive each other."""

from __future__ import annotations

import argparse
import json
import os
import queue
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

from onnx_importer._cli.batch_plan import Job, plan_jobs
from onnx_importer._cli.batch_worker import Outcome, import_job
from onnx_importer._cli.startup import set_up_process
from onnx_importer._cli.terminal import ProgressBar, is_shown, say
from onnx_importer._reporting.diagnostics import Report
from onnx_importer._reporting.errors import OnnxImportError, counted, listing, os_errors, quote
from onnx_importer._settings.options import ImportOptions
from onnx_importer._system.scratch import scratch_directory
from onnx_importer._system.worker import Worker

_FORMAT_VERSION = 1


def import_many(args: argparse.Namespace) -> None:
    suffix = ".mlirbc" if args.emit_bytecode else ".mlir"
    jobs = plan_jobs([args.input_file, *args.more_inputs], args.output_dir, suffix)
    _prepare_outputs(args, jobs)
    start, outcomes = time.perf_counter(), {}
    # One directory above all the workers' own, so that a killed worker leaves nothing.
    temps = ImportOptions(temp_dir=args.temp_dir, keep_temps=args.keep_temps)
    with (
        scratch_directory(temps, Report(lambda item: say(str(item)))) as scratch,
        ProgressBar("importing", unit="model", enabled=not args.quiet) as bar,
    ):
        shared = argparse.Namespace(**vars(args) | {"temp_dir": scratch, "more_inputs": []})
        with closing(_Pool(shared, jobs)) as pool:
            for outcome in pool.run(args.jobs or 1):
                outcomes[outcome.job] = outcome
                if lines := _messages(outcome, args):
                    bar.close()
                    say("\n".join(lines))
                bar.update(len(outcomes), len(jobs))
    ordered = [outcomes[job] for job in jobs]
    if args.report is not None:
        _write_report(args.report, ordered)
    failed = [quote(outcome.job.model) for outcome in ordered if outcome.error is not None]
    summary = (
        f"imported {len(jobs) - len(failed):,} of {counted(len(jobs), 'model')} "
        f"in {time.perf_counter() - start:.1f} s"
    )
    if failed:
        raise OnnxImportError(
            f"{summary}; {len(failed):,} failed: {listing(failed)}", code="batch-failed"
        )
    if not args.quiet:
        say(summary)


def _prepare_outputs(args: argparse.Namespace, jobs: Sequence[Job]) -> None:
    with os_errors(f"create {quote(args.output_dir)}"):
        args.output_dir.mkdir(parents=True, exist_ok=True)
    report = args.report
    if report is None or not report.is_file():
        return
    # The models' data files are not known here, but none of those is named .json.
    is_model = any(os.path.exists(job.model) and report.samefile(job.model) for job in jobs)
    if is_model or (report.stat().st_size and report.resolve().suffix != ".json"):
        raise OnnxImportError(
            f"the report would replace {quote(report)}\nName another .json file.", code="bad-output"
        )


class _Pool:
    """A thread for each worker hands it jobs, and replaces it if it dies."""

    def __init__(self, shared: argparse.Namespace, jobs: Sequence[Job]) -> None:
        self._shared = shared
        self._waiting = list(reversed(jobs))
        self._finished: queue.SimpleQueue[Outcome] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._workers: set[Worker] = set()
        self._threads: list[threading.Thread] = []

    def run(self, size: int) -> Iterator[Outcome]:
        total = len(self._waiting)
        for _ in range(min(size, total)):
            self._threads.append(threading.Thread(target=self._feed, daemon=True))
            self._threads[-1].start()
        for _ in range(total):
            yield self._finished.get()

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
                        self._finished.put(worker.call(import_job, self._shared, job))
                        job = self._next_job()
            except Exception as error:  # whatever it was, the job must be accounted for
                if job is not None:
                    self._finished.put(Outcome(job, time.perf_counter() - start, str(error)))


def _messages(outcome: Outcome, args: argparse.Namespace) -> list[str]:
    lines = [str(item) for item in outcome.diagnostics if is_shown(item, args)]
    if outcome.error is not None:
        lines.append(f"error: {outcome.error}")
    elif args.verbose:
        lines.append(f"imported in {outcome.seconds:.3f} s")
    return [f"{quote(outcome.job.model)}: {line}" for line in lines]


def _write_report(path: Path, outcomes: Sequence[Outcome]) -> None:
    from onnx_importer._write import write_file

    models = [
        {
            "input": str(outcome.job.model),
            "output": None if outcome.error else str(outcome.job.output),
            "status": "failed" if outcome.error else "ok",
            "error": outcome.error,
            "warnings": [d.message for d in outcome.diagnostics if d.severity == "warning"],
            "seconds": round(outcome.seconds, 4),
        }
        for outcome in outcomes
    ]
    failed = sum(outcome.error is not None for outcome in outcomes)
    document = {
        "format_version": _FORMAT_VERSION,
        "imported": len(outcomes) - failed,
        "failed": failed,
        "models": models,
    }
    write_file(path, json.dumps(document, indent=2).encode() + b"\n")
