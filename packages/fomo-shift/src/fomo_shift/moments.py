"""Closed forms that match two moments: a(y) = μ_X + M·(y − μ_Y), for reference X and target Y."""

import numpy as np
from da_core.data import Array
from da_core.linalg import power
from da_core.rows import chunks

from fomo_shift.maps import Affine, Map, Translation
from fomo_shift.recipes import Moments


def match_moments(target: Array, reference: Array, settings: Moments) -> Map:
    """M is I (mean), diag(σ_X/σ_Y), Σ_X^½ Σ_Y^-½ (CORAL), or Σ_Y^-½ (Σ_Y^½ Σ_X Σ_Y^½)^½ Σ_Y^-½ (Monge)."""
    origin, destination = mean(target), mean(reference)
    if settings.form == "mean":
        return Translation(destination - origin)
    of_target, of_reference = covariance(target, origin, settings), covariance(reference, destination, settings)
    if not (of_target.any() and of_reference.any()):  # a single point has no spread to match
        return Translation(destination - origin)
    if settings.form == "per-coordinate":
        matrix = np.sqrt(np.diag(of_reference) / np.diag(of_target))
    elif settings.form == "coral":
        matrix = power(of_target, -0.5) @ power(of_reference, 0.5)
    else:
        # Any factor L·Lᵀ = Σ_Y gives the same map as Σ_Y^½, and Cholesky's costs a fraction.
        factor = np.linalg.cholesky(of_target)
        inverse = np.linalg.inv(factor)
        matrix = inverse.T @ power(factor.T @ of_reference @ factor, 0.5) @ inverse
    return Affine(origin, matrix.astype(origin.dtype), destination)


def mean(x: Array) -> Array:
    total = sum(x[part].sum(0, dtype=np.float64) for part in chunks(x))
    return np.asarray(total / len(x), dtype=np.promote_types(x.dtype, np.float32))


def covariance(x: Array, centre: Array, settings: Moments) -> Array:
    """Shrunk towards a multiple of I; always a little, since rounding can make a singular matrix indefinite."""
    rows, width = x.shape
    sample = np.zeros((width, width))
    for part in chunks(x):
        centred = x[part] - centre
        sample += centred.T @ centred
    sample /= rows
    level, square = np.trace(sample) / width, np.mean(sample**2)
    amount = settings.shrinkage
    if amount is None:  # Chen, Wiesel, Eldar and Hero (2010), as in scikit-learn's OAS
        spread = (rows + 1) * (square - level**2 / width)
        amount = min((square + level**2) / spread, 1) if spread > 0 else 1
    amount = max(amount, float(np.finfo(centre.dtype).eps) * width)
    return (1 - amount) * sample + amount * level * np.eye(width)
