"""What the method adds to a detector while it adapts. None of it is needed to detect."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class RelationGraph(nn.Module):
    """The instance relation graph over the N proposals of one image, whose features are N × width."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.key = nn.Linear(width, width), nn.Linear(width, width)
        widths = (width, max(width // 4, 1), max(width // 4, 1), width)
        layers = [nn.Linear(*pair) for pair in pairwise(widths)]
        for layer in layers:
            nn.init.xavier_normal_(layer.weight, gain=0.02)
            nn.init.zeros_(layer.bias)
        self.layers = nn.ModuleList(layers)

    def relations(self, features: Tensor) -> Tensor:
        """R = q(F) k(F)ᵀ, N × N."""
        return self.query(features) @ self.key(features).T

    def forward(self, features: Tensor, relations: Tensor) -> Tensor:
        """H ← ReLU(A H W + b), three times, with A_ij = R_ij² / Σ_l R_il²."""
        adjacency = F.normalize(relations, dim=1).square()
        for layer in self.layers:
            features = torch.relu(layer(adjacency @ features))
        return features


class GraphHeads(nn.Module):
    """The graph, and the two projections that the contrastive loss compares."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.graph = RelationGraph(width)
        self.anchor, self.other = (
            nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width)) for _ in range(2)
        )
