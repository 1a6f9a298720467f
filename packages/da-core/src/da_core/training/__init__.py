"""The one training loop: seeds, progress, curves, and checkpoints from which the same call resumes."""

import math
import os
import time
import zipfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any, Protocol, Self

import torch

from da_core.console import progress
from da_core.errors import InputError
from da_core.models.devices import pick_device
from da_core.options import Options
from da_core.report import Curves
from da_core.storage.cache import cache_dir, fingerprint
from da_core.storage.outputs import staged

Step = Callable[[int], Mapping[str, torch.Tensor | float]]
CURVE_POINTS = 100


class Stateful(Protocol):
    """A module, optimiser, scheduler or anything else whose state is tensors and plain values."""

    def state_dict(self) -> Any: ...

    def load_state_dict(self, state: Any, /) -> Any: ...


class DivergedError(InputError):
    """A training step reported a value that is not finite."""


@dataclass
class Trainer:
    """Runs the stages of one job and gathers their curves.

    `identity` must cover everything that decides the result, since checkpoints are found by it. They lie in
    `$DA_CHECKPOINTS`, or else in the cache. A stage's checkpoint goes when the stage ends; but in a `with` block, only
    when the block ends well, so that a job that is stopped later need not train that stage again.
    """

    identity: str
    seed: int
    device: torch.device
    checkpoint_seconds: float = 30
    curves: Curves = field(default_factory=dict)
    _kept: list[Path] | None = field(default=None, init=False)

    def __enter__(self) -> Self:
        self._kept = []
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        kept, self._kept = self._kept or [], None
        for file in [] if error else kept:
            file.unlink(missing_ok=True)

    @classmethod
    def start(cls, options: Options, *inputs: object) -> "Trainer":
        """Seed torch, ahead of building networks. `inputs` are the job's settings and data, as for `fingerprint`."""
        torch.manual_seed(options.seed)
        return cls(fingerprint(options.seed, version("da-core"), *inputs), options.seed, pick_device(options.device))

    def run(self, stage: str, step: Step, steps: int, state: Sequence[Stateful]) -> None:
        """Call `step(0)` … `step(steps - 1)`, and record what it returns as the curves `stage/name`.

        A resumed run equals an uninterrupted one if `state` lists all that `step` changes, and `step` draws its
        random numbers from torch's default generators.
        """
        folder = Path(os.environ.get("DA_CHECKPOINTS") or cache_dir("checkpoints"))
        file = folder / f"{fingerprint(self.identity, str(self.device), stage, steps)}.pt"
        generators = _Generators(self.device)
        first, saved_at, every = 0, time.monotonic(), max(steps // CURVE_POINTS, 1)
        if saved := _checkpoint(file):
            first, self.curves = saved["next"], saved["curves"]
            for part, values in zip([*state, generators], saved["state"], strict=True):
                part.load_state_dict(values)
        for index in progress(range(first, steps), stage):
            values = step(index)
            if index % every == 0 or index == steps - 1:
                self._record(stage, index, values)
            ending = index == steps - 1 and self._kept is not None
            if ending or time.monotonic() - saved_at >= self.checkpoint_seconds:
                with staged(file) as scratch:
                    states = [part.state_dict() for part in [*state, generators]]
                    torch.save({"next": index + 1, "curves": self.curves, "state": states}, scratch)
                saved_at = time.monotonic()
        if self._kept is None:
            file.unlink(missing_ok=True)
        else:
            self._kept.append(file)

    def _record(self, stage: str, index: int, values: Mapping[str, torch.Tensor | float]) -> None:
        for name, value in values.items():
            number = value.item() if isinstance(value, torch.Tensor) else float(value)
            if not math.isfinite(number):
                raise DivergedError(f"{stage}: {name} is {number} at step {index}. Lower the learning rate.")
            self.curves.setdefault(f"{stage}/{name}", []).append((index, number))


def _checkpoint(file: Path) -> Any:
    """None if there is none, or a crash has damaged it. torch itself does not compare a file with its checksums."""
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(file) as archive:
        return None if archive.testzip() else torch.load(file, map_location="cpu", weights_only=True)
    return None


@dataclass
class _Generators:
    """torch's default random generators, as something to checkpoint."""

    device: torch.device

    def state_dict(self) -> list[torch.Tensor]:
        on_device = (
            [] if self.device.type == "cpu" else [torch.get_device_module(self.device).get_rng_state(self.device)]
        )
        return [torch.get_rng_state(), *on_device]

    def load_state_dict(self, state: list[torch.Tensor]) -> None:
        torch.set_rng_state(state[0])
        if self.device.type != "cpu":
            torch.get_device_module(self.device).set_rng_state(state[1], self.device)
