"""Divergence optimisation: the paper's algorithm, and its source-only twin."""

import math
from functools import partial

import numpy as np
import torch
from da_core.data import Array
from da_core.data.samples import Samples
from da_core.training import Trainer
from da_core.training.loading import on_device
from torch import Tensor
from torch.optim import SGD

from noisy_unida.paper import losses
from noisy_unida.paper.batches import batches
from noisy_unida.paper.networks import TwoHeads
from noisy_unida.recipes import Divergence


def boundary(settings: Divergence, classes: int) -> tuple[float, float]:
    """The threshold δ and the margin m. With few classes a margin of 1 would leave no sample below δ − m."""
    threshold = settings.threshold or math.log(classes)
    return threshold, min(1, threshold / 2) if settings.margin is None else settings.margin


class Updates:
    """The steps of one iteration, each on a source batch `x`, `y` and a target batch `t`, with a fresh forward pass."""

    def __init__(self, network: TwoHeads, settings: Divergence, noise_rate: float) -> None:
        self.network, self.settings, self.noise_rate = network, settings, noise_rate
        self.threshold, self.margin = boundary(settings, network.heads.weight.shape[1])
        self.of_features, self.of_heads = (
            SGD(part.parameters(), momentum=0.9, weight_decay=5e-4, nesterov=True, fused=True)
            for part in (network.features, network.heads)
        )

    def iterate(self, index: int, x: Tensor, y: Tensor, t: Tensor | None) -> dict[str, Tensor]:
        rate = self.settings.learning_rate * (1 + 10 * index / self.settings.steps) ** -0.75
        self.of_heads.param_groups[0]["lr"] = rate
        self.of_features.param_groups[0]["lr"] = rate * self.settings.feature_rate
        self.network.heads.rescale()
        if t is None or index <= self.settings.warm_up:
            return {"loss": self.warm_up(x, y, t)}
        loss, common = self.separate(x, y, t)
        divergence = self.maximise(x, y, t)
        for _ in range(self.settings.repeats if common.any() else 0):
            self.minimise(t, common)
        return {"loss": loss, "target_divergence": divergence, "share_common": common.float().mean()}

    def warm_up(self, x: Tensor, y: Tensor, t: Tensor | None) -> Tensor:
        loss = losses.cross_entropy(self.network(x), y).mean()
        if t is not None:
            apart = losses.entropy_separation(self.network(t), self.threshold, self.margin)
            loss = loss + self.settings.target_weight * apart
        return _descend(loss, self.of_features, self.of_heads)

    def separate(self, x: Tensor, y: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
        """Step A: fit the small-loss samples, and push target samples away from δ. Also gives those well below it."""
        source, target = self.network(x), self.network(t)
        divergence = losses.cross_divergence(target)
        apart = losses.divergence_separation(divergence, self.threshold, self.margin)
        apart = apart + losses.entropy_separation(target, self.threshold, self.margin)
        loss = self._source_loss(source, y) + self.settings.target_weight * apart
        return _descend(loss, self.of_features, self.of_heads), divergence.detach() < self.threshold - self.margin

    def maximise(self, x: Tensor, y: Tensor, t: Tensor) -> Tensor:
        """Step B: the heads disagree on the target as far as the source lets them."""
        with torch.no_grad():
            features = self.network.features(x), self.network.features(t)
        source, target = map(self.network.heads, features)
        divergence = losses.capped_divergence(losses.cross_divergence(target), self.threshold)
        _descend(self._source_loss(source, y) - self.settings.target_weight * divergence, self.of_heads)
        return divergence.detach()

    def minimise(self, t: Tensor, common: Tensor) -> None:
        """Step C: the features of the target's `common` samples move to where the heads agree."""
        divergence = losses.capped_divergence(losses.cross_divergence(self.network(t))[common], self.threshold)
        _descend(self.settings.target_weight * divergence, self.of_features)

    def _source_loss(self, log_p: Tensor, y: Tensor) -> Tensor:
        return losses.small_loss(log_p, y, self.noise_rate, self.settings.agreement_weight)


def optimise(
    updates: Updates, source: Samples, labels: Array, target: Samples | None, size: int, trainer: Trainer
) -> None:
    """Train in place. Without a target, every iteration is plain cross-entropy."""
    batch, steps, device = updates.settings.batch, updates.settings.steps + 1, trainer.device
    ladder, others = np.cumsum(1 / np.bincount(labels)[labels]), 0 if target is None else len(target)

    def drawn(index: int, domain: int) -> Array:
        """With replacement. The source's rows are balanced over the labels as given."""
        shares = np.random.default_rng([trainer.seed, index, domain]).random(batch)
        return (shares * others).astype(int) if domain else np.searchsorted(ladder, shares * ladder[-1])

    home = batches(source, partial(drawn, domain=0), steps, size, augment=True)
    away = None if target is None else batches(target, partial(drawn, domain=1), steps, size)

    def step(index: int) -> dict[str, Tensor]:
        x, y = on_device(home(index), device), on_device(labels[drawn(index, 0)], device)
        return updates.iterate(index, x, y, on_device(away(index), device) if away else None)

    updates.network.train()
    trainer.run("divergence", step, steps, [updates.network, updates.of_features, updates.of_heads])
    updates.network.eval()


def _descend(loss: Tensor, *optimisers: SGD) -> Tensor:
    for optimiser in optimisers:
        optimiser.zero_grad()
    loss.backward()
    for optimiser in optimisers:
        optimiser.step()
    return loss.detach()
