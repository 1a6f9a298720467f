"""The trainable adapters, each starting at the identity, and the attention head for slides.

Adapters work on (y − centre) / scale; `export` folds that into a map on the user's own units.
"""

import torch
from da_core.data import Array
from torch import Tensor, nn

from fomo_shift.maps import Affine, Map, Residual


class LinearAdapter(nn.Module):
    """a(y) = y·W + b. W starts as I plus a small perturbation or, given a `rank`, is I + V·Uᵀ from U = 0."""

    def __init__(self, width: int, rank: int | None = None) -> None:
        super().__init__()
        noise = torch.randn(width, rank or width) / width**0.5
        self.matrix = nn.Parameter(noise if rank else torch.eye(width) + noise * 1e-3)
        self.up = nn.Parameter(torch.zeros(rank, width)) if rank else None
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, y: Tensor) -> Tensor:
        return (y @ self.matrix if self.up is None else y + y @ self.matrix @ self.up) + self.bias

    def export(self, centre: Array, scale: float) -> Map:
        matrix = self.matrix if self.up is None else torch.eye(len(centre)) + (self.matrix @ self.up).cpu()
        return Affine(centre, matrix.numpy(force=True), centre + scale * self.bias.numpy(force=True))


class MlpAdapter(nn.Module):
    """a(y) = y + ReLU(y·A + c)·B + b, with B = 0 at the start."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.inner, self.outer = nn.Linear(width, hidden), nn.Linear(hidden, width)
        nn.init.zeros_(self.outer.weight)
        nn.init.zeros_(self.outer.bias)

    def forward(self, y: Tensor) -> Tensor:
        return y + self.outer(self.inner(y).relu())

    def export(self, centre: Array, scale: float) -> Map:
        inner, bias, outer, offset = (parameter.numpy(force=True) for parameter in self.parameters())
        return Residual(centre, inner.T / scale, bias, outer.T * scale, offset * scale)


class AttentionMil(nn.Module):
    """Gated attention pooling (Ilse, Tomczak and Welling, 2018): one slide's tiles × width to its class logits."""

    def __init__(self, width: int, classes: int, hidden: int = 128) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(width, hidden), nn.ReLU())
        self.content, self.gate = nn.Linear(hidden, hidden // 2), nn.Linear(hidden, hidden // 2)
        self.attend, self.classify = nn.Linear(hidden // 2, 1), nn.Linear(hidden, classes)

    def forward(self, tiles: Tensor) -> Tensor:
        hidden = self.embed(tiles)
        attention = self.attend(self.content(hidden).tanh() * self.gate(hidden).sigmoid()).softmax(0)
        return self.classify(attention.T @ hidden)[0]
