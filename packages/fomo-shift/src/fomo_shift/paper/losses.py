"""Squared maximum mean discrepancy under Gaussian kernels, k(u, v) = exp(−‖u − v‖² / 2σ²)."""

from typing import NamedTuple

import torch
from torch import Tensor

# Below this exponent a kernel is zero for all purposes, and products with it would be subnormal, which is slow.
LEAST_EXPONENT = -50


class Distances(NamedTuple):
    """Squared distances within the reference batch, within the adapted batch, and between the two."""

    within_x: Tensor
    within_y: Tensor
    between: Tensor

    @classmethod
    def of(cls, x: Tensor, y: Tensor) -> "Distances":
        return cls(_squared(x, x), _squared(y, y), _squared(x, y))


def mmd2(distances: Distances, bandwidths: Tensor) -> Tensor:
    """MMD² = E k(x, x′) + E k(y, y′) − 2·E k(x, y), one value a bandwidth.

    A row is never paired with itself: that would add 1/n + 1/m, and the smallest bandwidth would always win.
    """
    rate = (-0.5 / bandwidths**2)[:, None, None]
    within_x, within_y, between = ((part * rate).clamp(min=LEAST_EXPONENT).exp() for part in distances)
    return _off_diagonal_mean(within_x) + _off_diagonal_mean(within_y) - 2 * between.mean((1, 2))


def bandwidth_grid(distances: Distances) -> Tensor:
    """The median distance between pooled rows, times 2^j for j = −3 … 3."""
    pairs = [part[tuple(torch.triu_indices(len(part), len(part), 1, device=part.device))] for part in distances[:2]]
    median = torch.cat([*pairs, distances.between.flatten()]).detach().median().sqrt().clamp(min=1e-6)
    return median * 2.0 ** torch.arange(-3, 4).to(median)


@torch.no_grad()
def sharpest_bandwidth(distances: Distances) -> Tensor:
    """The bandwidth of the grid at which MMD² is largest, as a tensor of one element."""
    grid = bandwidth_grid(distances)
    return grid[mmd2(distances, grid).argmax(0, keepdim=True)]


def _squared(a: Tensor, b: Tensor) -> Tensor:
    return torch.addmm(a.square().sum(1)[:, None] + b.square().sum(1), a, b.T, alpha=-2).clamp(min=0)


def _off_diagonal_mean(kernels: Tensor) -> Tensor:
    rows = kernels.shape[1]
    return (kernels.sum((1, 2)) - kernels.diagonal(dim1=1, dim2=2).sum(1)) / (rows * (rows - 1))
