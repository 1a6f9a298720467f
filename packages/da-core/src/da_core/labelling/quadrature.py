"""The total of an outcome over many cases from labels on a few, by Bayesian quadrature; kernel herding chooses them.

The outcome is y = s·t, for a case's one-hot true class t and known signs s: +1 at one model's answer and −1 at the
other's. Cases that lie close tend to share t, so y is a Gaussian process with covariance (sᵢ·sⱼ)·k(i, j).
"""

import itertools
from collections.abc import Sequence

import numpy as np
from scipy.special import softmax, stdtrit

from da_core.data import Array
from da_core.models.linalg import neighbour_graph, principal_directions, propagate, unit

NEIGHBOURS, REACH, DIRECTIONS = 8, 0.9, 64
# The share of the outcome's variance that the kernel explains, and of the rest that a group shares. Labels weigh them.
EXPLAINED, SHARED = (0.1, 0.3, 0.5, 0.7, 0.85), (0, 0.5, 0.9)
# A vague prior for the mean. The variance has two imagined cases behind it, so that like labels never make it 0.
MEAN_VARIANCE, PRIOR_CASES, PRIOR_VARIANCE = 2, 2, 0.8


def outcome_kernel(x: Array, signs: Array, probabilities: Sequence[Array]) -> Array:
    """The covariance of the outcome among the first `len(signs)` rows of `x`. Further rows only fill in the graph.

    k is diffusion on the neighbour graph. A linear term takes in how sure each model is, there and nearby.
    """
    centred, count = np.asarray(x - x.mean(0), np.float32), len(signs)
    graph = neighbour_graph(unit(centred @ principal_directions(centred, DIRECTIONS)), NEIGHBOURS)
    reached = unit(propagate(graph, np.eye(len(x), count, dtype=np.float32), REACH).T)
    beliefs = [*probabilities, *(propagate(graph, own, REACH) for own in probabilities)]
    margins = np.column_stack([np.sum(signs * belief[:count], axis=1) for belief in beliefs])
    margins = (margins - margins.mean(0)) / (margins.std(0) + 1e-3)
    alike = unit(signs) @ unit(signs).T
    kernel = alike * (1 + 4 * reached @ reached.T) + margins @ margins.T / len(beliefs)
    return kernel.astype(float) / kernel.diagonal().mean()


def herded(kernel: Array, count: int, taken: int, random: np.random.Generator) -> Array:
    """`count` rows that, with the first `taken`, are as like the whole as they can be: a random start, then swaps."""
    rows = taken + random.choice(len(kernel) - taken, count, replace=False)
    cost = kernel.diagonal() / 2 - (taken + count) * kernel.mean(1) + kernel[:taken].sum(0) + kernel[rows].sum(0)
    free = np.arange(len(kernel)) >= taken
    free[rows] = False
    for at in list(range(count)) * 2:
        cost, free[rows[at]] = cost - kernel[rows[at]], True
        rows[at] = np.where(free, cost, np.inf).argmin()
        cost, free[rows[at]] = cost + kernel[rows[at]], False
    return rows


def mean_of_the_rest(kernel: Array, groups: Array, y: Array) -> tuple[float, float]:
    """The mean outcome of the rows after the first `len(y)`, and half the width of its 95% interval."""
    known, same = len(y), groups[:, None] == groups
    if not known:
        return 0, 1
    parts = [_condensed(part, known) for part in (kernel, same, np.eye(len(kernel)))]
    found = []
    for explained, shared in itertools.product(EXPLAINED, SHARED if same.sum() > len(same) else (0,)):
        weights = explained, (1 - explained) * shared, (1 - explained) * (1 - shared)
        joint = MEAN_VARIANCE + np.tensordot(weights, parts, 1)
        among, across = joint[:-1, :-1], joint[-1, :-1]
        by_labels, by_rest = np.linalg.solve(among, np.column_stack([y, across])).T
        scale = (y @ by_labels + PRIOR_CASES * PRIOR_VARIANCE) / (known + PRIOR_CASES)
        evidence = -(np.linalg.slogdet(among)[1] + (known + PRIOR_CASES) * np.log(scale)) / 2
        found.append((evidence, across @ by_labels, scale * max(joint[-1, -1] - across @ by_rest, 0)))
    evidences, means, variances = np.transpose(found)
    mean = (weight := softmax(evidences)) @ means
    margin = stdtrit(known, 0.975) * np.sqrt(weight @ (variances + (means - mean) ** 2))
    # Near ±1, a sample that misses the rare outcome looks both extreme and certain. Wilson's interval allows alike.
    margin += abs(mean) * PRIOR_CASES / (known + PRIOR_CASES)
    return float(mean), float(max(margin, _margin_between_groups(groups, y)))


def _margin_between_groups(groups: Array, y: Array) -> float:
    """Many labels on a few groups tell no more of the other groups than one number each would."""
    seen, owners, sizes = np.unique(groups[: len(y)], return_inverse=True, return_counts=True)
    means, unseen = np.bincount(owners, y) / sizes, np.mean(~np.isin(groups[len(y) :], seen))
    variance = (np.sum((means - means.mean()) ** 2) + PRIOR_CASES * PRIOR_VARIANCE) / (len(seen) + PRIOR_CASES - 1)
    return unseen * stdtrit(len(seen), 0.975) * np.sqrt(variance / len(seen) * (1 - len(seen) / len(y)))


def _condensed(covariance: Array, known: int) -> Array:
    """The covariance of the first rows, and of the mean of the others."""
    rows = np.vstack([covariance[:known], covariance[known:].mean(0)])
    return np.column_stack([rows[:, :known], rows[:, known:].mean(1)])
