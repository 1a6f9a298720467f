"""Noticing input that is unlike a model's own data, with a bounded rate of false alarms."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from da_core.data import Array
from da_core.data.chunks import chunks

LEAST_SAMPLES, MOST_SAMPLES, FOLDS, MOST_DIRECTIONS = 6, 1000, 5, 32
# The chance of a false alarm from each of the two tests, were samples independent. Real ones are not quite.
FALSE_ALARMS = 0.01
UNUSUAL, UNUSUAL_SHARE = 0.1, 0.5


@dataclass(frozen=True)
class Domain:
    """A low-rank Gaussian, and the sorted log distances from it of samples that were held out. It holds no sample."""

    centre: Array
    scale: Array
    directions: Array
    variances: Array
    held_out: Array

    @classmethod
    def of(cls, x: Array, groups: Sequence[str] | None = None) -> Self:
        """Whole groups are held out, since the next batch will come from other patients."""
        x, owners = np.asarray(x, np.float32), np.unique(groups or np.arange(len(x)), return_inverse=True)[1]
        folds = np.random.default_rng(0).permutation(len(x))[owners] if owners.max() >= FOLDS else np.arange(len(x))
        folds = np.unique(folds, return_inverse=True)[1] % FOLDS
        distances = [cls._fitted(x[folds != fold], x[:0])._distances(x[folds == fold]) for fold in range(FOLDS)]
        return cls._fitted(x, np.sort(np.concatenate(distances)))

    @classmethod
    def _fitted(cls, x: Array, held_out: Array) -> Self:
        from da_core.models.linalg import principal_directions

        centre, variance = x.mean(0), x.var(0)
        scale = np.sqrt(variance + (variance.mean() or 1))
        z = (x - centre) / scale
        basis = principal_directions(z, min(MOST_DIRECTIONS, len(x) // 10, x.shape[1] // 2))
        variances, turn = np.linalg.eigh((z @ basis).T @ (z @ basis) / len(z))
        rest = np.maximum((z.var(0).sum() - variances.sum()) / (x.shape[1] - len(variances)), 1e-4)
        return cls(centre, scale, basis @ turn, np.append(np.maximum(variances, rest), rest), held_out)

    def _distances(self, x: Array) -> Array:
        z = (np.asarray(x, np.float32) - self.centre) / self.scale
        along = np.square(z @ self.directions)
        across = np.maximum(np.square(z).sum(1) - along.sum(1), 0)
        return np.log1p(along @ (1 / self.variances[:-1]) + across / self.variances[-1])

    def sample(self, count: int, random: np.random.Generator) -> Array:
        along = random.normal(0, np.sqrt(self.variances[:-1] - self.variances[-1]), (count, len(self.variances) - 1))
        across = random.normal(0, np.sqrt(self.variances[-1]), (count, len(self.centre)))
        return self.centre + self.scale * (along @ self.directions.T + across)

    def rarity(self, x: Array) -> Array:
        """For each row, the chance that a new sample of this domain lies as far out.

        By rank, and among the farthest tenth by an exponential tail whose scale is uncertain.
        """
        known, distances = self.held_out, np.concatenate([self._distances(x[part]) for part in chunks(x)])
        tail = max(len(known) // 10, min(len(known) - 1, 10))
        start = known[-tail - 1]
        excess = np.maximum(distances - start, 0) / max((known[-tail:] - start).sum(), 1e-3)
        by_rank = (len(known) - np.searchsorted(known, np.minimum(distances, start)) + 1) / (len(known) + 1)
        return by_rank * (1 + excess) ** -tail


def unfamiliar_rows(x: Array, domains: Sequence[Domain]) -> Array:
    """The rows that are unlike all the domains, farthest first.

    One counts if even the oddest of so many would hardly lie that far out. Unusual ones count if they are most rows.
    """
    rarity = np.max([domain.rarity(x) for domain in domains], axis=0)
    known, unusual = min(len(domain.held_out) for domain in domains), int(np.sum(rarity < UNUSUAL))
    # The true share of unusual samples is known only as well as so few held-out ones tell it.
    random = np.random.default_rng(0)
    by_chance = random.binomial(len(x), random.beta(UNUSUAL * known + 1, (1 - UNUSUAL) * known, 10_000))
    most = unusual > max(UNUSUAL_SHARE * len(x), np.quantile(by_chance, 1 - FALSE_ALARMS))
    limit = UNUSUAL if most else FALSE_ALARMS / len(x)
    return np.argsort(rarity, kind="stable")[: np.sum(rarity < limit)]
