"""A sample of both domains, with the reference cut into cells: the head's classes or, without a head, clusters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from da_core.data import Array
from da_core.data.chunks import sample_rows
from da_core.models.linalg import class_means, nearest, one_hot, power, principal_directions, shrunk_covariance

from fomo_shift.clustering import kmeans
from fomo_shift.default.outliers import tame

Probabilities = Callable[[Array], Array]
Logits = Callable[[Array], Array]
"""The head's log-probabilities of the cells, rows × cells, less each row's mean."""
Groups = Sequence[str] | None
# Means settle long before these sizes, so the cost of a fit stops growing here.
SAMPLE_ROWS, ROWS_A_CELL, SCREENED_ROWS = 4096, 20, 32768
DIRECTIONS, CLUSTERS, ROWS_A_CLUSTER = 256, 128, 4


@dataclass(frozen=True)
class Partition:
    """Rows are as the user gave them. `span` holds their principal directions, and (row − centre)·basis whitens the
    spread within cells. `mix` is the whole reference's: its sample favours rare cells.

    `columns` are the head's outputs that became cells, or None when the cells are the `clusters`. Those are small,
    so that they also follow kinds of sample that the head does not tell apart. `crowding` is how many rows of the
    target, and of the reference, count as one because they share a patient.
    """

    reference: Array
    target: Array
    reference_cells: Array
    target_cells: Array
    clusters: Array
    mix: Array
    means: Array
    centre: Array
    span: Array
    basis: Array
    columns: Array | None
    crowding: Array

    def whitened(self, rows: Array) -> Array:
        return (rows - self.centre) @ self.basis

    def reduced(self, rows: Array) -> Array:
        return (rows - self.centre) @ self.span

    def among(self, rows: Array) -> "Partition":
        """With only those `rows` of the target."""
        return replace(self, target=self.target[rows], target_cells=self.target_cells[rows])


def partition_domains(
    target: Array, reference: Array, head: Probabilities | None, seed: int, groups: tuple[Groups, Groups] = (None, None)
) -> Partition:
    """`groups` are the target's and the reference's."""
    random = np.random.default_rng(seed)
    reference = sample_rows(reference, SCREENED_ROWS if head else SAMPLE_ROWS, random)
    found, cells = np.unique(head(reference).argmax(1) if head else np.zeros(len(reference), int), return_inverse=True)
    columns, counts = found if len(found) > 1 else None, np.bincount(cells)
    rows = max(SAMPLE_ROWS, ROWS_A_CELL * len(counts))
    if len(reference) > rows:  # equal shares, so that rare classes keep their rows
        order = random.permutation(len(cells))
        kept = np.concatenate([order[cells[order] == cell][: rows // len(counts)] for cell in range(len(counts))])
        reference, cells = reference[kept], cells[kept]
    target = sample_rows(target, rows, random)
    target = target[tame(target, reference)]

    pooled = np.vstack([reference, target])
    pooled -= pooled.mean(0)
    span = principal_directions(pooled, DIRECTIONS)
    reduced = pooled[: len(reference)] @ span
    small = kmeans(reduced, min(CLUSTERS, len(reference) // ROWS_A_CLUSTER), seed)
    if columns is None:
        cells, counts = small, np.bincount(small)
    mix, member = (counts / counts.sum()).astype(np.float32), one_hot(cells, len(counts))
    means, whitening = class_means(reference, member), shrunk_covariance(reduced - class_means(reduced, member)[cells])
    centre, basis = mix @ means, span @ power(whitening, -0.5)
    if head and columns is not None:
        target_cells = head(target)[:, columns].argmax(1)
    else:
        target_cells = nearest((target - centre) @ basis, (means - centre) @ basis, 1)[:, 0]
    crowding = np.array([_crowding(len(target), groups[0]), _crowding(len(reference), groups[1])])
    return Partition(reference, target, cells, target_cells, small, mix, means, centre, span, basis, columns, crowding)


def _crowding(sampled: int, groups: Groups) -> float:
    """One group says nothing of how groups differ: it is the site itself."""
    count = len(set(groups or ()))
    return max(sampled / count, 1) if count > 1 else 1
