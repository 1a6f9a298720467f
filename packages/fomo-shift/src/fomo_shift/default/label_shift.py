"""Telling a change of acquisition (covariate shift) from a change of class mix (label shift).

Label shift moves the target's mean only among the reference's cell means. A new scanner moves it elsewhere too.
"""

from dataclasses import dataclass

import numpy as np
from da_core import Check
from da_core.data import Array
from da_core.models.linalg import class_means, one_hot
from scipy.optimize import nnls
from scipy.special import chdtrc

from fomo_shift.default.partition import Partition

SIGNIFICANCE, LEAST_SAMPLES = 1e-3, 10


@dataclass(frozen=True)
class Shift:
    """Sizes are root-mean-square over the coordinates, in within-cell standard deviations.

    `size` is the whole difference of means; `unexplained` is what neither a mix nor sampling noise accounts for, and
    `p_value` the chance of as much from noise alone. `acquisition` is the estimated displacement, in the input's units.
    """

    samples: int
    size: float
    unexplained: float
    p_value: float
    acquisition: Array

    def checks(self, least_shift: float) -> list[Check]:
        few = f"It takes {LEAST_SAMPLES} samples of each domain to tell a shift, and one has {self.samples}."
        chance = "Chance of so large a difference from a new class mix (label shift) and sampling noise alone"
        explained = f"A change of class mix and sampling noise can explain the difference (p = {self.p_value:.2g})."
        size = "The shift that no class mix explains, where 1 is the usual spread within a class"
        small = f"The shift that no class mix explains is small: {self.unexplained:.2f} standard deviations."
        return [
            Check("samples", "Samples in the smaller domain", self.samples, at_least=LEAST_SAMPLES, objection=few),
            Check("p_value", chance, self.p_value, at_most=SIGNIFICANCE, objection=explained),
            Check("unexplained_shift", size, self.unexplained, at_least=least_shift, objection=small),
        ]


def measure_shift(partition: Partition) -> Shift:
    cells, target = partition.whitened(partition.means).astype(float), partition.whitened(partition.target)
    reference, difference = partition.whitened(partition.reference), target.mean(0, dtype=float)
    member = one_hot(partition.reference_cells, len(cells))
    if partition.columns is not None:
        small = one_hot(partition.clusters, partition.clusters.max() + 1)
        member = np.hstack([member, small[:, small.sum(0) > 2]])  # a stray row or two would explain any shift
    # The weight of each reference row in the mix that comes closest.
    weights = member / member.sum(0) @ closest_mix(class_means(reference, member), difference)
    left = np.sum((difference - weights @ reference) ** 2)

    within = reference - cells[partition.reference_cells]
    spread = max(float(np.sum(within**2)) / len(within), 1e-12)
    # Reference rows chose the whitening, so only the target's show how noisy new rows are.
    scatter = target - cells[partition.target_cells]
    scatter -= scatter.mean(0)
    covariance = scatter.T @ scatter / max(len(scatter) - 1, 1)
    variance = max(float(np.trace(covariance)), spread)
    noise = variance * np.array([1 / len(target), weights @ weights])
    freedom = max(np.trace(covariance) ** 2 / max(np.sum(covariance**2), 1e-30), 1)
    excess = max(left - noise.sum(), 0)

    seen = np.bincount(partition.target_cells, minlength=len(cells)) / len(target)
    # Clusters rise and fall together, in classes that we cannot see: assume the fewest, which can change most.
    classes = 2 if partition.columns is None else len(cells)
    width = max(1 / (classes + 1), float(np.sum((seen - partition.mix) ** 2 / partition.mix)) / max(len(cells) - 1, 1))
    change = mix_change(cells, difference, partition.mix, width, excess / len(difference))
    return Shift(
        samples=min(len(target), len(within)),
        size=float(np.sqrt(difference @ difference / spread)),
        unexplained=float(np.sqrt(excess / spread)),
        p_value=float(chdtrc(freedom, freedom * left / (noise @ partition.crowding))),
        acquisition=(partition.target.mean(0, dtype=float) - (partition.mix + change) @ partition.means).astype(
            np.float32
        ),
    )


def closest_mix(cells: Array, mean: Array) -> Array:
    """The shares of the cells (rows) whose mixture lies closest to `mean`."""
    # With one row of ones, non-negative least squares finds the nearest point of a convex hull, up to scale.
    system = np.vstack([(cells - mean).T, np.ones(len(cells))])
    shares = nnls(system, np.eye(1, len(system), len(system) - 1)[0], maxiter=30 * len(cells))[0]
    return shares / shares.sum()


def mix_change(cells: Array, difference: Array, mix: Array, width: float, acquisition_variance: float) -> Array:
    """E[Δπ | d] for d = δ + Δπ·cells, with δ ~ N(0, τ²·I) and Δπ ~ N(0, s²·(diag π − ππᵀ)).

    τ² is what was measured in the directions that no mix reaches: acquisition is taken to be as strong in the others.
    s² is `width`: that of a uniformly random mix, or more if the mix seen in the target is further from π than that.
    """
    prior = width * (np.diag(mix) - np.outer(mix, mix)) @ cells
    total = cells.T @ prior + max(acquisition_variance, 1e-6) * np.eye(len(difference))
    change = prior @ np.linalg.solve(total, difference)
    return change - mix * change.sum()  # rounding must not leave shares that sum to more or less than one
