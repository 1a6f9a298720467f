"""A model's scores on labelled data, and the paired bootstrap interval of the difference between two models."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from da_core.data import Array


@dataclass(frozen=True)
class Scores:
    """`metrics` starts with the headline metric. Shares and overlaps are in points, from 0 to 100.

    `groups` has one entry a sample, and `resample` computes the headline from sample positions, which may repeat.
    """

    metrics: Mapping[str, float]
    groups: Array = field(repr=False)
    resample: Callable[[Array], float] = field(repr=False)

    @property
    def headline(self) -> float:
        return next(iter(self.metrics.values()))

    def __str__(self) -> str:
        shown = {name: round(value, 2) if np.isfinite(value) else None for name, value in self.metrics.items()}
        return json.dumps(shown, indent=1, ensure_ascii=False)


def gain_interval(before: Scores, after: Scores, draws: int = 1000, seed: int = 0) -> tuple[float, float]:
    """The 95% percentile interval of after − before. Each draw resamples whole groups, the same for both models."""
    if not np.array_equal(before.groups, after.groups):
        raise ValueError("a paired interval needs both models scored on the same samples")
    order = np.argsort(before.groups, kind="stable")
    _, starts, sizes = np.unique(before.groups[order], return_index=True, return_counts=True)
    random, gains = np.random.default_rng(seed), []
    for _ in range(draws):
        drawn = random.integers(len(starts), size=len(starts))
        ends = np.cumsum(sizes[drawn])
        rows = order[np.arange(ends[-1]) + np.repeat(starts[drawn] - ends + sizes[drawn], sizes[drawn])]
        gains.append(after.resample(rows) - before.resample(rows))
    low, high = np.nanpercentile(gains, [2.5, 97.5])
    return float(low), float(high)
