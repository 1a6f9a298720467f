"""A feature network G under two cosine heads. G is a timm backbone on pixels, or a small network on embeddings."""

import torch
from da_core.models.devices import autocast
from da_core.models.encoder import Encoder
from torch import Tensor, nn
from torch.nn.functional import normalize

TEMPERATURE = 0.05


class CosineHeads(nn.Module):
    """p_h = softmax(W_h·f / (0.05·‖f‖)). The two start differently, or they could never disagree."""

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(normalize(torch.randn(2, classes, width), dim=2))

    def forward(self, features: Tensor) -> Tensor:
        """N × width to log-probabilities, 2 × N × C."""
        return (normalize(features, dim=1) @ self.weight.mT / TEMPERATURE).log_softmax(2)

    @torch.no_grad()
    def rescale(self) -> None:
        normalize(self.weight, dim=2, out=self.weight)


class PixelFeatures(nn.Module):
    """Takes N × H × W × 3 pixels from 0 to 255."""

    def __init__(self, encoder: Encoder, *, pretrained: bool) -> None:
        super().__init__()
        self.backbone = encoder.backbone(pretrained)
        with torch.no_grad():
            self.width: int = self.backbone.eval()(torch.zeros(1, 3, encoder.size, encoder.size)).shape[1]
        self.to(memory_format=torch.channels_last)

    def forward(self, pixels: Tensor) -> Tensor:
        from da_core.models.backbones import normalised

        with autocast(pixels.device):
            return self.backbone(normalised(self.backbone, pixels)).float()


class RowFeatures(nn.Module):
    """A fixed projection, then a linear layer that starts as the identity, or an MLP."""

    centre: Tensor
    basis: Tensor

    def __init__(self, centre: Tensor, basis: Tensor, hidden: int | None) -> None:
        super().__init__()
        self.register_buffer("centre", centre)
        self.register_buffer("basis", basis)
        self.width = hidden or basis.shape[1]
        first = nn.Linear(basis.shape[1], self.width)
        self.layers = nn.Sequential(first, *([nn.ReLU(), nn.Linear(hidden, hidden)] if hidden else []))
        if not hidden:
            nn.init.eye_(first.weight)
            nn.init.zeros_(first.bias)

    def forward(self, rows: Tensor) -> Tensor:
        return self.layers((rows - self.centre) @ self.basis)


class TwoHeads(nn.Module):
    def __init__(self, features: PixelFeatures | RowFeatures, classes: int) -> None:
        super().__init__()
        self.features, self.heads = features, CosineHeads(features.width, classes)

    def forward(self, batch: Tensor) -> Tensor:
        return self.heads(self.features(batch))
