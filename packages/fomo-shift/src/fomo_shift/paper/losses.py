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
        return (_squared_distances(a, b) * (-0.5 / bandwidths[:, None, None] ** 2)).clamp(LEAST_EXPONENT, 0).exp()

    def within(a: Tensor) -> Tensor:
        return kernels(a, a).triu(1).sum((1, 2)) * 2 / (len(a) * (len(a) - 1))

    return within(x) + within(y) - 2 * kernels(x, y).mean((1, 2))


@torch.no_grad()
def choose_bandwidths(x: Tensor, y: Tensor, rule: str) -> Tensor:
    """Of the median distance times 2^j, for j = −3 … 3: all, the median, or (`dynamic`) that of the largest MMD²."""
    squares = _squared_distances(pooled := torch.cat([x, y]), pooled)
    median = squares[tuple(torch.triu_indices(len(pooled), len(pooled), 1))].median().clamp(min=1e-12).sqrt()
    grid = median * 2.0 ** torch.arange(-3, 4).to(median)
    if rule == "dynamic":
        return grid[mmd2(x, y, grid).argmax(0, keepdim=True)]
    return grid if rule == "multiple" else median


def _squared_distances(a: Tensor, b: Tensor) -> Tensor:
    """`torch.cdist` would take a root that we must undo, and its gradient costs more than the product."""
    return torch.addmm(torch.linalg.vecdot(a, a)[:, None] + torch.linalg.vecdot(b, b), a, b.T, alpha=-2)
