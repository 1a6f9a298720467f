"""Running a job where detectron2 is: in this process if it can be imported, and otherwise in another interpreter.

That one takes seconds to start, so it stays for the next job.
"""

import atexit
import logging
import os
import pickle
import pkgutil
import shutil
import signal
import sys
import threading
import warnings
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from subprocess import PIPE, Popen
from typing import Any

from da_core import InputError
from da_core.console import notes

from irg_sfod import environment

# glibc hands large blocks back to the system at once, and torch then pays for fresh pages at every step.
KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**30), "MALLOC_TRIM_THRESHOLD_": str(2**30)}
IDLE_SECONDS = 120
# What a job depends on, and a running interpreter cannot be told.
_SETTINGS = ("DA_", "IRG_SFOD_", "CUDA_", "HF_", "OMP_")

_lock, _kept = threading.Lock(), list["_Worker"]()


def call(job: str, *arguments: object) -> Any:
    """The result of `module:function` in this package. Arguments and results hold arrays, but no tensors."""
    if (python := environment.interpreter()) == Path(sys.executable) and environment.has_detectron2():
        return _run(job, arguments)
    setting = python, os.getpid(), Path.cwd(), {k: v for k, v in os.environ.items() if k.startswith(_SETTINGS)}
    with _lock:
        worker = _kept.pop() if _kept else None
    if worker and (worker.setting != setting or worker.process.poll() is not None):
        worker.end()
        worker = None
    result = (worker := worker or _Worker(python, setting)).ask(job, arguments)
    worker.keep()
    if isinstance(result, InputError | OSError):
        raise result
    return result


class _Worker:
    """Requests go down one pipe and answers up another. It ends when its standard input closes, even by our death."""

    def __init__(self, python: Path, setting: tuple[Path, int, Path, dict[str, str]]) -> None:
        self.setting, self.held, self.timer = setting, ExitStack(), threading.Timer(0, print)
        variables = KEEP_MEMORY | self.held.enter_context(environment.lent_packages())
        (requests, asking), (hearing, answers) = os.pipe(), os.pipe()
        command = [str(python), "-c", f"from {__name__} import serve; serve()", str(requests), str(answers)]
        command.append(variables["PYTHONPATH"])
        self.process = self.held.enter_context(Popen(command, stdin=PIPE, env=variables, pass_fds=(requests, answers)))
        os.close(requests)
        os.close(answers)
        self.asking = self.held.enter_context(os.fdopen(asking, "wb"))
        self.hearing = self.held.enter_context(os.fdopen(hearing, "rb"))

    def ask(self, job: str, arguments: Sequence[object]) -> Any:
        self.timer.cancel()
        try:
            _Pickler(self.asking).dump((job, arguments))
            self.asking.flush()
            return pickle.load(self.hearing)
        except (BrokenPipeError, EOFError, pickle.UnpicklingError):  # it has ended, and its status says how
            status = self.process.wait()
            self.end()
        except BaseException:
            self.end()
            raise
        if status < 0:
            raise OSError(f"Signal {-status} ended the job. If memory ran out, lower the batch or the size.")
        raise RuntimeError(f"`{job}` failed in {self.setting[0]}, with the error printed above")

    def keep(self) -> None:
        """For a while only, since it holds memory, perhaps a GPU's."""
        self.timer = threading.Timer(IDLE_SECONDS, dismiss, [self])
        self.timer.daemon = True
        with _lock:
            _kept.append(self)
        self.timer.start()

    def end(self) -> None:
        self.timer.cancel()
        if self.setting[1] == os.getpid():  # else it is that of the process which we were forked from
            self.process.kill()
            with suppress(BrokenPipeError):
                self.held.close()


@atexit.register
def dismiss(only: _Worker | None = None) -> None:
    with _lock:
        for worker in [worker for worker in _kept if only in (None, worker)]:
            _kept.remove(worker)
            worker.end()


def serve() -> None:
    """The other interpreter's side, which is given its two pipes and the folder of lent packages."""
    threading.Thread(target=_end_with_caller, args=[sys.argv[3]], daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the caller has it too, and ends us if we were at work
    notes.addHandler(logging.StreamHandler())
    with os.fdopen(int(sys.argv[1]), "rb") as requests, os.fdopen(int(sys.argv[2]), "wb") as answers:
        while requests.peek():
            try:
                result = _run(*pickle.load(requests))
            except (InputError, OSError) as error:
                result = error if isinstance(error, InputError) else OSError(str(error))
            _Pickler(answers).dump(result)
            answers.flush()


def _run(job: str, arguments: Sequence[object]) -> Any:
    if not environment.has_detectron2():
        raise InputError(f"{sys.executable} lacks detectron2. Unset IRG_SFOD_PYTHON, or name a Python that has it.")
    with warnings.catch_warnings():
        # detectron2 0.6 predates these deprecations, and its users can do nothing about them.
        warnings.filterwarnings("ignore", "pkg_resources is deprecated|torch.meshgrid|`torch.jit.script`")
        return pkgutil.resolve_name(f"irg_sfod.{job}")(*arguments)


def _end_with_caller(scratch: str) -> None:
    os.read(sys.stdin.fileno(), 1)
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(1)


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        """Python 3.13 keeps `Path` in a module that the other versions lack."""
        return (_path, (str(value),)) if isinstance(value, Path) else NotImplemented


def _path(text: str) -> Path:
    return Path(text)
