"""The correction without a head: move the target towards its mutual nearest neighbours in the reference."""

import numpy as np
from da_core.models.linalg import class_means, nearest, neighbour_graph, one_hot, propagate, shrunk_covariance, unit

from fomo_shift.default.label_shift import Shift
from fomo_shift.default.partition import Partition
from fomo_shift.maps import LowRank

PARTNERS, NEIGHBOURS = 10, 6
# With no classes to look at, a small shift is hard to tell from a new mix. One of this size is half undone at first.
HALF_TRUST_SHIFT = 0.5


def clustered_share(partition: Partition) -> float:
    """The share of the reference's variance that lies between its clusters, corrected for their number."""
    rows, count = partition.reference, partition.clusters.max() + 1
    within = rows - class_means(rows, one_hot(partition.clusters, count))[partition.clusters]
    total = max(float(rows.var(0, ddof=1).sum()), 1e-30)
    return max(1 - float(np.sum(within**2)) / (len(rows) - count) / total, 0)


def match_neighbours(partition: Partition, shift: Shift) -> LowRank:
    """Undo the shift, then move each row towards its partners: as far as the reference is clustered, and linearly.

    Two rows are partners if each is among the other's nearest (Haghverdi et al., 2018). A class that one domain lacks
    finds none, so a new class mix pulls little.
    """
    share = clustered_share(partition)
    displacement = shift.acquisition * shift.unexplained**2 / (shift.unexplained**2 + HALF_TRUST_SHIFT**2)
    x, y = partition.reduced(partition.reference), partition.reduced(partition.target - displacement)
    chosen, choosing = nearest(unit(y), unit(x), PARTNERS), nearest(unit(x), unit(y), PARTNERS)
    mutual = (choosing[chosen] == np.arange(len(y))[:, None, None]).any(2).astype(np.float32)
    counts = mutual.sum(1, keepdims=True)
    steps, centred = np.einsum("ij,ijk->ik", mutual, x[chosen]) - counts * y, y - y.mean(0)
    graph = neighbour_graph(unit(centred), NEIGHBOURS)
    steps = share * propagate(graph, steps) / (propagate(graph, counts) + 0.5)
    slope = np.linalg.solve(shrunk_covariance(centred, 0.1), centred.T @ steps / len(y))
    offset = steps.mean(0) @ partition.span.T - displacement
    inner = (partition.span @ slope).astype(np.float32)  # float64 would double the time and memory of every row
    return LowRank(partition.target.mean(0), inner, partition.span.T, offset.astype(np.float32))
