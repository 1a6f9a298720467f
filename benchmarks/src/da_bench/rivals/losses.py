"""The losses of the deep rivals. Those of TENT and SHOT-IM are gues's."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def coral(source: Tensor, target: Tensor) -> Tensor:
    """Deep CORAL: ‖C_S − C_T‖²_F / 4d², for the covariances of two batches with d columns."""
    return (source.T.cov() - target.T.cov()).square().mean() / 4


def adversarial(discriminator: nn.Module, source: Tensor, target: Tensor, strength: float) -> Tensor:
    """DANN: the discriminator learns to tell the domains apart. The features get its gradient times −`strength`."""
    both = torch.cat([source, target])
    logits = discriminator((1 + strength) * both.detach() - strength * both)[:, 0]
    return F.binary_cross_entropy_with_logits(logits, (torch.arange(len(both)) < len(source)).to(logits))


def centroid_labels(features: Tensor, probabilities: Tensor) -> Tensor:
    """SHOT's pseudo-labels: the nearest class centroid by cosine, from soft answers and then once more."""
    unit, weights = F.normalize(F.pad(features, (0, 1), value=1)), probabilities
    for _ in range(2):
        closeness = unit @ F.normalize(weights.T @ unit).T
        weights = F.one_hot(closeness.argmax(1), probabilities.shape[1]).to(unit)
    return weights.argmax(1)
