"""A scan as a few numbers, by which scans of one protocol lie close together."""

import numpy as np
from da_core.data import Array

from olva.io.nifti import sample_of

LEVELS = (0.1, 0.3, 0.5, 0.7, 0.9)


def statistics(voxels: Array, spacing: Array) -> Array:
    """The body's intensities and their steps within a slice, in no unit; the share at the floor; the voxel's size.

    `voxels` and `spacing` are in a model's axes: slice, row, column.
    """
    sample = sample_of(voxels)
    low, high = np.percentile(sample, [0.5, 99.5])
    sample = ((sample - low) / ((high - low) or 1)).clip(0, 1)
    body = sample >= sample.mean() / 2
    steps = np.abs(np.diff(sample, axis=2, prepend=sample[..., :1]))
    spreads = [np.quantile(values[body], LEVELS) for values in (sample, steps)]
    # CT's air is clipped to one value, whereas MR's is noise.
    floor = np.mean(sample[~body] == 0) if not body.all() else 0
    return np.array([*spreads[0] / 2, *spreads[1], floor, *np.log(spacing) / 2])
