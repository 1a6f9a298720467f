"""Training slices, kept on disk so that memory does not grow with the number of scans."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO

import numpy as np
import torch
from da_core.storage.cache import cache_dir
from torch import Tensor


@dataclass(frozen=True)
class Stack:
    """One scan on a model's grid: slices × channels × rows × columns. `gap` is the distance to a slice's neighbours."""

    image: Tensor
    gap: int
    classes: Tensor | None = None

    def triples(self, rows: Tensor) -> Tensor:
        """The given slices, each between its two neighbours: n × 3 for each channel × rows × columns."""
        near = (rows[:, None] + torch.tensor([-self.gap, 0, self.gap])).clamp(0, len(self.image) - 1)
        return _by_channel(self.image[near])


class Slices:
    """The stacks of one domain, numbered slice by slice. A stack may have no classes, which read as zeros."""

    def __init__(self, stacks: Iterable[Stack], file: IO[bytes]) -> None:
        self._file, self._gaps, weights = file, [], []
        for stack in stacks:
            self._record = np.dtype([("image", "f2", stack.image.shape[1:]), ("classes", "u1", stack.image.shape[-2:])])
            records = np.zeros(len(stack.image), self._record)
            records["image"] = stack.image.numpy()
            if stack.classes is not None:
                records["classes"] = stack.classes.numpy()
            file.write(records.tobytes())
            self._gaps.append(stack.gap)
            weights.append(balanced(torch.from_numpy(records["classes"].any((1, 2)))))
        self._starts = np.cumsum([0, *map(len, weights)])
        self._cumulative = torch.cat(weights).double().cumsum(0)

    def __len__(self) -> int:
        """The number of scans."""
        return len(self._gaps)

    def stack(self, scan: int) -> Stack:
        return Stack(self._read(self._starts[scan], len(self.rows_of(scan)))[0], self._gaps[scan])

    def classes(self, scan: int) -> Tensor:
        return self._read(self._starts[scan], len(self.rows_of(scan)))[1]

    def rows_of(self, scan: int) -> Tensor:
        return torch.arange(self._starts[scan], self._starts[scan + 1])

    def scan_of(self, row: int) -> int:
        return int(np.searchsorted(self._starts, row, "right")) - 1

    def draw(self, count: int) -> Tensor:
        """Random slice numbers. Each scan is as likely as any other."""
        return torch.searchsorted(self._cumulative, torch.rand(count, dtype=torch.double) * self._cumulative[-1])

    def take(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The triples of the given slices, and the classes of their middles."""
        triples, classes = self.around(rows)
        return triples, classes[:, 1]

    def around(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The triples of the given slices, and the classes of all three."""
        triples, marks = [], []
        for row in rows.tolist():
            scan = self.scan_of(row)
            near = np.clip(row + self._gaps[scan] * np.arange(-1, 2), self._starts[scan], self._starts[scan + 1] - 1)
            images, classes = zip(*(self._read(neighbour, 1) for neighbour in near), strict=True)
            triples.append(torch.cat(images))
            marks.append(torch.cat(classes))
        return _by_channel(torch.stack(triples)), torch.stack(marks)

    def _read(self, first: int, count: int) -> tuple[Tensor, Tensor]:
        self._file.seek(int(first) * self._record.itemsize)
        records = np.frombuffer(self._file.read(int(count) * self._record.itemsize), self._record)
        return torch.from_numpy(records["image"].copy()).float(), torch.from_numpy(records["classes"].copy())


@contextmanager
def stored(stacks: Iterable[Stack]) -> Iterator[Slices]:
    """The file has no name, so no patient's image outlives the process. The system's temporary folder may be in RAM."""
    with tempfile.TemporaryFile(dir=cache_dir("slices")) as file:
        yield Slices(stacks, file)


def _by_channel(triples: Tensor) -> Tensor:
    return triples.movedim(1, -3).flatten(1, -3)


def balanced(marked: Tensor) -> Tensor:
    """Weights that sum to 1, and give the slices that show a structure at least two thirds of it."""
    share = marked.float().mean()
    weights = torch.where(marked, 2 / share, 1 / (1 - share)) if 0 < share < 2 / 3 else torch.ones(len(marked))
    return weights / weights.sum()
