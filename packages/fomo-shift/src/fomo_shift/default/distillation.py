"""From answers for the target's rows to a map that gives them through the frozen head, for new rows too."""

import numpy as np
from da_core.data import Array
from da_core.data.chunks import chunks
from da_core.models.linalg import class_means, one_hot, power, shrunk_covariance
from da_core.threads import single_threaded_blas
from scipy.optimize import minimize
from scipy.special import log_softmax

from fomo_shift.default.partition import Logits, Partition
from fomo_shift.maps import LowRank

# Finding the head's slope takes one row a column.
STEPS, MOST_COLUMNS = 40, 8192


def distil(partition: Partition, logits: Logits, displacement: Array, wanted: Array) -> LowRank:
    """Undo the `displacement`, then move rows among the class means until the head gives about the `wanted` answers.

    The head is only asked for answers. Its slope between the class means is measured on the reference, which is exact
    for a linear head.
    """
    origin = partition.target.mean(0)
    span = _with_slope(partition, logits, origin - displacement)
    reduced = (partition.target - origin) @ span
    whitening = power(shrunk_covariance(reduced, 0.1), -0.5)
    features = np.pad(reduced @ whitening, [(0, 0), (0, 1)], constant_values=1)

    at_home = class_means(logits(partition.reference), one_hot(partition.reference_cells, len(partition.mix)))
    slope = at_home - at_home.mean(0)
    # Row k of `moves` adds 1 to the logit of class k, as far as the head can be moved that way at all.
    inverse = np.linalg.pinv(slope, rtol=1e-3)
    moves = inverse @ (partition.means - partition.means.mean(0))
    weights = _least_change(features, logits(partition.target - displacement), inverse @ slope, wanted)
    return LowRank(origin, span @ whitening @ weights[:-1], moves, weights[-1] @ moves - displacement)


def _with_slope(partition: Partition, logits: Logits, row: Array) -> Array:
    """The span, with the other directions that the head reads near `row`. A map cannot correct what it cannot see."""
    span, target = partition.span, partition.target
    if not span.shape[1] < len(row) <= MOST_COLUMNS:
        return span
    centred, steps = target - target.mean(0), (target.std(0) * (np.ptp(target, axis=0) > 0))[:, None]
    columns = np.arange(len(row))
    nudged = [logits(row + steps[part] * one_hot(columns[part], len(row))) for part in chunks(span, len(row))]
    slope = (np.vstack(nudged) - logits(row[None])) / np.where(steps > 0, steps, np.inf)
    unseen = slope - span @ (span.T @ slope)
    # Judged by their effect on the logits and given a column's mean spread, so that no column's unit matters.
    _, sizes, axes = np.linalg.svd(centred @ unseen, full_matrices=False)
    kept = sizes > 1e-3 * np.linalg.norm(centred @ slope)
    return np.hstack([span, unseen @ axes[kept].T * (np.linalg.norm(centred) / len(row) ** 0.5 / sizes[kept])])


def _least_change(features: Array, logits: Array, reachable: Array, wanted: Array) -> Array:
    """W that minimises the cross-entropy of `wanted` and softmax(logits + features·W·reachable), plus ‖W‖²/2."""
    shape = features.shape[1], logits.shape[1]

    def loss(flat: Array) -> tuple[float, Array]:
        weights = flat.reshape(shape).astype(np.float32)
        found = log_softmax(logits + features @ (weights @ reachable), axis=1)
        slope = features.T @ (np.exp(found) - wanted) @ reachable.T + weights
        return float(flat @ flat / 2 - np.sum(wanted * found, dtype=float)), slope.ravel().astype(float)

    # The start cancels the head's logits, which may be so far out that they leave no slope to follow.
    start = np.linalg.solve(features.T @ features + np.eye(shape[0]), -features.T @ logits)
    with single_threaded_blas():
        best = minimize(loss, start.ravel(), jac=True, method="L-BFGS-B", options={"maxiter": STEPS}).x
    return best.reshape(shape).astype(np.float32)
