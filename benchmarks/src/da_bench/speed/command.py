"""The `speed` verb. It imports nothing heavy until it runs."""

import os
import platform
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from da_core import InputError

from da_bench.store import DEFAULT_FOLDER, Store

if TYPE_CHECKING:
    from da_bench.speed.cases import Case
    from da_bench.speed.results import Result

MODULES = ("fomo_shift", "encoders", "gues", "noisy_unida", "olva", "irg_sfod", "harness")
PEERS = ("cv2", "medpy", "monai", "ot", "skada")


def speed(*cases: str, small: bool = False, results: Path = DEFAULT_FOLDER) -> int:
    """Time each package against its peers, and print a Markdown table. Ends with status 1 if answers differ.

    Parameters
    ----------
    cases
        The cases to run, by name or by its start, such as olva. Without any, all run: about seven minutes on two cores.
    small
        Use tiny inputs, only to check that the answers agree.
    results
        The folder of the local store. MLFLOW_TRACKING_URI, if set, is used instead.
    """
    from da_bench.speed.results import Result, markdown
    from da_bench.speed.worker import run_case

    if missing := [name for name in PEERS if not find_spec(name)]:
        raise InputError(
            f"The peer {missing[0]} is not installed. Run `uv sync --group peers`, or add da-bench[peers]."
        )
    finished, status = [], 0
    for case in chosen(cases):
        try:
            result = Result(case, run_case(case, small))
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
    return [case for case in cases if case.name.startswith(names or "")]


def _log(result: Result, store: Store) -> None:
    from da_bench.tracking import Tracker, log_metrics

    tracker = Tracker.open(store, "speed", upload_reports=False)
    tags = {"task": result.case.work, "peer": result.peer or "", "goal": result.goal, "verdict": result.met}
    tags |= {"machine": platform.machine(), "cores": str(os.cpu_count())}
    run = tracker.client.create_run(tracker.experiment, tags=tags, run_name=result.case.name).info
    log_metrics(tracker.client, run.run_id, [(name, 0, value) for name, value in result.metrics.items()])
    tracker.client.set_terminated(run.run_id)
