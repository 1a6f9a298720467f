"""Calling a function in a process of its own, so that its crash, its hang or its memory harms no other.

A worker that has done a light step well waits for the next one.
"""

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
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import psutil
from da_core import InputError
from pydantic_core import to_json

from da_bench.suites import Needs

# Imported once, by the server that workers are forked from. Each worker would otherwise spend seconds on them.
PLAIN_STACK = ("sklearn.linear_model", "sklearn.metrics", "matplotlib.figure")
TORCH_STACK = ("torch", "torch._dynamo", "timm", *PLAIN_STACK)
# A worker that takes less than a second of processor time in this long counts as hung.
STALL_MINUTES = 15.0
LOG, CHECKPOINTS = "log.txt", "checkpoints"

_starting = threading.Lock()
_idle: list[Worker] = []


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


@dataclass(frozen=True)
class Worker:
    """It gets calls through `line`, and answers each with JSON. `setting` is what it cannot change once started."""

    process: BaseProcess
    line: Connection
    setting: object

    @classmethod
    def ready_for(cls, call: Call) -> Worker:
        setting = call.needs.cpus, call.environment
        with _starting:
            for worker in _idle if call.needs.light else ():
                if worker.setting == setting and worker.process.is_alive():
                    _idle.remove(worker)
                    return worker
            context = multiprocessing.get_context("forkserver")
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(theirs, call.needs.cpus, {**os.environ, **call.environment}))
            _start_server(call.preload)
            with theirs:
                process.start()
        return cls(process, ours, setting)

    def end(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid or 0, signal.SIGKILL)  # also whatever it has started
        self.process.kill()
        self.process.join()
        self.line.close()


def in_worker(call: Call, stop: threading.Event | None = None) -> dict[str, Any]:
    """The call's `value`, and its cost in `seconds` and `megabytes`. What it prints goes to a log in its folder."""
    worker, answer, fault = Worker.ready_for(call), None, None
    try:
        worker.line.send(call)
        megabytes, fault = _watch(worker, call.needs, stop or threading.Event())
        if not fault and worker.line.poll():
            answer = json.loads(worker.line.recv_bytes()) | {"megabytes": megabytes}
    except EOFError, ConnectionError:
        worker.process.join(10)
    finally:
        if answer and call.needs.light:
            _idle.append(worker)
        else:
            worker.end()
    if answer:
        return answer
    printed = log.read_text("utf-8", "replace").strip() if (log := call.folder / LOG).exists() else ""
    raise WorkerError(f"{printed}\n{fault or _ending(worker.process.exitcode, printed)}".strip())


def dismiss_workers() -> None:
    while _idle:
        _idle.pop().end()


def _start_server(preload: tuple[str, ...]) -> None:
    forkserver.set_forkserver_preload([__name__, "da_bench.run.jobs", "da_bench.run.tasks", *preload])
    # Or a file in the current folder, such as random.py, would stand in for a library.
    os.environ.setdefault("PYTHONSAFEPATH", "1")
    # The server inherits this, so Ctrl-C cannot break into its imports. Workers end with the harness.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        forkserver.ensure_running()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _watch(worker: Worker, needs: Needs, stop: threading.Event) -> tuple[float, str | None]:
    """Wait for the end. Returns the peak memory, child processes included, and the limit that was passed, if any."""
    started = busy_at = time.monotonic()
    process, peak, counted = worker.process, 0.0, 0.0
    while True:
        with suppress(psutil.Error):  # a process may end while it is being measured
            # Finding children means reading every process of the machine, which a short step should not wait for.
            own, has_lasted = psutil.Process(process.pid), time.monotonic() - started > 1
            family = [own, *(own.children(recursive=True) if has_lasted else ())]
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
        if wait([worker.line, process.sentinel], 0.2):
            return peak, None


def _ending(status: int | None, printed: str) -> str:
    if status == -signal.SIGKILL:
        return "The worker was killed, most likely because memory ran out."
    if status and status < 0:
        return f"The worker crashed: {signal.strsignal(-status)}."
    return "" if printed and status == 1 else f"The worker ended with status {status} and no result."


def _serve(line: Connection, threads: int | None, environment: Mapping[str, str]) -> None:
    os.setsid()
    threading.Thread(target=_end_with_parent, daemon=True).start()
    os.environ.clear()
    os.environ.update(environment)
    sys.stdout = sys.stderr  # keeps the order of what is printed, and holds nothing back from a crash
    if threads:
        _limit_threads(threads)
    with suppress(EOFError):
        while answer := _answer(line.recv()):
            line.send_bytes(answer)
    sys.exit(1)


def _answer(call: Call) -> bytes | None:
    os.environ["DA_CHECKPOINTS"] = str(call.folder / CHECKPOINTS)
    with (call.folder / LOG).open("a") as log:
        for stream in (1, 2):
            os.dup2(log.fileno(), stream)
    started = time.perf_counter()
    try:
        value = call.function(call.folder, *call.arguments)
        return to_json({"value": value, "seconds": time.perf_counter() - started}, inf_nan_mode="constants")
    except InputError as error:
        print(error)
    except Exception:
        traceback.print_exc()
    return None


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
