"""The source-only model, and a rehearsal of it on source samples that it has not seen."""

from dataclasses import dataclass

import numpy as np
from da_core.data import Array
from da_core.models.linalg import class_means, power, shrunk_covariance, unit

from noisy_unida.default.clustering import subclass_means
from noisy_unida.default.label_noise import owners
from noisy_unida.default.pca import coordinates, projection, within_basis
from noisy_unida.default.prototypes import Classes, Prototypes, Space, Threshold, distances

FOLDS = 4
# Wider than an adapted model's, because the next site will lie further from the classes than the source does.
SLACK = 2 / 3
# Short of full whitening, -0.5, which would mute the directions in which new classes differ.
WHITENING = -0.35


@dataclass(frozen=True)
class Rehearsal:
    """`membership` and `held_out` are samples × classes. The latter are scores from models fitted without the row."""

    features: Array
    membership: Array
    prototypes: Prototypes
    held_out: Array


def fit_source(x: Array, membership: Array, groups: Array | None = None) -> Rehearsal:
    centre, basis = projection(x)
    rows, held_out = coordinates(x, centre, basis), np.zeros_like(membership)

    def fit(seen: Array) -> tuple[Array, Classes]:
        whitening = power(within_classes(rows[seen], membership[seen]), WHITENING)
        return whitening, fit_classes(rows[seen] @ whitening, membership[seen])

    fold = _folds(membership, groups)
    for index in np.unique(fold):
        whitening, classes = fit(fold != index)
        held_out[fold == index] = classes(unit(rows[fold == index] @ whitening))
    whitening, classes = fit(fold >= 0)
    space = Space(centre, basis, whitening, np.zeros_like(rows[0]))
    return Rehearsal(x, membership, Prototypes(space, classes, fit_threshold(held_out, SLACK)), held_out)


def within_classes(rows: Array, membership: Array) -> Array:
    """The shrunk covariance of `coordinates` about their classes' means."""
    return shrunk_covariance(within_basis(rows - membership @ class_means(rows, membership)))


def fit_classes(rows: Array, membership: Array) -> Classes:
    z, labels = unit(within_basis(rows)), membership.argmax(1)
    means = unit(class_means(z, membership))
    found = [unit(subclass_means(z[labels == label])) for label in range(len(means))]
    subclasses = np.repeat(means[:, None], 1 + max(map(len, found)), axis=1)
    for padded, own in zip(subclasses, found, strict=True):
        padded[: len(own)] = own
    return Classes(means, subclasses)


def fit_threshold(scores: Array, slack: float) -> Threshold:
    return Threshold(np.array(distances(scores)[0].mean()), np.array(slack, np.float32))


def _folds(membership: Array, groups: Array | None) -> Array:
    """Groups stay whole, and each class is dealt evenly."""
    labels = membership.argmax(1)
    owner = owners(groups, len(labels), membership.shape[1])
    label_of = labels[np.unique(owner, return_index=True)[1]]
    order = np.lexsort((np.random.default_rng(0).random(len(label_of)), label_of))
    return np.argsort(order)[owner] % FOLDS
