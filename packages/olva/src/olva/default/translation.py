"""Giving source slices the target's look, by optimal transport of intensities within each structure.

On a line, the optimal map sends each quantile to the same quantile. The source's true masks still hold afterwards.
"""

import numpy as np
import torch
from da_core.data import Array
from torch import Tensor

LEVELS = np.linspace(0.02, 0.98, 17)
LEAST_PIXELS = 10


def palette(image: Tensor, classes: Tensor, count: int) -> Tensor:
    """A scan's intensities as quantiles: channels × classes × levels. They are NaN for a class that it lacks."""
    values, marks = image[..., ::2, ::2].transpose(0, 1).numpy(), classes[..., ::2, ::2].numpy()
    quantiles = np.full((len(values), count, len(LEVELS)), np.nan, np.float32)
    for index in np.flatnonzero(np.bincount(marks[marks >= 0]) >= LEAST_PIXELS):
        quantiles[:, index] = np.quantile(values[:, marks == index], LEVELS, axis=1).T
    return torch.from_numpy(quantiles)


def translated(triple: Tensor, classes: Tensor, own: Tensor, wanted: Tensor) -> Tensor:
    """One triple, with the classes of its three slices, taken from one palette to another."""
    painted, marks = triple.numpy().reshape(-1, *classes.shape).copy(), classes.numpy()
    for index in np.flatnonzero(np.bincount(marks.ravel())):
        for channel, start, goal in zip(painted, own[:, index].numpy(), wanted[:, index].numpy(), strict=True):
            if not np.isnan(start + goal).any():
                channel[marks == index] = _transported(channel[marks == index], start, goal)
    return torch.from_numpy(painted).flatten(0, 1)


def _transported(values: Array, start: Array, goal: Array) -> Array:
    """The slight slope parts equal quantiles, as of air. Beyond the ends, values go on at half their contrast."""
    start = start + 1e-3 * np.arange(len(start))
    return np.interp(values, start, goal) + (values - values.clip(start[0], start[-1])) / 2
