"""Deciding by class prototypes. A sample is unknown when its nearest class is far, or hardly nearer than the next."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from da_core.data import Array
from da_core.data.chunks import chunks
from da_core.models.linalg import nearest, unit

from noisy_unida.default.pca import coordinates


@dataclass(frozen=True)
class Space:
    """Rows of unit length, in which what varies within a class counts less."""

    centre: Array
    basis: Array
    whitening: Array
    shift: Array

    def __call__(self, x: Array) -> Array:
        return unit(coordinates(x, self.centre, self.basis) @ self.whitening - self.shift)


@dataclass(frozen=True)
class Classes:
    """`means` is classes × width. `subclasses` is classes × clusters × width, padded with the class's mean."""

    means: Array
    subclasses: Array

    def __call__(self, z: Array) -> Array:
        """For each class, the average of two cosines: to its mean, and to its nearest subclass."""
        flat, shape = np.vstack(self.subclasses), (-1, *self.subclasses.shape[:2])
        local = np.vstack([(z[part] @ flat.T).reshape(shape).max(2) for part in chunks(z, len(flat))])
        return (z @ self.means.T + local) / 2


@dataclass(frozen=True)
class Neighbours:
    """A row borrows from the `consensus` of its nearest `anchors`, by `votes`: one weight for each rank.

    It borrows less from an anchor beyond the cosine `closeness`, so that a new kind of thing stays what it is.
    """

    anchors: Array
    consensus: Array
    votes: Array
    closeness: Array

    def __call__(self, z: Array) -> Array:
        parts = (z[part] for part in chunks(z, len(self.votes) * z.shape[1]))
        return np.vstack([self._borrow(rows, nearest(rows, self.anchors, len(self.votes))) for rows in parts])

    def _borrow(self, z: Array, voters: Array) -> Array:
        cosines = np.einsum("nd,nkd->nk", z, self.anchors[voters])
        weights = self.votes[: voters.shape[1]] * np.clip(cosines / self.closeness, 0, 1) ** 2
        return unit(np.einsum("nk,nkd->nd", weights, self.consensus[voters]) + (1 - weights.sum(1))[:, None] * z)


@dataclass(frozen=True)
class Threshold:
    """A row is unknown if its distance to its class has gone `slack` of the way from `typical` to the next class's.

    The next class is as far as the row's own would be if the model did not know it.
    """

    typical: Array
    slack: Array

    def __call__(self, scores: Array) -> Array:
        first, second = distances(scores)
        return first - self.typical - self.slack * (second - self.typical)


@dataclass(frozen=True)
class Prototypes:
    """Each row's result depends on that row alone. A source-only model has no `neighbours`."""

    space: Space
    classes: Classes
    threshold: Callable[[Array], Array]
    neighbours: Neighbours | None = None

    def place(self, x: Array) -> Array:
        return self.neighbours(self.space(x)) if self.neighbours else self.space(x)

    def judge(self, placed: Array) -> tuple[Array, Array]:
        """A score for each class, and how far each sample lies past the threshold of "unknown"."""
        scores = self.classes(placed)
        return scores, self.threshold(scores)


def distances(scores: Array) -> tuple[Array, Array]:
    """To each row's nearest class and to the next. Between unit rows, √(1 − cosine) is in proportion to distance."""
    second, first = np.sqrt(np.maximum(1 - np.partition(scores, -2, axis=1)[:, -2:], 0)).T
    return first, second
