"""A scan as a few numbers, by which scans of one protocol lie close together."""

import numpy as np
from da_core.data import Array

from olva.io.nifti import sample_of

LEVELS = np.linspace(0.05, 0.95, 10)


def statistics(voxels: Array, spacing: Array) -> Array:
    """The spread of the body's intensities and of their steps within a slice, in no unit, and the voxel's size.

    `voxels` and `spacing` are in a model's axes: slice, row, column.
    """
    sample = sample_of(voxels)
    low, high = np.percentile(sample, [0.5, 99.5])
    sample = ((sample - low) / ((high - low) or 1)).clip(0, 1)
    body = sample > sample.mean() / 2
    steps = np.abs(np.diff(sample, axis=2, prepend=sample[..., :1]))
    spreads = [np.quantile(values[body] if body.any() else values, LEVELS) for values in (sample, steps)]
    return np.concatenate([*spreads, np.log(spacing) / 10])
