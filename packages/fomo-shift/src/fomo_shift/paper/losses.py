"""Squared maximum mean discrepancy under Gaussian kernels, k(u, v) = exp(−‖u − v‖² / 2σ²)."""

import torch
from torch import Tensor

# Below this exponent a kernel is zero for all purposes, and products with it would be subnormal, which is slow.
LEAST_EXPONENT = -50


def mmd2(x: Tensor, y: Tensor, bandwidths: Tensor) -> Tensor:
    """MMD² = E k(x, x′) + E k(y, y′) − 2·E k(x, y), one value a bandwidth.

    A row is never paired with itself: that would add 1/n + 1/m, and the smallest bandwidth would always win.
    """

    def kernels(a: Tensor, b: Tensor) -> Tensor:
        return (torch.cdist(a, b).square() / (-2 * bandwidths[:, None, None] ** 2)).clamp(min=LEAST_EXPONENT).exp()

    def within(a: Tensor) -> Tensor:
        return kernels(a, a).triu(1).sum((1, 2)) * 2 / (len(a) * (len(a) - 1))

    return within(x) + within(y) - 2 * kernels(x, y).mean((1, 2))


@torch.no_grad()
def choose_bandwidths(x: Tensor, y: Tensor, rule: str) -> Tensor:
    """Of the median distance times 2^j, for j = −3 … 3: all, the median, or (`dynamic`) that of the largest MMD²."""
    distances = torch.cdist(pooled := torch.cat([x, y]), pooled)
    median = distances[torch.ones_like(distances, dtype=torch.bool).triu(1)].median().clamp(min=1e-6)
    grid = median * 2.0 ** torch.arange(-3, 4).to(median)
    if rule == "dynamic":
        return grid[mmd2(x, y, grid).argmax(0, keepdim=True)]
    return grid if rule == "multiple" else median
