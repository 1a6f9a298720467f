"""Running steps on this machine, each with its share of the cores and GPUs."""

import math
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from da_bench.run.steps import Execute
from da_bench.run.worker import Call, WorkerError, dismiss_workers, in_worker

VISIBLE = "CUDA_VISIBLE_DEVICES"


@contextmanager
def on_this_machine(jobs: int, device: str) -> Iterator[Execute]:
    slots, gpus = threading.Semaphore(jobs), Gpus(device)
    cores = None if jobs == 1 else max((os.process_cpu_count() or 1) // jobs, 1)

    def execute(call: Call, stop: threading.Event) -> dict[str, Any]:
        needs = call.needs.model_copy(update={"cpus": call.needs.cpus or (1 if call.needs.light else cores)})
        with gpus.reserved(needs.gpus) as environment, slots:
            if stop.is_set():
                raise WorkerError("Interrupted.")
            return in_worker(replace(call, needs=needs, environment=environment), stop)

    try:
        yield execute
    finally:
        dismiss_workers()


@dataclass
class Gpus:
    """`_free` holds the share of each GPU that no step has, under its name in `CUDA_VISIBLE_DEVICES`."""

    device: str
    _free: dict[str, float] = field(default_factory=dict)
    _changed: threading.Condition = field(default_factory=threading.Condition)

    @contextmanager
    def reserved(self, count: float) -> Iterator[dict[str, str]]:
        """Wait for `count` GPUs, or for all if there are fewer. Yields the variables that show a step just those."""
        if not count or self.device == "cpu":
            yield {}
            return
        share = min(count, 1)
        with self._changed:
            # A device that the user chose, or one that CUDA does not know, counts as one GPU without a name.
            self._free = self._free or dict.fromkeys(self._names() or [""], 1.0)
            wanted = min(math.ceil(count), len(self._free))
            self._changed.wait_for(lambda: len(self._with_room(share)) >= wanted)
            self._add(taken := self._with_room(share)[:wanted], -share)
        try:
            yield {VISIBLE: ",".join(taken)} if all(taken) else {}
        finally:
            with self._changed:
                self._add(taken, share)
                self._changed.notify_all()

    def _names(self) -> list[str]:
        if self.device not in ("auto", "cuda"):
            return []
        if VISIBLE in os.environ:
            return os.environ[VISIBLE].replace(",", " ").split()
        import torch

        return [str(number) for number in range(torch.cuda.device_count())]

    def _with_room(self, share: float) -> list[str]:
        """The emptiest first."""
        roomy = [name for name, free in self._free.items() if free >= share - 1e-9]
        return sorted(roomy, key=self._free.__getitem__, reverse=True)

    def _add(self, names: list[str], share: float) -> None:
        for name in names:
            self._free[name] += share
