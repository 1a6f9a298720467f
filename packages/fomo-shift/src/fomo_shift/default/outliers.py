"""Rows of the target that say nothing about the new site: broken ones, and ones that are off topic."""

import numpy as np
from da_core.data import Array
from da_core.models.linalg import nearest

USUAL, WILD = 0.99, 3


def tame(target: Array, reference: Array) -> Array:
    """Which rows of the target lie near enough to its middle to be averaged with the others."""
    away, home = (np.linalg.norm(rows - np.median(rows[:512], axis=0), axis=1) for rows in (target, reference))
    return away <= WILD * max(np.quantile(home, USUAL), np.median(away))


def familiar(target: Array, reference: Array) -> Array:
    """Which rows of the target have as near a neighbour in the reference as the reference's own rows have."""
    return gaps(target, reference) <= np.quantile(own_gaps(reference), USUAL)


def own_gaps(reference: Array) -> Array:
    """Each row's distance to the nearest other one."""
    return np.linalg.norm(reference - reference[nearest(reference, reference, 2)[:, -1]], axis=1)


def gaps(target: Array, reference: Array) -> Array:
    """Each target row's distance to the nearest row of the reference."""
    return np.linalg.norm(target - reference[nearest(target, reference, 1)[:, 0]], axis=1)
