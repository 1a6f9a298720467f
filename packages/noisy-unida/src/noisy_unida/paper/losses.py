"""The losses of Yu, Hashimoto and Ushiku (2021).

`log_p` is 2 × N × C: the log-probabilities of both heads. δ is `threshold` and m is `margin`.
"""

from torch import Tensor
from torch.nn.functional import nll_loss


def cross_entropy(log_p: Tensor, labels: Tensor) -> Tensor:
    """−log p₁[y] − log p₂[y], for each sample."""
    return nll_loss(log_p.sum(0), labels, reduction="none")


def symmetric_kl(log_p: Tensor) -> Tensor:
    """KL(p₁‖p₂) + KL(p₂‖p₁), for each sample."""
    return (log_p.exp() * (log_p - log_p.flip(0))).sum((0, 2))


def small_loss(log_p: Tensor, labels: Tensor, noise_rate: float, agreement_weight: float) -> Tensor:
    """L_s: the mean of cross-entropy + λ·symmetric KL over the ⌊(1 − ρ)·N⌋ samples where it is least."""
    losses = cross_entropy(log_p, labels) + agreement_weight * symmetric_kl(log_p)
    kept = int((1 - noise_rate) * len(labels) + 1e-9)  # 0.1 × 10 must not floor to 0
    return losses.topk(kept, largest=False).values.sum() / max(kept, 1)


def cross_divergence(log_p: Tensor) -> Tensor:
    """c = H(p₁, p₂) + H(p₂, p₁), for each sample. Disagreement and uncertainty both raise it."""
    return -(log_p.exp() * log_p.flip(0)).sum((0, 2))


def divergence_separation(divergence: Tensor, threshold: float, margin: float) -> Tensor:
    """L_c = −mean of clip(|c − δ|, m, 2) over the samples with c < 2δ."""
    return -_mean_where((divergence - threshold).abs().clamp(margin, 2), divergence < 2 * threshold)


def entropy_separation(log_p: Tensor, threshold: float, margin: float) -> Tensor:
    """L_e = −mean of max(|e − δ/2|, m/2), where e is the entropy of (p₁ + p₂)/2."""
    p = log_p.exp().mean(0)
    entropy = -(p * (p + 1e-5).log()).sum(1)
    return -(entropy - threshold / 2).abs().clamp(min=margin / 2).mean()


def capped_divergence(divergence: Tensor, threshold: float) -> Tensor:
    """The mean of min(c, 2δ)."""
    return divergence.clamp(max=2 * threshold).mean()


def _mean_where(values: Tensor, chosen: Tensor) -> Tensor:
    """Zero, with no gradient, when nothing is chosen."""
    return (values * chosen).sum() / chosen.sum().clamp(min=1)
