"""A feature network G under two cosine heads. G is a timm backbone on pixels, or a small network on embeddings."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import torch
from da_core.models.devices import autocast
from da_core.models.encoder import Encoder
from torch import Tensor, nn
from torch.nn.functional import linear, normalize

TEMPERATURE = 0.05


class Trace(NamedTuple):
    """A pass through G: its features, and the function from a gradient in them to those in G's weights."""

    features: Tensor
    backward: Callable[[Tensor], Sequence[Tensor]]

    @classmethod
    def by_autograd(cls, features: Tensor, network: nn.Module) -> "Trace":
        return cls(
            features.detach(), partial(torch.autograd.grad, features, trainable(network), materialize_grads=True)
        )


class CosineHeads(nn.Module):
    """p_h = softmax(W_h·f / (0.05·‖f‖)). The two start differently, or they could never disagree."""

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(normalize(torch.randn(2, classes, width), dim=2))

    def forward(self, features: Tensor) -> Tensor:
        """N × width to log-probabilities, 2 × N × C."""
        return (_products(normalize(features, dim=1), self.weight) / TEMPERATURE).log_softmax(2)

    @torch.inference_mode()
    def pulled_back(self, features: Tensor, of_logits: Callable[[Tensor], Tensor]) -> Tensor:
        """A loss's gradient in the features. `of_logits` takes the log-probabilities to its gradient in the logits."""
        lengths = torch.linalg.vector_norm(features, dim=1, keepdim=True).clamp_(min=1e-12)
        unit, weight = features / lengths, self.weight / TEMPERATURE
        gradient = torch.bmm(of_logits(_products(unit, weight).log_softmax(2)), weight).sum(0)
        return gradient.addcmul_(unit, (unit * gradient).sum(1, keepdim=True), value=-1).div_(lengths)

    @torch.no_grad()
    def rescale(self) -> None:
        normalize(self.weight, dim=2, out=self.weight)


class PixelFeatures(nn.Module):
    """Takes N × H × W × 3 pixels from 0 to 255."""

    def __init__(self, encoder: Encoder, *, pretrained: bool) -> None:
        from da_core.models.backbones import load_backbone

        super().__init__()
        self.backbone = load_backbone(encoder.name, encoder.size, pretrained=pretrained)
        with torch.no_grad():
            self.width: int = self.backbone.eval()(torch.zeros(1, 3, encoder.size, encoder.size)).shape[1]
        self.to(memory_format=torch.channels_last)

    def fixed(self, pixels: Tensor) -> Tensor:
        from da_core.models.backbones import normalised

        return normalised(self.backbone, pixels)

    def learnt(self, x: Tensor) -> Tensor:
        with autocast(x.device):
            return self.backbone(x).float()

    def traced(self, x: Tensor) -> Trace:
        return Trace.by_autograd(self.learnt(x), self)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.learnt(self.fixed(pixels))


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

    def fixed(self, rows: Tensor) -> Tensor:
        return (rows - self.centre) @ self.basis

    def learnt(self, x: Tensor) -> Tensor:
        return self.layers(x)

    def traced(self, x: Tensor) -> Trace:
        if len(self.layers) > 1:
            return Trace.by_autograd(self.learnt(x), self)
        with torch.no_grad():  # for one small layer, autograd would cost more than the arithmetic
            return Trace(self.learnt(x), lambda gradient: (gradient.T @ x, gradient.sum(0)))

    def forward(self, rows: Tensor) -> Tensor:
        return self.learnt(self.fixed(rows))


class TwoHeads(nn.Module):
    def __init__(self, features: PixelFeatures | RowFeatures, classes: int) -> None:
        super().__init__()
        self.features, self.heads = features, CosineHeads(features.width, classes)


def trainable(network: nn.Module) -> list[Tensor]:
    return [weight for weight in network.parameters() if weight.requires_grad]


@contextmanager
def counted_twice(network: nn.Module) -> Iterator[None]:
    """One pass inside leaves batch normalisation's running statistics as two equal passes would."""
    norms = [layer for layer in network.modules() if isinstance(layer, nn.BatchNorm2d)]
    momenta = [(layer, layer.momentum) for layer in norms if layer.momentum and layer.training]
    for layer, momentum in momenta:
        layer.momentum = 1 - (1 - momentum) ** 2
        layer.get_buffer("num_batches_tracked").add_(1)
    yield
    for layer, momentum in momenta:
        layer.momentum = momentum


def _products(rows: Tensor, weight: Tensor) -> Tensor:
    """Both heads in one matrix product: 2 × N × C."""
    return linear(rows, weight.flatten(0, 1)).view(-1, *weight.shape[:2]).transpose(0, 1)
