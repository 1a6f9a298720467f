"""What a stream has done so far, in bounded memory."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from da_core.data import Array

POINTS = 100


@dataclass
class RunningMeans:
    """Running totals over images, so that dropping a point merges two stretches and loses nothing else."""

    totals: dict[str, Array] = field(default_factory=lambda: {"images": np.zeros(1)})

    @property
    def images(self) -> int:
        return int(self.totals["images"][-1])

    def add(self, images: int, means: Mapping[str, float]) -> None:
        for name, mean in {"images": 1.0, **means}.items():
            total = self.totals.get(name, np.zeros(1))
            self.totals[name] = np.append(total, total[-1] + images * mean)
        if len(seen := self.totals["images"]) > 2 * POINTS:
            kept = np.unique(np.searchsorted(seen, np.linspace(0, seen[-1], POINTS)))
            self.totals = {name: total[kept] for name, total in self.totals.items()}

    def mean(self, name: str) -> float:
        return float(self.totals[name][-1] / self.images)

    def course(self, name: str, stretches: int = POINTS) -> tuple[Array, Array]:
        """The edges of the stretches, in images, and the mean within each."""
        seen = self.totals["images"]
        kept = np.unique(np.searchsorted(seen, np.linspace(0, seen[-1], stretches + 1)))
        return seen[kept], np.diff(self.totals[name][kept]) / np.diff(seen[kept])
