"""The target rows worth labelling to learn from: cases that stand for many others."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from da_core.data import Array
from da_core.labelling.similarity import WIDTH, closeness, diffusion, metric, standardised
from da_core.models.linalg import principal_directions, unit

POOL = 2500
SURE_WEIGHT = 0.2  # what a row is worth covering when the model has no doubt of it; its doubt is added


def representatives(x: Array, probabilities: Array, count: int, taken: Array, seed: int = 0) -> Array:
    """Up to `count` row numbers, the most useful first. None repeats the embedding of another, or of a row `taken`.

    Greedy facility location in a random pool: each pick adds most to how well the rows are covered by a labelled row
    that is like them. Picks beyond the size of the pool are random.
    """
    random, taken = np.random.default_rng(seed), np.asarray(taken, np.int64)
    free = np.fromiter(islice(_distinct(x, random.permutation(len(x)), taken), max(POOL, count)), np.int64)
    if not len(pool := free[:POOL]):
        return free
    rows = np.r_[pool, random.permutation(taken)[: POOL // 2]]
    z, said = standardised(np.asarray(x[rows], np.float32)), np.asarray(probabilities[rows], np.float32)
    z = z @ principal_directions(z, WIDTH)
    z = unit(z @ metric(z, said))
    walks = diffusion(z)
    of_pool, of_taken = np.vsplit((walks @ walks.T + closeness(z, z))[:, : len(pool)], [len(pool)])
    weights = SURE_WEIGHT + 1 - said[: len(pool)].max(1)
    picks = _cover(of_pool, of_taken.max(0, initial=0), weights, min(count, len(pool)))
    return np.r_[pool[picks], free[POOL:]]


def _distinct(x: Array, rows: Array, taken: Array) -> Iterator[int]:
    seen = {x[row].tobytes() for row in taken}
    for row in rows:
        if (content := x[row].tobytes()) not in seen:
            seen.add(content)
            yield row


def _cover(likeness: Array, covered: Array, weights: Array, count: int) -> list[int]:
    """A row's gain only falls as others are picked, so only the best is ever brought up to date."""
    gains, picks = np.full(len(likeness), np.inf), list[int]()
    while len(picks) < count:
        best = int(gains.argmax())
        gains[best] = np.maximum(likeness[best] - covered, 0) @ weights
        if gains[best] >= gains.max():
            picks.append(best)
            covered, gains[best] = np.maximum(covered, likeness[best]), -np.inf
    return picks
