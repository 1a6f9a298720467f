"""Running a job where detectron2 is: in this process if it can be imported, and otherwise in another interpreter."""

import logging
import os
import pickle
import pkgutil
import shutil
import subprocess
import sys
import threading
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from da_core import InputError
from da_core.console import notes

from irg_sfod import environment

# glibc hands large blocks back to the system at once, and torch then pays for fresh pages at every step.
KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**30), "MALLOC_TRIM_THRESHOLD_": str(2**30)}


def call(job: str, *arguments: object) -> Any:
    """The result of `module:function` in this package. Arguments and results hold arrays, but no tensors."""
    if (python := environment.interpreter()) == Path(sys.executable) and environment.has_detectron2():
        return _run(job, arguments)
    with environment.lent_packages() as variables:
        answer = Path(variables["PYTHONPATH"], "answer")
        command = [str(python), "-c", f"from {__name__} import serve; serve()", str(answer)]
        with (
            suppress(BrokenPipeError),  # it ended before it had read the request, and its status says how
            subprocess.Popen(command, stdin=subprocess.PIPE, env=KEEP_MEMORY | variables) as worker,
        ):
            assert worker.stdin
            _Pickler(worker.stdin).dump((job, arguments))
            worker.stdin.flush()
            worker.wait()
        if worker.returncode < 0:
            raise OSError(f"Signal {-worker.returncode} ended the job. If memory ran out, lower the batch or the size.")
        if worker.returncode:
            raise RuntimeError(f"`{job}` failed in {python}, with the error printed above")
        if isinstance(result := pickle.loads(answer.read_bytes()), InputError | OSError):
            raise result
        return result


def serve() -> None:
    """The other interpreter's side: a request on standard input, and the answer in the file that it is given."""
    answer, request = Path(sys.argv[1]), pickle.load(sys.stdin.buffer)
    threading.Thread(target=_end_with_caller, args=[answer.parent], daemon=True).start()
    notes.addHandler(logging.StreamHandler())
    try:
        result = _run(*request)
    except (InputError, OSError) as error:
        result = error if isinstance(error, InputError) else OSError(str(error))
    except KeyboardInterrupt:  # the caller has it too
        sys.exit(130)
    with answer.open("wb") as file:
        _Pickler(file).dump(result)


def _run(job: str, arguments: Sequence[object]) -> Any:
    if not environment.has_detectron2():
        raise InputError(f"{sys.executable} lacks detectron2. Unset IRG_SFOD_PYTHON, or name a Python that has it.")
    with warnings.catch_warnings():
        # detectron2 0.6 predates these deprecations, and its users can do nothing about them.
        warnings.filterwarnings("ignore", "pkg_resources is deprecated|torch.meshgrid|`torch.jit.script`")
        return pkgutil.resolve_name(f"irg_sfod.{job}")(*arguments)


def _end_with_caller(scratch: Path) -> None:
    """Standard input closes when the caller ends, even by a kill."""
    os.read(sys.stdin.fileno(), 1)
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(1)


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        """Python 3.13 keeps `Path` in a module that the other versions lack."""
        return (_path, (str(value),)) if isinstance(value, Path) else NotImplemented


def _path(text: str) -> Path:
    return Path(text)
