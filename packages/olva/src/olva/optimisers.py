"""Taking steps: Adam as in the paper, or Muon, which needs a fraction of the steps on a convolutional network."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from olva.recipes import Schedule


class Muon(torch.optim.Optimizer):
    """Nesterov momentum with each kernel's update orthogonalised (Jordan et al., 2024).

    torch's own takes only matrices and works in bfloat16, which most CPUs emulate slowly.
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
    for _ in range(4):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


class Descent:
    """A schedule's optimisers. Under Muon, parameters other than 3 × 3 kernels get Adam at the stated rate."""

    WARM_UP, KERNEL_RATE = 20, 7

    def __init__(self, parameters: Iterable[nn.Parameter], schedule: Schedule) -> None:
        self.parameters, self.schedule = list(parameters), schedule
        kernels = [p for p in self.parameters if p.shape[2:] == (3, 3) and schedule.optimiser == "muon"]
        others = [p for p in self.parameters if all(p is not kernel for kernel in kernels)]
        rate = schedule.learning_rate
        self.optimisers: list[torch.optim.Optimizer] = [
            torch.optim.Adam(others, rate, (0.9, 0.99 if kernels else 0.999), foreach=True),
            *([Muon(kernels, self.KERNEL_RATE * rate)] if kernels else []),
        ]

    def step(self, loss: Tensor, index: int) -> None:
        loss.backward()
        factor = 1.0
        if self.schedule.optimiser == "muon":
            nn.utils.clip_grad_norm_(self.parameters, 2, foreach=True)
            factor = min((index + 1) / self.WARM_UP, 1, (1 - index / self.schedule.steps) / 0.7)
        for optimiser in self.optimisers:
            optimiser.param_groups[0]["lr"] = factor * optimiser.defaults["lr"]
            optimiser.step()
            optimiser.zero_grad()
