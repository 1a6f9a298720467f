"""Whether new images differ at all from those that a detector was fitted to."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from da_core import Check
from da_core.data import Array
from da_core.data.images import image_statistics

from irg_sfod.boxes import Images

SHARES = np.linspace(0.01, 0.99, 99)
MOST_IMAGES, FALSE_ALARMS, MOST_DEMANDED = 1000, 0.01, 0.8
# Saving an image again moves its statistics by as much.
GREY_LEVEL = 1 / 255


@dataclass(frozen=True)
class Site:
    """The quantiles, at `SHARES`, of each statistic of colour and detail over `count` images. It holds no image."""

    quantiles: Array
    count: Array

    @classmethod
    def of(cls, images: Images) -> Self:
        rows = np.random.default_rng(0).permutation(len(images))[:MOST_IMAGES]
        return cls(np.quantile(image_statistics(images.take(rows).items), SHARES, axis=0), np.array([len(rows)]))

    def distance(self, other: Self) -> float:
        """Kolmogorov and Smirnov's, for the statistic that differs most: the share of images that have moved."""
        return max(self._lead(other), other._lead(self), 0)

    def _lead(self, other: Self) -> float:
        """How far the other's share of images below one of our quantiles exceeds our own."""
        below = (other.quantiles[:, None] < self.quantiles - GREY_LEVEL).sum(0)
        return float((np.append(0, SHARES)[below] - SHARES[:, None]).max())


def shifted(home: Site, target: Site, least: float) -> Check:
    """The distance must reach `least`, and more than chance gives to the largest of so many statistics."""
    tests, size = 2 * home.quantiles.shape[1], 1 / (1 / home.count.item() + 1 / target.count.item())
    by_chance = math.sqrt(math.log(tests / FALSE_ALARMS) / (2 * size))
    return Check(
        "shift",
        "The share of images by which colour or detail differs from the detector's own site",
        home.distance(target),
        # So few images that chance could explain any distance must still be able to show that they lie wholly apart.
        at_least=max(least, min(by_chance, MOST_DEMANDED)),
        objection="These images look like those that the detector was fitted to, so there is no shift to correct.",
    )
