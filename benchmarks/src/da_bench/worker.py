"""Calling a function in a fresh process, so that one run's memory, or its crash, stays its own."""

import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar, TypeVarTuple

from da_core import InputError

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


class WorkerError(RuntimeError):
    """The worker failed. The message is all that it printed."""


def in_worker(function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    with tempfile.TemporaryDirectory() as private:
        (message := Path(private, "message")).write_bytes(pickle.dumps((function, arguments)))
        command = [sys.executable, "-P", "-m", __name__, str(message)]
        ended = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace")
        if ended.returncode:
            raise WorkerError(ended.stdout.strip() or f"The worker ended with status {ended.returncode}.")
        return pickle.loads(message.read_bytes())


def _serve(message: Path) -> None:
    function, arguments = pickle.loads(message.read_bytes())
    try:
        message.write_bytes(pickle.dumps(function(*arguments)))
    except InputError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
