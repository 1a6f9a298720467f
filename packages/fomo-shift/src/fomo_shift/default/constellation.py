"""Shifts that move all classes alike. Their clusters show them even where the mean could be that of a new mix."""

import numpy as np
from da_core.data import Array
from da_core.models.linalg import class_means, one_hot, power, shrunk_covariance
from scipy.special import softmax

from fomo_shift.default.outliers import gaps, own_gaps
from fomo_shift.default.partition import Partition

ROUNDS = 15


def fit_constellation(partition: Partition, likely: Array) -> tuple[Array, float]:
    """The displacement that lays the target's clusters on the cell means, and the share of misfit that it removes.

    EM fits it together with a free mix, from three starts: none, the `likely` one, and the whole difference of means.
    Misfit is the mean squared distance to the nearest cell mean, beyond the reference's own. The share is of the better
    of two rivals: no shift, and a single cluster, which could be laid on any cell.
    """
    axes = _class_axes(partition)
    means, home, rows = (
        (x - partition.centre) @ axes for x in (partition.means, partition.reference, partition.target)
    )

    def distances(points: Array) -> Array:
        return np.sum(points**2, axis=1, keepdims=True) - 2 * points @ means.T + np.sum(means**2, axis=1)

    def misfit(points: Array) -> float:
        return float(distances(points).min(1).mean())

    def fitted_mix(step: Array) -> Array:
        mix = partition.mix
        for _ in range(ROUNDS):
            mix = softmax(np.log(mix + 1e-9) - distances(rows - step) / 2, axis=1).mean(0)
            step = rows.mean(0) - mix @ means
        return mix

    centred, starts = rows - rows.mean(0), (np.zeros_like(means[0]), likely @ axes, rows.mean(0))
    mix = min(map(fitted_mix, starts), key=lambda mix: misfit(centred + mix @ means))
    displacement = partition.target.mean(0) - mix @ partition.means
    reference, target = partition.reduced(partition.reference), partition.reduced(partition.target)
    if gaps(target - displacement @ partition.span, reference).mean() >= gaps(target, reference).mean():
        return displacement, 0  # these are kinds of sample within the classes, and at home already

    left, rival = misfit(centred + mix @ means), min(misfit(rows), float(centred.var(0).sum()))
    # Any fit removes about 1/n of the misfit by chance, and classes that overlap leave a unit of it in doubt.
    removed = rival - left - 4 * left * float(partition.crowding[0]) / len(rows)
    return displacement, float(np.clip(removed / max(rival - misfit(home), 1), 0, 1))


def rigidity(partition: Partition, displacement: Array, cells: Array) -> float:
    """The share of the shift that `displacement` accounts for, given the target's `cells` once it is undone.

    It is the lower of two: by the rows' distances to the reference, and by what is left between the cells' means.
    """
    reference, target = partition.reduced(partition.reference), partition.reduced(partition.target)
    moved, means = partition.reduced(partition.target - displacement), partition.reduced(partition.means)
    home, before, after = (
        np.mean(g**2) for g in (own_gaps(reference), gaps(target, reference), gaps(moved, reference))
    )

    member = one_hot(cells, len(means))
    counts, spread = member.sum(0), np.sum((reference - means[partition.reference_cells]) ** 2) / len(reference)
    noise = spread * np.sum((counts > 0) + counts / np.bincount(partition.reference_cells))
    left = counts @ np.sum((class_means(moved, member) - means) ** 2, axis=1) - noise
    if before <= home:
        return 0
    doubt = abs(after - home) + 0.01 * home  # a mean distance is known no better than this
    return float(1 - max(doubt / (before - home), left / np.sum((target - moved) ** 2)))


def _class_axes(partition: Partition) -> Array:
    """Columns that span the differences of the cell means, with unit variance within cells."""
    means = partition.whitened(partition.means)
    axes = partition.basis @ np.linalg.qr((means[1:] - means[0]).T)[0]
    within = (partition.reference - partition.means[partition.reference_cells]) @ axes
    return axes @ power(shrunk_covariance(within, 0.1), -0.5)
