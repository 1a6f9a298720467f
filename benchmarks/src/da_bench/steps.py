"""Work that is done once. Each step has a folder, named by its identity, and `done.json` there marks its end."""

import json
import shutil
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

from da_core.outputs import staged
from filelock import FileLock, Timeout
from pydantic import TypeAdapter

from da_bench.worker import Call, WorkerError

T = TypeVar("T")
Execute = Callable[[Call, threading.Event], dict[str, Any]]


@dataclass(frozen=True)
class Done(Generic[T]):
    folder: Path
    value: T
    seconds: float
    megabytes: float


@dataclass
class Steps:
    """Safe for many threads and many harnesses: the system frees a step's lock when its holder dies."""

    execute: Execute
    stop: threading.Event = field(default_factory=threading.Event)
    _failed: dict[Path, WorkerError] = field(default_factory=dict)

    def once(self, call: Call, kind: type[T], current: Callable[[T], bool] = lambda _: True) -> Done[T]:
        """The call's result, from now or from before. A step that fails is tried again only by the next harness."""
        call.folder.mkdir(parents=True, exist_ok=True)
        with self._acquired(FileLock(call.folder / "lock")):
            if (marker := call.folder / "done.json").exists() and current((done := _read(marker, kind)).value):
                return done
            if call.folder in self._failed:
                raise self._failed[call.folder]
            marker.unlink(missing_ok=True)
            try:
                record = self.execute(call, self.stop)
            except WorkerError as error:
                self._failed[call.folder] = error
                raise
            with staged(marker) as scratch:
                scratch.write_text(json.dumps(record), "utf-8")
            shutil.rmtree(call.folder / "checkpoints", ignore_errors=True)
            return _read(marker, kind)

    def _acquired(self, lock: FileLock) -> Any:
        while not self.stop.is_set():
            try:
                return lock.acquire(timeout=1)
            except Timeout:
                continue
        raise WorkerError("Interrupted.")


def _read(marker: Path, kind: type[T]) -> Done[T]:
    record = json.loads(marker.read_bytes())
    value = TypeAdapter(kind).validate_python(record["value"])
    return Done(marker.parent, value, record["seconds"], record["megabytes"])
