"""Holding structures to their size. A model's own masks say nothing about it, and self-training inflates it."""

import numpy as np
import torch
from da_core.data import Array

from olva.default.checks import Diagnosis
from olva.model import Model
from olva.preprocessing.slices import Slices

type Limits = dict[int, Array]
"""For a class, its most pixels in each of the target's first scans."""


def size_limits(model: Model, before: Diagnosis) -> Limits:
    """What the source model found; or more, as far as that was below the structure's size in the source."""
    names = list(model.structures)
    return {names.index(name) + 1: first / min(relative, 1) for name, (first, relative) in before.structures.items()}


@torch.no_grad()
def hold_sizes(model: Model, target: Slices, limits: Limits) -> None:
    """Lower each class's logit until it is within its limit in the median scan. A missed organ can still come back."""
    excess: dict[int, list[float]] = {index: [] for index in limits}
    for scan in range(max(map(len, limits.values()), default=0)):
        classes, odds = model.predict_slices(target.stack(scan)).contenders
        for index, limit in limits.items():
            if most := int(limit[scan]):
                own = odds[(classes == index) & (odds > 1)]
                excess[index].append(float(own.kthvalue(len(own) - most).values.log()) if len(own) > most else 0)
    for index, amounts in excess.items():
        model.network.structure_biases()[index - 1] -= float(np.median(amounts or 0))
