"""Running a suite: prepare each task's files, run its jobs, and log them."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from da_core import InputError
from da_core.cache import cache_dir, fingerprint

from da_bench.datasets import Request, builder
from da_bench.jobs import Job, Outcome, run_adaptation, run_baselines
from da_bench.methods import load_method
from da_bench.suite import Benchmark, Suite
from da_bench.tracking import Tracker
from da_bench.worker import WorkerError, in_worker

Result = tuple[Job, Outcome | WorkerError]


def check(suite: Suite, data: Path | None) -> None:
    """Refuse what cannot work, before anything trains."""
    for benchmark in suite.benchmarks:
        load_method(benchmark.method)
        builder(benchmark.layout)
        if benchmark.path is None:
            continue
        if data is None:
            raise InputError(f"The suite {suite.name} reads {benchmark.path}. Give the folder that holds it as --data.")
        if not (data / benchmark.path).is_dir():
            raise InputError(f"{data / benchmark.path} is missing. Put it there, or choose data sets with --only.")


def run_suite(suite: Suite, data: Path | None, device: str, tracker: Tracker) -> Iterator[Result]:
    for benchmark in suite.benchmarks:
        for source, target in benchmark.tasks:
            with tempfile.TemporaryDirectory(dir=cache_dir("scratch")) as scratch:
                root = (data or Path()).resolve() / (benchmark.path or "")
                request = Request(root, source, target, benchmark.options, Path(scratch, "data"))
                yield from _run_task(suite.name, benchmark, request, device, tracker)


def _run_task(suite: str, benchmark: Benchmark, request: Request, device: str, tracker: Tracker) -> Iterator[Result]:
    request.scratch.mkdir()
    files, task = builder(benchmark.layout)(request), f"{request.source}→{request.target}"
    data_fingerprint = fingerprint(files.source, files.target, files.test)
    for seed in benchmark.seeds:
        shared = Job(
            suite, benchmark, task, benchmark.baseline, seed, device, files, request.scratch.with_name(str(seed))
        )
        ceiling: float | WorkerError | None
        try:
            ceiling = in_worker(run_baselines, shared)
        except WorkerError as error:
            ceiling = error
        for recipe in dict.fromkeys(benchmark.recipes):
            yield _run_job(replace(shared, recipe=recipe), ceiling, data_fingerprint, tracker)


def _run_job(job: Job, ceiling: float | WorkerError | None, data_fingerprint: str, tracker: Tracker) -> Result:
    run = tracker.start(job, data_fingerprint)
    try:
        if isinstance(ceiling, WorkerError):
            raise ceiling
        outcome = in_worker(run_adaptation, job, ceiling)
    except WorkerError as error:
        tracker.fail(run, str(error))
        return job, error
    except KeyboardInterrupt:
        tracker.fail(run, "Interrupted.", "KILLED")
        raise
    tracker.finish(run, job, outcome)
    return job, outcome
