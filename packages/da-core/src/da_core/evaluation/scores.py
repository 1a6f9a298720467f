"""A model's scores on labelled data."""

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from da_core.data import Array


@dataclass(frozen=True)
class Scores:
    """`metrics` starts with the headline metric. Shares and overlaps are in points, from 0 to 100.

    `groups` has one entry a sample, and `resample` computes the headline from sample positions, which may repeat.
    """

    metrics: Mapping[str, float]
    groups: "Array" = field(repr=False)
    resample: Callable[["Array"], float] = field(repr=False)

    @property
    def headline(self) -> float:
        return next(iter(self.metrics.values()))

    def __str__(self) -> str:
        shown = {name: round(value, 2) if math.isfinite(value) else None for name, value in self.metrics.items()}
        return json.dumps(shown, indent=1, ensure_ascii=False)
