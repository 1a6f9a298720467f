"""Closed forms that match two moments: a(y) = μ_X + M·(y − μ_Y), for reference X and target Y."""

from collections.abc import Iterator

import numpy as np
from da_core.data import Array
from da_core.data.chunks import in_shares
from da_core.models.linalg import power

from fomo_shift.maps import Affine, Map, Translation
from fomo_shift.recipes import Moments


def match_moments(target: Array, reference: Array, settings: Moments) -> Map:
    """M is I (mean), diag(σ_X/σ_Y), Σ_X^½ Σ_Y^-½ (CORAL), or Σ_Y^-½ (Σ_Y^½ Σ_X Σ_Y^½)^½ Σ_Y^-½ (Monge)."""
    if settings.form == "mean":
        return Translation(mean(reference) - mean(target))
    (origin, of_target), (destination, of_reference) = moments(target, settings), moments(reference, settings)
    if not (of_target.any() and of_reference.any()):  # a single point has no spread to match
        return Translation(destination - origin)
    if settings.form == "per-coordinate":
        matrix = np.sqrt(np.diag(of_reference) / np.diag(of_target))
    elif settings.form == "coral":
        matrix = power(of_target, -0.5) @ power(of_reference, 0.5)
    else:
        # Any factor L·Lᵀ = Σ_Y gives the same map as Σ_Y^½, and Cholesky's costs a fraction.
        factor = np.linalg.cholesky(of_target)
        values, vectors = np.linalg.eigh(factor.T @ of_reference @ factor)
        half = np.linalg.solve(factor.T, vectors * np.maximum(values, 0) ** 0.25)
        matrix = half @ half.T
    return Affine(origin, matrix.astype(origin.dtype), destination)


def mean(x: Array) -> Array:
    return np.asarray(x.mean(0, dtype=np.float64), np.promote_types(x.dtype, np.float32))


def moments(x: Array, settings: Moments) -> tuple[Array, Array]:
    """The mean, and the covariance shrunk towards a multiple of I: always a little, against rounding errors."""
    (rows, width), centre = x.shape, mean(x)

    def scatter(parts: Iterator[slice]) -> Array:
        return sum((block.T @ block for block in (x[part] - centre for part in parts)), np.zeros((width, width)))

    sample = np.sum(in_shares(scatter, x), axis=0) / rows
    level, square = np.trace(sample) / width, np.mean(sample**2)
    amount = settings.shrinkage
    if amount is None:  # Chen, Wiesel, Eldar and Hero (2010), as in scikit-learn's OAS
        spread = (rows + 1) * (square - level**2 / width)
        amount = min((square + level**2) / spread, 1) if spread > 0 else 1
    amount = max(amount, float(np.finfo(centre.dtype).eps) * width)
    return centre, (1 - amount) * sample + amount * level * np.eye(width)
