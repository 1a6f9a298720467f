"""The report's adapter: a linear map, trained with Adam on MMD, at the bandwidth where MMD is largest."""

from collections.abc import Iterable

import torch
from torch import Tensor


def mmd2(x: Tensor, y: Tensor, sigma: Tensor | float) -> Tensor:
    """The unbiased estimate, under a Gaussian kernel."""

    def kernel(a: Tensor, b: Tensor) -> Tensor:
        return torch.exp(-(torch.cdist(a, b) ** 2) / (2 * sigma**2))

    def within(a: Tensor) -> Tensor:
        k = kernel(a, a)
        return (k.sum() - k.trace()) / (len(a) * (len(a) - 1))

    return within(x) + within(y) - 2 * kernel(x, y).mean()


@torch.no_grad()
def bandwidth(x: Tensor, y: Tensor) -> Tensor:
    median = torch.pdist(torch.cat([x, y])).median()
    return max((median * 2.0**j for j in range(-3, 4)), key=lambda sigma: float(mmd2(x, y, sigma)))


def train(matrix: Tensor, batches: Iterable[tuple[Tensor, Tensor]], rate: float) -> tuple[Tensor, Tensor]:
    """W and b of y·W + b, after one step on each pair of a reference batch and a target batch."""
    matrix, bias = matrix.clone().requires_grad_(), torch.zeros(len(matrix), requires_grad=True)
    optimiser = torch.optim.Adam([matrix, bias], rate)
    for index, (x, y) in enumerate(batches):
        moved = y @ matrix + bias
        if index % 10 == 0:
            sigma = bandwidth(x, moved)
        optimiser.zero_grad()
        mmd2(x, moved, sigma).backward()
        optimiser.step()
    return matrix.detach(), bias.detach()
