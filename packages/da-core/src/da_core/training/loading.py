"""The one loader: workers read the next batches while the device works on this one."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import torch
from torch import Tensor

AHEAD = 2


@dataclass
class Loader[T, R]:
    """Batch `index` is `read` of each of `items(index)`. Neither may use torch's random numbers.

    Then a batch depends on its index alone, so a resumed run gets the same ones.
    """

    read: Callable[[T], R]
    items: Callable[[int], Sequence[T]]
    count: int
    _started: dict[int, list[Future[R]]] = field(default_factory=dict)

    @classmethod
    def over(cls, read: Callable[[T], R], items: Sequence[T], size: int) -> "Loader[T, R]":
        """All of `items`, in their order."""
        return cls(read, lambda index: items[index * size : (index + 1) * size], -(-len(items) // size))

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> list[R]:
        for ahead in range(index, min(index + AHEAD + 1, self.count)):
            if ahead not in self._started:
                self._started[ahead] = [readers().submit(self.read, item) for item in self.items(ahead)]
        return [future.result() for future in self._started.pop(index)]

    def __iter__(self) -> Iterator[list[R]]:
        return map(self.__getitem__, range(self.count))


def readers() -> ThreadPoolExecutor:
    """Threads, since decoders free the interpreter. A forked process needs its own."""
    return _pool(os.getpid())


def on_device(values: Any, device: torch.device) -> Tensor:
    """Through pinned memory, so that the copy does not wait for the work that the device has queued."""
    tensor = torch.as_tensor(values)
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


@cache
def _pool(_: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(min(os.cpu_count() or 1, 16), "reader")
