"""Overlap and surface distances between masks, in 3-D and in millimetres."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from da_core import Scores
from da_core.data import Array
from scipy import ndimage
from scipy.spatial import KDTree

from olva.preprocessing.geometry import bounds


@dataclass(frozen=True)
class Match:
    """`dice` is in points. ASSD and HD95 are the mean and 95th percentile of both directions' distances, pooled."""

    dice: float
    assd_mm: float
    hd95_mm: float


def match(predicted: Array, truth: Array, affine: Array) -> Match | None:
    """Compare two boolean volumes; None if both are empty. If one is, distances are the volume's diagonal."""
    box = tuple(slice(*ends) for ends in bounds(predicted | truth))
    a, b = predicted[box], truth[box]
    if not a.size:
        return None
    if not (a.any() and b.any()):
        diagonal = float(np.linalg.norm(affine[:3, :3] * truth.shape))
        return Match(0, diagonal, diagonal)
    dice = 200 * np.count_nonzero(a & b) / (np.count_nonzero(a) + np.count_nonzero(b))
    thick = [axis for axis in range(3) if truth.shape[axis] > 1]
    ours, theirs = (_surface(mask, thick) for mask in (a, b))
    distances = np.concatenate([_distances(ours, theirs, affine), _distances(theirs, ours, affine)])
    return Match(float(dice), float(distances.mean()), float(np.percentile(distances, 95)))


def summary(scans: Sequence[dict[str, Match]]) -> Scores:
    """Means over scans and structures, then for each structure. A scan is the unit of resampling."""
    names = dict.fromkeys(name for scan in scans for name in scan)
    metrics = {}
    for suffix, chosen in [("", names), *((f"/{name}", [name]) for name in names)]:
        found = [scan[name] for scan in scans for name in chosen if name in scan]
        for field in ("dice", "assd_mm", "hd95_mm"):
            metrics[field + suffix] = float(np.mean([getattr(entry, field) for entry in found]))
    totals, counts = np.array([(sum(entry.dice for entry in scan.values()), len(scan)) for scan in scans]).T
    return Scores(metrics, np.arange(len(scans)), lambda rows: float(totals[rows].sum() / max(counts[rows].sum(), 1)))


def _surface(mask: Array, axes: Sequence[int]) -> Array:
    """Voxels with a face on the outside, along the given axes: a single slice has an outline, not a lid."""
    return mask & ~ndimage.binary_erosion(mask, ndimage.generate_binary_structure(len(axes), 1), axes=axes)


def _distances(start: Array, goal: Array, affine: Array) -> Array:
    """From each voxel of one surface to the nearest of the other. Shared voxels need no search."""
    points, others = (np.argwhere(mask) @ affine[:3, :3].T for mask in (start & ~goal, goal))
    # Cells that are not shrunk to their points halve the search from a distance.
    found, _ = KDTree(others, leafsize=64, compact_nodes=False, balanced_tree=False).query(points, workers=-1)
    return np.concatenate([found, np.zeros(np.count_nonzero(start) - len(found))])
