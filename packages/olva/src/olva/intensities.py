"""Putting CT and MR intensities on one scale."""

import numpy as np
from da_core.data import Array
from torch import Tensor

from olva.geometry import Window

CT_WINDOW = (-250, 650)
"""Hounsfield units, from below fat to above blood with contrast. Air and bone would otherwise take the whole range."""


def is_ct(voxels: Array) -> bool:
    """CT shows air or lung, and soft tissue, with a valley between. MR is not negative, or has no such valley."""
    sample = voxels[tuple(slice(None, None, max(length // 64, 1)) for length in voxels.shape)]
    air, valley, tissue = np.histogram(sample, [-1100, -600, -200, 200])[0]
    return bool(min(air, tissue) > valley and air > 0.005 * sample.size)


def tissue_range(voxels: Array) -> Array:
    """Clips a CT scan, in place, and leaves others alone."""
    return voxels.clip(*CT_WINDOW, out=voxels) if is_ct(voxels) else voxels


def normalised(voxels: Array, window: Window) -> Tensor:
    """The window's slices without their extreme half per cent at either end, at zero mean and unit variance."""
    stack = window.sample(voxels).contiguous()
    seen = stack.numpy()[:, window.on_scan(1)][:, :, window.on_scan(2)]
    low, high = np.percentile(seen if seen.size else stack.numpy(), [0.5, 99.5])
    stack = stack.clamp(float(low), float(high)) if low < high else stack
    return (stack - stack.mean()) / stack.std().clamp(min=1e-30)
