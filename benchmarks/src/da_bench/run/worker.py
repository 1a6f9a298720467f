"""Calling a function in a process of its own, so that its crash, its hang or its memory harms no other."""

import json
import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing import forkserver
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import psutil
from da_core import InputError
from pydantic_core import to_json

from da_bench.suites import Needs

# Imported once, by the server that workers are forked from. Each worker would otherwise spend seconds on them.
TORCH_STACK = ("torch", "torch._dynamo", "timm", "sklearn.linear_model", "sklearn.metrics", "matplotlib.figure")
# A worker that takes less than a second of processor time in this long counts as hung.
STALL_MINUTES = 15.0
LOG, CHECKPOINTS = "log.txt", "checkpoints"

_starting = threading.Lock()


class WorkerError(RuntimeError):
    """The worker failed. The message is all that it printed, and its last line the cause."""


@dataclass(frozen=True)
class Call:
    """`function(folder, *arguments)`, which returns something that pydantic can write as JSON.

    `package` holds the method that it runs.
    """

    function: Callable[..., object]
    folder: Path
    arguments: tuple[object, ...]
    needs: Needs
    package: str
    preload: tuple[str, ...] = ()
    environment: Mapping[str, str] = field(default_factory=dict)


def in_worker(call: Call, stop: threading.Event | None = None) -> dict[str, Any]:
    """The call's `value`, and its cost in `seconds` and `megabytes`. What it prints goes to a log in its folder."""
    (answer := call.folder / "answer.json").unlink(missing_ok=True)
    context = multiprocessing.get_context("forkserver")
    process = context.Process(target=_serve, args=(call, answer, {**os.environ, **call.environment}))
    with _starting:
        _start_server(call.preload)
        process.start()
    try:
        megabytes, fault = _watch(process, call.needs, stop or threading.Event())
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid or 0, signal.SIGKILL)  # also whatever it has started
        process.kill()
        process.join()
    if answer.exists() and not fault and not process.exitcode:
        value = json.loads(answer.read_bytes())
        answer.unlink()
        return value | {"megabytes": megabytes}
    printed = log.read_text("utf-8", "replace").strip() if (log := call.folder / LOG).exists() else ""
    raise WorkerError(f"{printed}\n{fault or _ending(process.exitcode, printed)}".strip())


def _start_server(preload: tuple[str, ...]) -> None:
    forkserver.set_forkserver_preload([__name__, "da_bench.run.jobs", "da_bench.run.tasks", *preload])
    # Or a file in the current folder, such as random.py, would stand in for a library.
    os.environ.setdefault("PYTHONSAFEPATH", "1")
    forkserver.ensure_running()


def _watch(process: BaseProcess, needs: Needs, stop: threading.Event) -> tuple[float, str | None]:
    """Wait for the end. Returns the peak memory, child processes included, and the limit that was passed, if any."""
    started = busy_at = time.monotonic()
    peak = counted = 0.0
    while process.is_alive():
        with suppress(psutil.Error):  # a process may end while it is being measured
            family = [own := psutil.Process(process.pid), *own.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family) / 2**20)
            if abs((used := sum(sum(member.cpu_times()[:4]) for member in family)) - counted) >= 1:
                counted, busy_at = used, time.monotonic()
        if stop.is_set():
            return peak, "Interrupted."
        if needs.memory_gb and peak > 1024 * needs.memory_gb:
            return peak, f"Stopped at {peak / 1024:.1f} GB of memory, past its limit of {needs.memory_gb:g} GB."
        if needs.minutes and time.monotonic() - started > 60 * needs.minutes:
            return peak, f"Stopped at its limit of {needs.minutes:g} minutes."
        if not needs.minutes and time.monotonic() - busy_at > 60 * STALL_MINUTES:
            return peak, f"Stopped as hung: it did nothing for {STALL_MINUTES:g} minutes. --minutes lets it wait."
        process.join(0.2)
    return peak, None


def _ending(status: int | None, printed: str) -> str:
    if status == -signal.SIGKILL:
        return "The worker was killed, most likely because memory ran out."
    if status and status < 0:
        return f"The worker crashed: {signal.strsignal(-status)}."
    return "" if printed and status == 1 else f"The worker ended with status {status} and no result."


def _serve(call: Call, answer: Path, environment: Mapping[str, str]) -> None:
    os.setsid()
    threading.Thread(target=_end_with_parent, daemon=True).start()
    os.environ.clear()
    os.environ.update(environment, DA_CHECKPOINTS=str(call.folder / CHECKPOINTS))
    with (call.folder / LOG).open("a") as log:
        for stream in (1, 2):
            os.dup2(log.fileno(), stream)
    sys.stdout = sys.stderr  # keeps the order of what is printed, and holds nothing back from a crash
    if call.needs.cpus:
        _limit_threads(call.needs.cpus)
    started, status = time.perf_counter(), 1
    try:
        value = call.function(call.folder, *call.arguments)
        answer.write_bytes(
            to_json({"value": value, "seconds": time.perf_counter() - started}, inf_nan_mode="constants")
        )
        status = 0
    except InputError as error:
        print(error)
    except Exception:
        traceback.print_exc()
    sys.exit(status)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os.killpg(0, signal.SIGKILL)


def _limit_threads(count: int) -> None:
    """For the libraries that are loaded already, and for those to come."""
    from threadpoolctl import threadpool_limits

    os.environ["OMP_NUM_THREADS"] = str(count)
    threadpool_limits(count)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(count)
