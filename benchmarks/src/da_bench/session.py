"""One call of `da-bench run`: choose where steps run, log runs as they end, and print the table."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from da_bench import terminal
from da_bench.outbox import Outbox
from da_bench.records import Record, Result
from da_bench.runner import Runner, runs_of
from da_bench.steps import Execute, Steps
from da_bench.store import Store
from da_bench.suite import Suite
from da_bench.worker import Call, in_worker

# Runs in progress on a cluster, unless --jobs says otherwise. Ray starts as many of their steps as fit.
ON_A_CLUSTER = 64


def run_suite(
    suite: Suite, data: Path | None, store: Store, device: str, jobs: int | None, ray: str | None, upload_reports: bool
) -> int:
    jobs = jobs or (ON_A_CLUSTER if ray else 1)
    print(f"{suite.name}: running. Each step writes its log.txt below {store.folder / 'work'}.", file=sys.stderr)
    outbox, records, skipped = Outbox(store, suite.name, upload_reports), {}, []
    with _executor(suite, jobs, ray) as execute:
        runner = Runner(suite, data, store.folder.resolve(), device, Steps(execute), outbox.finished())
        # More runs than workers, since runs that share a step wait for each other.
        with closing(runner.all(jobs if ray or jobs == 1 else 4 * jobs)) as ended:
            for outcome in ended:
                record = outcome if isinstance(outcome, Record) else outcome.record
                records[record.name, record.seed] = record
                print(terminal.line(record, fresh=outcome is not record), file=sys.stderr)
                if isinstance(outcome, Result):
                    outbox.send(outcome)
                else:
                    skipped.append(outcome)
    if skipped:
        outbox.recall(skipped)
    terminal.print_tables([records[run.name, run.seed] for run in runs_of(suite)])
    outbox.drain()
    return int(bool(outbox.waiting) or any(record.failure for record in records.values()))


@contextmanager
def _executor(suite: Suite, jobs: int, ray: str | None) -> Iterator[Execute]:
    if ray:
        from da_bench.cluster import on_cluster

        with on_cluster(ray, [item.needs for item in suite.benchmarks]) as remotely:
            yield remotely
        return
    slots = threading.Semaphore(jobs)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    share = None if jobs == 1 else max(cores // jobs, 1)

    def locally(call: Call, stop: threading.Event) -> dict[str, Any]:
        with slots:
            return in_worker(
                replace(call, needs=call.needs.model_copy(update={"cpus": call.needs.cpus or share})), stop
            )

    yield locally
