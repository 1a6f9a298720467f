"""A translation for each class: refine the head's pseudo-labels into clusters of the target, and move each one home."""

import numpy as np
from da_core.data import Array
from da_core.models.linalg import class_means, neighbour_graph, one_hot, propagate, shrunk_covariance
from scipy.special import softmax

from fomo_shift.default.partition import Partition
from fomo_shift.maps import ClassShift, directions

NEIGHBOURS, ROUNDS = 6, 8
# A class's place in the reference counts as this many target rows, which keeps absent classes from capturing others.
PRIOR_ROWS = 8


def class_shift(partition: Partition, rows: Array, displacement: Array, probabilities: Array) -> ClassShift:
    """EM for Gaussian classes with one covariance and a free mix, on `rows` that lie `displacement` from home.

    `probabilities` (rows × cells) are the head's soft pseudo-labels, once that displacement is undone. They give the
    start, and keep half a vote in every round.
    """
    home = directions(partition.whitened(partition.reference))
    home_means = class_means(home, one_hot(partition.reference_cells, len(partition.mix)))
    home_covariance = shrunk_covariance(home - home_means[partition.reference_cells])
    z = directions(partition.whitened(rows - displacement))
    vote = np.log(np.maximum(probabilities, 1e-30)) / 2
    membership = propagate(neighbour_graph(z, NEIGHBOURS), softmax(2 * vote, axis=1))
    for _ in range(ROUNDS):
        counts = membership.sum(0)
        expected = home_means + z.mean(0) - membership.mean(0) @ home_means
        means = (membership.T @ z + PRIOR_ROWS * expected) / (counts + PRIOR_ROWS)[:, None]
        covariance = 0.7 * shrunk_covariance(z - membership @ means) + 0.3 * home_covariance
        weights = np.linalg.solve(covariance, means.T)
        bias = np.log(counts + 1) - np.einsum("kd,dk->k", means, weights) / 2
        membership = softmax(z @ weights + bias + vote, axis=1)
    found = (membership.T @ rows + partition.means + displacement) / (membership.sum(0) + 1)[:, None]
    # The clusters get half a vote too: rows between two of them move by a blend, and the head decides.
    return ClassShift(partition.centre + displacement, partition.basis, weights / 2, bias / 2, partition.means - found)
