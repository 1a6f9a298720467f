"""What `da-bench speed` does: run the cases, print their table, and log them."""

import os
import platform
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import torch
from da_bench.tracking.store import Store
from da_core import InputError

from speed import worker
from speed.cases import Case
from speed.results import Result, markdown

MODULES = ("encoders", "fomo_shift", "labels", "gues", "noisy_unida", "olva", "irg_sfod", "harness")
PEERS = ("cv2", "medpy", "monai", "ot", "skada")


def run(cases: tuple[str, ...], small: bool, results: Path) -> int:
    if missing := [name for name in PEERS if not find_spec(name)]:
        raise InputError(f"The peer {missing[0]} is not installed. Run `uv sync --group peers`.")
    finished, status = [], 0
    for case in chosen(cases):
        try:
            result = Result(case, worker.run_case(case, small))
        except ChildProcessError as error:
            print(f"{case.name}: failed.\n{error}", file=sys.stderr)
            status = 1
            continue
        status |= bool(result.timing.disagreeing)
        if small:
            print(f"{case.name}: {result.met if result.timing.disagreeing else 'answers agree'}")
            continue
        print(f"{case.name}: {', '.join(filter(None, result.cells[2:6]))}", file=sys.stderr)
        _log(result, Store(results))
        finished.append(result)
    if finished:
        print(markdown(finished))
    return status


def chosen(names: tuple[str, ...] = ()) -> list[Case]:
    cases = [case for module in MODULES for case in import_module(f"{__package__}.{module}").CASES]
    for name in names:
        if not any(case.name.startswith(name) for case in cases):
            raise InputError(f"There is no case {name!r}. Choose from: {', '.join(case.name for case in cases)}.")
    return [c for c in cases if c.name.startswith(names or "") and (torch.cuda.is_available() or not c.needs_cuda)]


def _log(result: Result, store: Store) -> None:
    from da_bench.tracking.tracker import Tracker, log_metrics

    tracker = Tracker.open(store, "speed", upload_reports=False)
    tags = {"task": result.case.work, "peer": result.peer or "", "goal": result.goal, "verdict": result.met}
    tags |= {"machine": platform.machine(), "cores": str(os.cpu_count())}
    run = tracker.client.create_run(tracker.experiment, tags=tags, run_name=result.case.name).info
    log_metrics(tracker.client, run.run_id, [(name, 0, value) for name, value in result.metrics.items()])
    tracker.client.set_terminated(run.run_id)
