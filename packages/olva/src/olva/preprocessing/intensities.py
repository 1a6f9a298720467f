"""Putting CT and MR intensities on one scale."""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from da_core.data import Array
from torch import Tensor

from olva.io.nifti import Volume, sample_of
from olva.preprocessing.geometry import Axes, Window

CT_WINDOW = (-250, 650)
"""Hounsfield units, from below fat to above blood with contrast. Air and bone would otherwise take the whole range."""
UNSIGNED_WATER, EXTREMES = 1024, (0.5, 99.5)


def is_ct(voxels: Array, water: float = 0) -> bool:
    """CT shows air or lung, and soft tissue, with a valley between. MR is not negative, or has no such valley."""
    sample = sample_of(voxels)
    air, valley, tissue = np.histogram(sample, np.add([-1100, -600, -200, 200], water))[0]
    return bool(min(air, tissue) > valley and air > 0.005 * sample.size)


def is_unsigned_ct(voxels: Array) -> bool:
    """CT saved as HU + 1024 starts at zero like MR. So it must also show fat and soft tissue as two narrow peaks."""
    if not is_ct(voxels, UNSIGNED_WATER):
        return False
    # Means of eight neighbours, or noise would fill the gap between the peaks.
    ends = [(slice(1, None), slice(-1)) if length > 1 else (slice(None),) for length in voxels.shape]
    smooth = np.mean([sample_of(voxels[corner]) for corner in itertools.product(*ends)], 0) - UNSIGNED_WATER
    edges = np.array([-600, -200, -125, -75, -55, -15, 20, 70])
    valley, _, fat, _, gap, _, soft = np.histogram(smooth, edges)[0] / np.diff(edges)
    return bool(min(fat, soft) > gap and soft > 2 * gap and soft > 10 * valley and fat > 2 * valley)


def tissue_range(voxels: Array) -> Array:
    """Clips a CT scan, in place, and leaves others alone."""
    if not is_ct(voxels):
        if not is_unsigned_ct(voxels):
            return voxels
        voxels -= UNSIGNED_WATER
    return voxels.clip(*CT_WINDOW, out=voxels)


def channels_of(scan: Volume, axes: Axes) -> list[Array]:
    return [axes.turn(tissue_range(voxels)) for voxels in scan.channels()]


def image_of(channels: Sequence[Array], window: Window) -> Tensor:
    """Slices × channels × rows × columns."""
    return torch.stack([normalised(voxels, window) for voxels in channels], 1)


def normalised(voxels: Array, window: Window) -> Tensor:
    """The window's slices without their extreme half per cent at either end, at zero mean and unit variance."""
    stack = window.sample(voxels).contiguous()
    seen = stack.numpy()[:, window.on_scan(1)][:, :, window.on_scan(2)]
    low, high = np.percentile(seen if seen.size else stack.numpy(), EXTREMES)
    stack = stack.clamp(float(low), float(high)) if low < high else stack
    return (stack - stack.mean()) / stack.std().clamp(min=1e-30)
