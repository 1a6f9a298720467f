"""Divergence optimisation: the paper's algorithm, and its source-only twin."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from da_core.data import Array
from da_core.data.samples import Samples
from da_core.training import Trainer
from torch import Tensor, nn

from noisy_unida import losses
from noisy_unida.batches import load_batch
from noisy_unida.networks import RowFeatures, Trace, TwoHeads, counted_twice, trainable
from noisy_unida.recipes import Divergence

_SGD: dict[str, Any] = {"momentum": 0.9, "weight_decay": 5e-4, "nesterov": True}
_SGD |= {"dampening": 0, "maximize": False, "is_first_step": False}


def boundary(settings: Divergence, classes: int) -> tuple[float, float]:
    """The threshold δ and the margin m. With few classes a margin of 1 would leave no sample below δ − m."""
    threshold = settings.threshold or math.log(classes)
    return threshold, min(1, threshold / 2) if settings.margin is None else settings.margin


class Nesterov:
    """SGD with the paper's momentum and decay. On embeddings, the bookkeeping of torch's class outlasts the step."""

    def __init__(self, part: nn.Module) -> None:
        self.weights = trainable(part)
        self.momenta, self.rate = [torch.zeros_like(weight) for weight in self.weights], 0.0

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor]) -> None:
        # The fused kernel pairs values by their place in memory.
        laid_out = [
            g if g.stride() == w.stride() else torch.empty_like(w).copy_(g)
            for w, g in zip(self.weights, gradients, strict=True)
        ]
        torch._fused_sgd_(self.weights, laid_out, self.momenta, lr=self.rate, **_SGD)

    def state_dict(self) -> list[Tensor]:
        return self.momenta

    def load_state_dict(self, state: list[Tensor]) -> None:
        for momentum, saved in zip(self.momenta, state, strict=True):
            momentum.copy_(saved)


@dataclass
class Updates:
    """The steps of one iteration, each on a source batch `x`, `y` and a target batch `t`.

    `iterate` takes batches as they are loaded, and the steps take them past the part of G that never learns.
    """

    network: TwoHeads
    settings: Divergence
    noise_rate: float

    def __post_init__(self) -> None:
        self.features, self.heads = self.network.features, self.network.heads
        self.threshold, self.margin = boundary(self.settings, self.heads.weight.shape[1])
        self.of_features, self.of_heads = Nesterov(self.features), Nesterov(self.heads)

    def iterate(self, index: int, x: Tensor, y: Tensor, t: Tensor | None) -> dict[str, Tensor]:
        self.of_heads.rate = self.settings.learning_rate * (1 + 10 * index / self.settings.steps) ** -0.75
        self.of_features.rate = self.of_heads.rate * self.settings.feature_rate
        self.heads.rescale()
        x, t = self.features.fixed(x), None if t is None else self.features.fixed(t)
        if t is None or index <= self.settings.warm_up:
            return {"loss": self.warm_up(x, y, t)}
        loss, common = self.separate(x, y, t)
        repeats = self.settings.repeats if common.any() else 0
        with torch.no_grad():
            source = self.features.learnt(x)
        # Step B leaves G as it is, so its pass over the target is also the first of step C.
        with counted_twice(self.features) if repeats else torch.no_grad():
            target = self.features.traced(t)
        divergence, chosen = self.maximise(source, y, target.features), common.float()
        weights = chosen * (self.settings.target_weight / chosen.sum())
        for repeat in range(repeats):
            self.minimise(self.features.traced(t) if repeat else target, weights)
        return {"loss": loss, "target_divergence": divergence, "share_common": chosen.mean()}

    def warm_up(self, x: Tensor, y: Tensor, t: Tensor | None) -> Tensor:
        if t is None:
            return self._descend(losses.cross_entropy(self.heads(self.features.learnt(x)), y).mean())
        source, log_p = self._log_p(x, t)
        apart = losses.entropy_separation(log_p, self.threshold, self.margin)
        return self._descend(losses.cross_entropy(source, y).mean().add(apart, alpha=self.settings.target_weight))

    def separate(self, x: Tensor, y: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
        """Step A: fit the small-loss samples, and push target samples away from δ. Also gives those well below it."""
        source, log_p = self._log_p(x, t)
        divergence = losses.cross_divergence(log_p)
        apart = losses.divergence_separation(divergence, self.threshold, self.margin)
        apart = apart + losses.entropy_separation(log_p, self.threshold, self.margin)
        loss = self._descend(self._source_loss(source, y).add(apart, alpha=self.settings.target_weight))
        return loss, divergence.detach() < self.threshold - self.margin

    def maximise(self, source: Tensor, y: Tensor, target: Tensor) -> Tensor:
        """Step B, on G's features: the heads disagree on the target as far as the source lets them."""
        home, away = self.heads(torch.cat([source, target])).split([len(source), len(target)], 1)
        divergence = losses.capped_divergence(losses.cross_divergence(away), self.threshold)
        loss = self._source_loss(home, y).sub(divergence, alpha=self.settings.target_weight)
        self.of_heads.step(torch.autograd.grad(loss, self.of_heads.weights))
        return divergence.detach()

    def minimise(self, target: Trace, weights: Tensor) -> None:
        """Step C: the features of target samples move to where the heads agree, each as its weight in the loss says."""
        of_logits = partial(losses.capped_divergence_gradient, threshold=self.threshold, weights=weights)
        self.of_features.step(target.backward(self.heads.pulled_back(target.features, of_logits)))

    def _log_p(self, x: Tensor, t: Tensor) -> Sequence[Tensor]:
        """Images pass one domain at a time, since batch normalisation mixes those of a batch."""
        batches = [torch.cat([x, t])] if isinstance(self.features, RowFeatures) else [x, t]
        return self.heads(torch.cat([self.features.learnt(batch) for batch in batches])).split([len(x), len(t)], 1)

    def _source_loss(self, log_p: Tensor, y: Tensor) -> Tensor:
        return losses.small_loss(log_p, y, self.noise_rate, self.settings.agreement_weight)

    def _descend(self, loss: Tensor) -> Tensor:
        weights = [*self.of_features.weights, self.heads.weight]
        *of_features, of_heads = torch.autograd.grad(loss, weights, materialize_grads=True)
        self.of_features.step(of_features)
        self.of_heads.step([of_heads])
        return loss.detach()


def optimise(
    updates: Updates, source: Samples, labels: Array, target: Samples | None, size: int, trainer: Trainer
) -> None:
    """Train in place. Without a target, every iteration is plain cross-entropy."""
    batch, device = updates.settings.batch, trainer.device
    # Balanced over the labels as given, with replacement.
    ladder, y = torch.from_numpy(np.cumsum(1 / np.bincount(labels)[labels])), torch.from_numpy(labels)

    def step(index: int) -> dict[str, Tensor]:
        rows = torch.searchsorted(ladder, torch.rand(batch, dtype=ladder.dtype) * ladder[-1])
        x = load_batch(source, rows, size, augment=True).to(device)
        t = None if target is None else load_batch(target, torch.randint(len(target), (batch,)), size).to(device)
        return updates.iterate(index, x, y[rows].to(device), t)

    updates.network.train()
    trainer.run(
        "divergence", step, updates.settings.steps + 1, [updates.network, updates.of_features, updates.of_heads]
    )
    updates.network.eval()
