"""The paper's losses and its coupling. Maps are n × channels × rows × columns, and codes n × K."""

import torch
from torch import Tensor

PAPER_PIXELS = 256**2
"""The paper sums over pixels. Sums here are scaled to its slices, so that α and β hold at any resolution."""


def squared_error(maps: Tensor, wanted: Tensor) -> Tensor:
    """L_sq = (1/m) Σ_i ‖y_i − ŷ_i‖²."""
    return (maps - wanted).square().mean() * maps.shape[1] * PAPER_PIXELS


def dice_loss(maps: Tensor, wanted: Tensor) -> Tensor:
    """L_dice = Σ_c 1 − (2 Σ y_c ŷ_c + 1) / (Σ y_c + Σ ŷ_c + 1), with the inner sums over the whole batch."""
    shared, total = (part.mean((2, 3)).sum(0) * PAPER_PIXELS for part in (maps * wanted, maps + wanted))
    return (1 - (2 * shared + 1) / (total + 1)).sum()


def kl_divergence(mean: Tensor, log_variance: Tensor) -> Tensor:
    """L_KL = the mean over slices of ½ Σ_k μ_k² + exp(v_k) − v_k − 1."""
    return (mean.square() + log_variance.exp() - log_variance - 1).sum(1).mean() / 2


def squared_distances(a: Tensor, b: Tensor) -> Tensor:
    """C_ij = ‖a_i − b_j‖²."""
    return torch.addmm(a.square().sum(1, keepdim=True) + b.square().sum(1), a, b.T, alpha=-2).clamp(min=0)


def transport_loss(plan: Tensor, source: Tensor, target: Tensor) -> Tensor:
    """L_OT = Σ_ij γ_ij ‖z_i^s − z_j^t‖²."""
    return (plan * squared_distances(source, target)).sum()


@torch.no_grad()
def exact_plan(source: Tensor, target: Tensor) -> Tensor:
    """The optimal transport plan γ = argmin Σ γ_ij ‖s_i − t_j‖² with uniform marginals, by network simplex."""
    import ot  # takes a second, which predict should not pay

    cost = squared_distances(source, target).cpu().double().nan_to_num(0, 0).numpy()
    return torch.from_numpy(ot.emd([], [], cost, numItermax=10**7)).to(source)
