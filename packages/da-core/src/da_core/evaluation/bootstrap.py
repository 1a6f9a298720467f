"""The paired bootstrap interval of the difference between two models."""

import numpy as np

from da_core.data import Array
from da_core.evaluation.scores import Scores


def gain_draws(before: Scores, after: Scores, draws: int = 1000, seed: int = 0) -> Array:
    """after − before in each draw. A draw resamples whole groups, the same for both models and in every call."""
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
    return np.array(gains)


def interval(gains: Array) -> tuple[float, float]:
    """The 95% percentile interval."""
    low, high = np.nanpercentile(gains, [2.5, 97.5])
    return float(low), float(high)
