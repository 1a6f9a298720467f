"""Work that is done once. Each step has a folder, named by its identity, and `done.json` there marks its end."""

import json
import shutil
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from da_core.storage.outputs import staged
from filelock import FileLock, Timeout
from pydantic import TypeAdapter

from da_bench.run.worker import CHECKPOINTS, LOG, Call, WorkerError

Execute = Callable[[Call, threading.Event], dict[str, Any]]


class StepError(WorkerError):
    """A worker's failure, with the file that holds what it printed."""

    def __init__(self, message: str, log: Path) -> None:
        super().__init__(message)
        self.log = log


@dataclass(frozen=True)
class Done[T]:
    folder: Path
    value: T
    seconds: float
    megabytes: float


@dataclass
class Steps:
    """Safe for many threads and many harnesses: the system frees a step's lock when its holder dies."""

    execute: Execute
    stop: threading.Event = field(default_factory=threading.Event)
    _failed: dict[Path, StepError] = field(default_factory=dict)
    _made: set[Path] = field(default_factory=set)

    def once[T](self, call: Call, kind: type[T], current: Callable[[T], bool] = lambda _: True) -> Done[T]:
        """The call's result, from now or from before. A step that fails is tried again only by the next harness."""
        call.folder.mkdir(parents=True, exist_ok=True)
        with self._locked(call.folder):
            marker = call.folder / "done.json"
            with suppress(OSError, ValueError, KeyError, TypeError):  # what is missing or damaged is made again
                done = _read(marker, kind)
                if call.folder in self._made or current(done.value):
                    return done
            if call.folder in self._failed:
                raise self._failed[call.folder]
            marker.unlink(missing_ok=True)
            try:
                record = self.execute(call, self.stop)
            except WorkerError as error:
                self._failed[call.folder] = StepError(str(error), call.folder / LOG)
                raise self._failed[call.folder] from error
            outputs = [file for file in (call.folder / LOG, *call.folder.glob("[!.]*/[!.]*")) if file.is_file()]
            kept = [file.relative_to(call.folder) for file in outputs if file.parent.name != CHECKPOINTS]
            sizes = {file.as_posix(): (call.folder / file).stat().st_size for file in kept}
            with staged(marker) as scratch:
                scratch.write_text(json.dumps(record | {"sizes": sizes}), "utf-8")
            shutil.rmtree(call.folder / CHECKPOINTS, ignore_errors=True)
            self._made.add(call.folder)
            return _read(marker, kind)

    def _locked(self, folder: Path) -> Any:
        lock = FileLock(folder / "lock")
        while not self.stop.is_set():
            try:
                return lock.acquire(timeout=1)
            except Timeout:
                continue
        raise StepError("Interrupted.", folder / LOG)


def _read[T](marker: Path, kind: type[T]) -> Done[T]:
    record = json.loads(marker.read_bytes())
    if any((marker.parent / name).stat().st_size != size for name, size in dict(record["sizes"]).items()):
        raise ValueError("an output has changed")
    value = TypeAdapter(kind).validate_python(record["value"])
    return Done(marker.parent, value, record["seconds"], record["megabytes"])
