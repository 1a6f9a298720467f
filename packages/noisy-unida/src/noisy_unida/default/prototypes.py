"""Deciding by class prototypes. A sample is unknown when its nearest class is far, or hardly nearer than the next."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from da_core.data import Array
from da_core.models.array_api import by_chunks, namespace, rows_at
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
        flat, shape = np.concatenate(self.subclasses), (-1, *self.subclasses.shape[:2])
        local = by_chunks(lambda rows: namespace(rows).reshape(rows @ flat.T, shape).max(2), z, width=len(flat))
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
        return by_chunks(self._borrow, z, width=len(self.votes) * self.anchors.shape[1])

    def _borrow(self, z: Array) -> Array:
        votes = self.votes[: len(self.anchors)]
        voters = nearest(z, self.anchors, len(votes))
        anchors, consensus = (rows_at(table, voters, len(votes)) for table in (self.anchors, self.consensus))
        cosines = (anchors @ z[:, :, None])[:, :, 0]
        weights = votes * namespace(z).clip(cosines / self.closeness, 0, 1) ** 2
        borrowed = (weights[:, None, :] @ consensus)[:, 0, :]
        return unit(borrowed + (1 - weights.sum(1))[:, None] * z)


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
    xp = namespace(scores)
    apart = xp.sqrt(xp.maximum(1 - xp.sort(scores, axis=1)[:, -2:], 0))
    return apart[:, 1], apart[:, 0]
