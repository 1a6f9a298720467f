"""What source training and adaptation share: the order of images, and optimiser steps that survive a bad batch."""

import math
from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn

from irg_sfod.recipes import Optimiser

WARM_UP = 0.08
# The authors' 70,000 steps warm up for 1,000, from a thousandth of the rate, and drop at 50,000.
RISE_UNTIL, RISE_FROM, DROP_AT = 1 / 70, 0.001, 5 / 7


def batches(images: int, steps: int, size: int) -> list[list[int]]:
    """The positions of each step's images, from one shuffled pass after another."""
    passes = math.ceil(steps * size / images)
    order = [index for _ in range(passes) for index in torch.randperm(images).tolist()][: steps * size]
    return [order[start : start + size] for start in range(0, len(order), size)]


class GuardedOptimiser:
    """An optimiser with its schedule. A step whose loss or gradient is not finite is skipped, and counted."""

    def __init__(self, network: nn.Module, settings: Optimiser, steps: int) -> None:
        self.weights = [weight for weight in network.parameters() if weight.requires_grad]
        self.settings, self.steps = settings, steps
        self.inner = (
            torch.optim.AdamW(self.weights, weight_decay=settings.decay, fused=True)
            if settings.kind == "adamw"
            else torch.optim.SGD(self.weights, momentum=0.9, weight_decay=settings.decay)
        )

    @property
    def skipped(self) -> float:
        """The share of all steps that were skipped. The count is kept in the group, which a checkpoint holds."""
        return self.inner.param_groups[0].get("skipped", 0) / self.steps

    def rate(self, index: int) -> float:
        done = index / self.steps
        factors = {
            "constant": 1,
            "drop": min(RISE_FROM + (1 - RISE_FROM) * done / RISE_UNTIL, 1) if done < DROP_AT else 0.1,
            "cosine": min((index + 1) / (WARM_UP * self.steps), (1 + math.cos(math.pi * done)) / 2),
        }
        return self.settings.rate * factors[self.settings.schedule]

    def step(self, index: int, losses: Callable[[], Mapping[str, Tensor]]) -> Mapping[str, Tensor]:
        """Descend on the sum of the losses and return them; or, having skipped, return none."""
        (group := self.inner.param_groups[0])["lr"] = self.rate(index)
        self.inner.zero_grad()
        try:
            terms = losses()
            total = torch.stack(list(terms.values())).sum()
            total.backward()
            sums = [weight.grad.sum() for weight in self.weights if weight.grad is not None]
            if not torch.stack([total, *sums]).isfinite().all():
                raise FloatingPointError
        except FloatingPointError:  # detectron2 raises it too, for proposals that are not finite
            group["skipped"] = group.get("skipped", 0) + 1
            return {}
        self.inner.step()
        return terms
