"""Descending a loss on a recipe's schedule, and the augmented batches that it is measured on."""

from collections.abc import Callable, Iterable

import torch
from da_core.training import Stateful, Trainer
from da_core.training.loading import on_device
from torch import Tensor, nn

from olva.default.muon import Muon
from olva.model import Model
from olva.preprocessing.augmentation import augmented
from olva.recipes import Schedule

type Terms = dict[str, Tensor]
WARM_UP, KERNEL_RATE = 20, 7


def minimise(
    trainer: Trainer,
    stage: str,
    loss: Callable[[int], tuple[Tensor, Terms]],
    parameters: Iterable[nn.Parameter],
    schedule: Schedule,
    *state: Stateful,
) -> None:
    """`loss` gives a step's loss and the terms to plot. Under Muon, parameters other than 3 × 3 kernels get Adam."""
    parameters, rate, muon = list(parameters), schedule.learning_rate, schedule.optimiser == "muon"
    kernels = [p for p in parameters if muon and p.shape[2:] == (3, 3)]
    others = [p for p in parameters if not (muon and p.shape[2:] == (3, 3))]
    adam = torch.optim.Adam(others, rate, (0.9, 0.99 if kernels else 0.999), foreach=True)
    optimisers = [adam, Muon(kernels, KERNEL_RATE * rate)] if kernels else [adam]

    def step(index: int) -> Terms:
        total, terms = loss(index)
        total.backward()
        if muon:
            nn.utils.clip_grad_norm_(parameters, 2, foreach=True)
        factor = min((index + 1) / WARM_UP, 1, (1 - index / schedule.steps) / 0.7) if muon else 1
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = factor * optimiser.defaults["lr"]
            optimiser.step()
            optimiser.zero_grad()
        return terms

    trainer.run(stage, step, schedule.steps, [*state, *optimisers])


def batch(model: Model, x: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
    """Slices and their classes as augmented slices and masks on the model's device."""
    return augmented(
        on_device(x, model.device), on_device(classes, model.device), model.classes, model.recipe.augmentation
    )
