"""A sample of both domains, with the reference cut into cells: the head's classes or, without a head, clusters."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from da_core.data import Array
from da_core.linalg import class_means, nearest, one_hot, power, principal_directions, shrunk_covariance
from da_core.rows import sample_rows

Probabilities = Callable[[Array], Array]
# Means settle long before these sizes, so the cost of a fit stops growing here.
SAMPLE_ROWS, ROWS_A_CELL, SCREENED_ROWS = 4096, 20, 32768
DIRECTIONS, CLUSTERS = 256, 32


@dataclass(frozen=True)
class Survey:
    """Rows are as the user gave them. (row − centre)·basis whitens the spread within cells.

    `columns` are the head's outputs that became cells, or None when the cells are clusters.
    """

    reference: Array
    target: Array
    reference_cells: Array
    target_cells: Array
    mix: Array
    means: Array
    centre: Array
    basis: Array
    columns: Array | None

    def whitened(self, rows: Array) -> Array:
        return (rows - self.centre) @ self.basis


def take_survey(target: Array, reference: Array, head: Probabilities | None, seed: int) -> Survey:
    random = np.random.default_rng(seed)
    reference = sample_rows(reference, SCREENED_ROWS if head else SAMPLE_ROWS, random)
    columns, cells = np.unique(head(reference).argmax(1), return_inverse=True) if head else (None, None)
    if columns is None or cells is None or len(columns) < 2:
        columns, cells = None, clusters(reference, min(CLUSTERS, len(reference) // ROWS_A_CELL), seed)
    counts = np.bincount(cells)
    rows = max(SAMPLE_ROWS, ROWS_A_CELL * len(counts))
    if len(reference) > rows:  # equal shares, so that rare classes keep their rows
        order = random.permutation(len(cells))
        kept = np.concatenate([order[cells[order] == cell][: rows // len(counts)] for cell in range(len(counts))])
        reference, cells = reference[kept], cells[kept]
    target = sample_rows(target, rows, random)

    mix, means = (counts / counts.sum()).astype(np.float32), class_means(reference, one_hot(cells, len(counts)))
    pooled = np.vstack([reference, target])
    pooled -= pooled.mean(0)
    span = principal_directions(pooled, DIRECTIONS)
    centre, basis = mix @ means, span @ power(shrunk_covariance((reference - means[cells]) @ span), -0.5)
    if head and columns is not None:
        target_cells = head(target)[:, columns].argmax(1)
    else:
        target_cells = nearest((target - centre) @ basis, (means - centre) @ basis, 1)[:, 0]
    return Survey(reference, target, cells, target_cells, mix, means, centre, basis, columns)


def clusters(rows: Array, count: int, seed: int) -> Array:
    """k-means labels, numbered without gaps."""
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # fewer distinct rows than clusters
        labels = KMeans(min(max(count, 1), len(rows)), n_init=1, max_iter=20, random_state=seed).fit_predict(rows)
    return np.unique(labels, return_inverse=True)[1]
