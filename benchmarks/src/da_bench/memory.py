"""Peak memory of a block of work, child processes included."""

import threading
from contextlib import suppress
from typing import Self

import psutil


class PeakMemory:
    """Samples resident memory twenty times a second."""

    def __init__(self) -> None:
        self.megabytes = 0.0
        self._done = threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> Self:
        self._watcher.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._watcher.join()

    def _watch(self) -> None:
        own = psutil.Process()
        while True:
            with suppress(psutil.NoSuchProcess):  # a child may end while it is being measured
                resident = sum(process.memory_info().rss for process in (own, *own.children(recursive=True)))
                self.megabytes = max(self.megabytes, resident / 2**20)
            if self._done.wait(0.05):
                return
