"""Splitting the source, so that a head can be scored on rows that it has not seen."""

from collections.abc import Iterator

import numpy as np
from da_core.data import Array

FOLDS, ENOUGH_HELD_OUT = 3, 5000


def folds(groups: Array, seed: int) -> Iterator[tuple[Array, Array]]:
    """Rows to train on and rows to hold out, never splitting a group, until enough have been held out."""
    names, owner = np.unique(groups, return_inverse=True)
    fold = np.random.default_rng(seed).permutation(len(names))[owner] % FOLDS
    for index in range(min(FOLDS, len(names)) if len(names) > 1 else 0):
        if np.sum(fold < index) < ENOUGH_HELD_OUT:
            yield np.flatnonzero(fold != index), np.flatnonzero(fold == index)
