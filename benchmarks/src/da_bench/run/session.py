"""One call of `da-bench run`: choose where steps run, log runs as they end, and print the table."""

import os
import sys
from contextlib import closing
from pathlib import Path

from da_bench.records import Record, Result
from da_bench.run import terminal
from da_bench.run.cluster import on_cluster
from da_bench.run.machine import on_this_machine
from da_bench.run.plan import runs_of
from da_bench.run.runner import Runner
from da_bench.run.steps import Steps
from da_bench.suites import Suite
from da_bench.tracking.outbox import Outbox
from da_bench.tracking.store import Store

# Runs in progress on a cluster, unless --jobs says otherwise. Ray starts as many of their steps as fit.
ON_A_CLUSTER = 64


def run_suite(
    suite: Suite, data: Path | None, store: Store, device: str, jobs: int | None, ray: str | None, upload_reports: bool
) -> int:
    light = all(item.needs.light for item in suite.benchmarks)
    jobs = jobs or (ON_A_CLUSTER if ray else (light and os.process_cpu_count()) or 1)
    print(f"{suite.name}: running. Each step writes its log.txt below {store.folder / 'work'}.", file=sys.stderr)
    outbox, records, skipped = Outbox(store, suite.name, upload_reports), {}, []
    with on_cluster(ray) if ray else on_this_machine(jobs, device) as execute:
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
