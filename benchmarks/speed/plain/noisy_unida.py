"""Divergence optimisation after its warm-up, with a fresh forward pass for each update. p₁ and p₂ are N × C."""

from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

LAMBDA, ETA, REPEATS = 0.1, 0.05, 4


def source_loss(log_p1: Tensor, log_p2: Tensor, y: Tensor, noise_rate: float) -> Tensor:
    fit = F.nll_loss(log_p1, y, reduction="none") + F.nll_loss(log_p2, y, reduction="none")
    kl = (log_p1.exp() * (log_p1 - log_p2)).sum(1) + (log_p2.exp() * (log_p2 - log_p1)).sum(1)
    return (fit + LAMBDA * kl).sort().values[: int((1 - noise_rate) * len(y))].mean()


def divergence(log_p1: Tensor, log_p2: Tensor) -> Tensor:
    return -(log_p1.exp() * log_p2).sum(1) - (log_p2.exp() * log_p1).sum(1)


def separation(log_p1: Tensor, log_p2: Tensor, delta: float, m: float) -> Tensor:
    """L_c + L_e."""
    c, p = divergence(log_p1, log_p2), (log_p1.exp() + log_p2.exp()) / 2
    near, entropy = c[c < 2 * delta], -(p * (p + 1e-5).log()).sum(1)
    by_divergence = (near - delta).abs().clamp(m, 2).mean() if len(near) else 0
    return -by_divergence - (entropy - delta / 2).abs().clamp(min=m / 2).mean()


def train(
    g: nn.Module,
    heads: Tensor,
    batches: Iterable[tuple[float, Tensor, Tensor, Tensor]],
    noise_rate: float,
    delta: float,
    m: float,
) -> None:
    """Train G in place, from the heads' weights, 2 × C × width. A batch is a learning rate, x, y and the target."""
    w1, w2 = (weight.detach().clone().requires_grad_() for weight in heads)
    of_g, of_heads = (
        torch.optim.SGD(weights, momentum=0.9, weight_decay=5e-4, nesterov=True)
        for weights in (list(g.parameters()), [w1, w2])
    )

    def log_p(features: Tensor) -> tuple[Tensor, Tensor]:
        unit = F.normalize(features) / 0.05
        return F.linear(unit, w1).log_softmax(1), F.linear(unit, w2).log_softmax(1)

    def descend(loss: Tensor, *optimisers: torch.optim.Optimizer) -> None:
        for optimiser in optimisers:
            optimiser.zero_grad()
        loss.backward()
        for optimiser in optimisers:
            optimiser.step()

    for rate, x, y, t in batches:
        of_heads.param_groups[0]["lr"], of_g.param_groups[0]["lr"] = rate, rate / 10
        w1.data, w2.data = F.normalize(w1.data), F.normalize(w2.data)
        source, target = log_p(g(x)), log_p(g(t))
        common = divergence(*target).detach() < delta - m
        descend(source_loss(*source, y, noise_rate) + ETA * separation(*target, delta, m), of_g, of_heads)

        with torch.no_grad():
            f_x, f_t = g(x), g(t)
        apart = divergence(*log_p(f_t)).clamp(max=2 * delta).mean()
        descend(source_loss(*log_p(f_x), y, noise_rate) - ETA * apart, of_heads)

        for _ in range(REPEATS if common.any() else 0):
            descend(ETA * divergence(*log_p(g(t)))[common].clamp(max=2 * delta).mean(), of_g)
