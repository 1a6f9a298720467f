"""The generator's losses, each averaged over the batch."""

from torch import Tensor


def divergence(mean: Tensor, log_variance: Tensor) -> Tensor:
    """KL = ½ Σ_k (μ_k² + e^{v_k} − v_k − 1): how far the code lies from a standard normal."""
    return (mean**2 + log_variance.exp() - log_variance - 1).sum(1).mean() / 2


def reconstruction(edited: Tensor, target: Tensor) -> Tensor:
    """R = ½ Σ (x̂ − g)², summed over pixels and channels. A mean would be 150,528 times weaker."""
    return (edited - target).square().flatten(1).sum(1).mean() / 2
