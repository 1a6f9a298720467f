"""Muon, which needs a fraction of Adam's steps on a convolutional network."""

from collections.abc import Iterable

import torch
from da_core.models.devices import autocast
from torch import Tensor


class Muon(torch.optim.Optimizer):
    """Nesterov momentum with each kernel's update orthogonalised (Jordan et al., 2024).

    torch's and timm's always use bfloat16, which many CPUs emulate: torch's then costs as much as the network's passes.
    """

    def __init__(self, kernels: Iterable[Tensor], lr: float) -> None:
        super().__init__(kernels, {"lr": lr})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for kernel in group["params"]:
            if kernel.grad is not None:
                momentum = self.state[kernel].setdefault("momentum", torch.zeros_like(kernel)).lerp_(kernel.grad, 0.1)
                update = orthogonalised(kernel.grad.lerp(momentum, 0.9).flatten(1))
                kernel.mul_(1 - 0.05 * group["lr"]).sub_(update.view(kernel.shape), alpha=group["lr"])


def orthogonalised(matrix: Tensor) -> Tensor:
    """The same singular vectors, with singular values brought near 1 by Newton-Schulz iterations."""
    x = matrix / (matrix.norm() + 1e-7)
    with autocast(x.device):
        for _ in range(4):
            gram = x @ x.T
            x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.float()
