"""Clustering: of the source into its classes whatever the labels call them, and of unknown samples into groups."""

import numpy as np
from da_core.data import Array
from da_core.models.linalg import class_means, nearest, one_hot, unit
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform
from scipy.special import gammaln

# Trees take time and memory by the square of their rows; other rows join the nearest cluster afterwards.
TREE_ROWS = 4000
SUBCLASSES, SUBCLASS_ROWS, LEAST_MEMBERS = 24, 400, 3
PIECES_A_CLASS, CONCENTRATION, LIKENESS_WEIGHT = 4, 0.1, 10


def class_clusters(z: Array, labels: Array, classes: int) -> Array:
    """One cluster a class, for unit rows `z`: cut small pure pieces, then join those with alike labels and features.

    Under heavy noise a class's commonest label may be a wrong one, yet its *mix* of labels is still its own.
    """
    pieces = _cut(z, "ward", PIECES_A_CLASS * classes, "maxclust")
    member = one_hot(pieces, pieces.max() + 1)
    counts, sums = (member.T @ one_hot(labels, classes)).astype(float), member.T @ z
    owner, alive = np.arange(len(counts)), np.ones(len(counts), bool)

    def gains(piece: int) -> Array:
        row = _shared_mix(counts, piece) + LIKENESS_WEIGHT * unit(sums) @ unit(sums[[piece]])[0]
        return np.where(alive & (np.arange(len(row)) != piece), row, -np.inf)

    table = np.stack([gains(piece) for piece in range(len(counts))])
    for _ in range(len(counts) - classes):
        kept, gone = divmod(int(table.argmax()), len(table))
        counts[kept] += counts[gone]
        sums[kept] += sums[gone]
        owner[owner == gone], alive[gone] = kept, False
        table[gone] = table[:, gone] = -np.inf
        table[kept] = table[:, kept] = gains(kept)
    return np.unique(owner, return_inverse=True)[1][pieces]


def subclass_means(z: Array) -> Array:
    """The means of the clusters within one class. Stray rows, and so most wrong labels, get none."""
    z = z[:: 1 + len(z) // SUBCLASS_ROWS]
    found = _cut(z, "ward", max(min(len(z) // LEAST_MEMBERS, SUBCLASSES), 1), "maxclust")
    members = one_hot(found, found.max(initial=0) + 1)
    return class_means(z, members)[members.sum(0) >= LEAST_MEMBERS]


def similar_groups(z: Array) -> list[Array]:
    """Groups of unit rows whose cosines average a half or more: the largest first, each from its most typical row."""
    groups = _cut(z, "average", 1.0, "distance")  # unit rows at a cosine of ½ lie 1 apart
    members = (np.flatnonzero(groups == group) for group in np.argsort(-np.bincount(groups), kind="stable"))
    return [own[np.argsort(-z[own] @ z[own].mean(0), kind="stable")] for own in members]


def _shared_mix(counts: Array, piece: int) -> Array:
    """For every piece, the log Bayes factor that it and `piece` draw labels from one Dirichlet-multinomial."""

    def joined(own: Array, others: Array, prior: float) -> Array:
        return gammaln(own + others + prior) - gammaln(own + prior) - gammaln(others + prior) + gammaln(prior)

    seen, sizes = counts[piece] > 0, counts.sum(1)
    by_label = joined(counts[piece, seen], counts[:, seen], CONCENTRATION).sum(1)
    return by_label - joined(sizes[piece], sizes, CONCENTRATION * counts.shape[1])


def _cut(z: Array, method: str, level: float, criterion: str) -> Array:
    if len(z) < 2:
        return np.zeros(len(z), dtype=np.int64)
    sample = z if len(z) <= TREE_ROWS else z[np.random.default_rng(0).choice(len(z), TREE_ROWS, replace=False)]
    # The rows are of unit length, so one matrix product gives all distances.
    distances = np.sqrt(np.maximum(2 - 2 * squareform(sample @ sample.T, checks=False), 0))
    found = fcluster(linkage(distances, method), level, criterion) - 1
    if len(sample) < len(z):
        found = nearest(z, class_means(sample, one_hot(found, found.max() + 1)), 1)[:, 0]
    return np.unique(found, return_inverse=True)[1]
