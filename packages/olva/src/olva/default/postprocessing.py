"""Improving a network's answer: test-time augmentation, and removing small islands."""

import numpy as np
import torch
from da_core.data import Array
from scipy import ndimage
from torch import Tensor

from olva.paper.networks import Segmenter
from olva.preprocessing.augmentation import affine_grid, warped
from olva.preprocessing.geometry import bounds

VIEWS = ((0.25, 1.12), (-0.25, 0.92))
"""Turns in radians, and zooms."""


def averaged_views(network: Segmenter, x: Tensor, plain: Tensor) -> Tensor:
    """The mean of the `plain` probabilities and those from turned and zoomed copies of `x`."""

    def from_view(angle: float, zoom: float) -> Tensor:
        there, back = (
            affine_grid(x.new_tensor([turn]), x.new_full((1, 2), scale), x.new_zeros(1, 2), x.shape[-1])
            for turn, scale in ((angle, zoom), (-angle, 1 / zoom))
        )
        return warped(network.probabilities(network(warped(x, there)).logits, x.shape[-1]), back, "zeros")

    total = plain + sum(from_view(*view) for view in VIEWS)
    return total / total.sum(1, keepdim=True)


def islands(mask: Array) -> Array:
    """The pieces that are under a tenth of the largest."""
    found, box = np.zeros_like(mask), tuple(slice(*ends) for ends in bounds(mask))
    if mask.any():
        pieces, _ = ndimage.label(mask[box], np.ones((3, 3, 3)))
        sizes = np.bincount(pieces[mask[box]])
        found[box] = mask[box] & (sizes < sizes.max() / 10)[pieces]
    return found


def pruned(probabilities: Tensor, solid: list[int]) -> Tensor:
    classes = probabilities.max(1).indices.numpy()
    for index in solid:
        moved = probabilities[:, index] * torch.from_numpy(islands(classes == index))
        probabilities[:, index] -= moved
        probabilities[:, 0] += moved
    return probabilities
