"""Label noise: finding the true classes behind noisy labels, with no noise rate given.

EM over a model in which a sample's features decide its class, and its class decides its label through a transition
matrix. What the features say about a sample is learned from other samples alone, and never from
those of its own patient, which would share a wrong label.
"""

from dataclasses import dataclass, replace

import numpy as np
from da_core.data import Array
from da_core.models.linalg import neighbour_graph, one_hot, propagate, unit
from scipy.optimize import linear_sum_assignment
from scipy.special import softmax

from noisy_unida.default.clustering import TREE_ROWS, class_clusters
from noisy_unida.default.pca import project, projection

NEIGHBOURS, ROUNDS, PRIOR_ROWS, FOLDS = 5, 8, 3, 10
SHARPNESS = (4, 6, 9, 13, 20, 30)
UNJUDGED = "The source's classes overlap too much to judge its labels, so they are taken as given."


@dataclass(frozen=True)
class Cleaned:
    """`posterior` is samples × true classes. `fit` is the mean log-likelihood of each label, given all the others.

    Labels are not `judged` where classes form no clusters: a wrong label then looks just like a hard sample.
    """

    labels: Array
    posterior: Array
    fit: float
    judged: bool = True

    @property
    def doubt(self) -> Array:
        """The probability that each label is wrong."""
        return 1 - self.posterior[np.arange(len(self.labels)), self.labels]

    @property
    def noise_rate(self) -> float:
        return float(self.doubt.mean())

    @property
    def transition(self) -> Array:
        """True classes × given labels; each row sums to one."""
        classes = self.posterior.shape[1]
        counts = self.posterior.T @ one_hot(self.labels, classes) + 1e-6 * np.eye(classes)
        return counts / counts.sum(1, keepdims=True)

    @property
    def suspects(self) -> Array:
        """The samples that more likely belong to another class, the most doubtful first."""
        rows = np.flatnonzero(self.posterior.argmax(1) != self.labels)
        return rows[np.argsort(self.posterior[rows, self.labels[rows]], kind="stable")]


class _Others:
    """What other groups say about each sample: the mean of a cross-validated ridge regression and its neighbours."""

    def __init__(self, z: Array, groups: Array) -> None:
        self.z, self.graph = z, neighbour_graph(z, NEIGHBOURS, groups)
        fold = np.random.default_rng(0).permutation(groups.max() + 1)[groups] % FOLDS
        self.folds = [np.flatnonzero(fold == index) for index in np.unique(fold)]
        width, self.solved = z.shape[1], np.empty_like(z)
        gram = z.T @ z + max(len(z) / width, 1) * np.eye(width, dtype=z.dtype)
        for rows in self.folds:
            self.solved[rows] = np.linalg.solve(gram - z[rows].T @ z[rows], z[rows].T).T

    def __call__(self, membership: Array) -> Array:
        centred = membership - (mean := membership.mean(0))
        total, ridge = self.z.T @ centred, np.empty_like(centred)
        for rows in self.folds:
            ridge[rows] = self.solved[rows] @ (total - self.z[rows].T @ centred[rows])
        return (ridge + mean + self.graph @ membership) / 2


def clean(x: Array, labels: Array, classes: int, groups: Array | None = None) -> Cleaned:
    """The best fit of three: the labels as they are, EM from the neighbours' labels, and EM from clusters."""
    z = unit(project(x, *projection(x)))
    others, given = _Others(z, owners(groups, len(z), classes)), one_hot(labels, classes)
    starts = [softmax(20 * propagate(others.graph, others.graph @ given, 0.5), axis=1)]
    if min(len(z), TREE_ROWS) >= 8 * classes:
        starts.append(one_hot(class_clusters(unit(propagate(others.graph, z, 0.5)), labels, classes), classes))
    as_given = Cleaned(labels, given, _explain(others(given), given)[1])
    best = max([as_given, *(_refine(start, labels, others) for start in starts)], key=lambda found: found.fit)
    found = one_hot(best.posterior.argmax(1), classes)
    agreement, chance = np.sum(found * (others.graph @ found)) / len(found), np.sum(found.mean(0) ** 2)
    return best if agreement >= (1 + chance) / 2 else replace(as_given, judged=False)


def owners(groups: Array | None, rows: int, classes: int) -> Array:
    """The groups, numbered from 0; or the rows, if groups are so few that a class has no other to speak for it."""
    if groups is None or len(np.unique(groups)) <= 3 * classes:
        return np.arange(rows)
    return np.unique(groups, return_inverse=True)[1]


def _refine(membership: Array, labels: Array, others: _Others) -> Cleaned:
    classes = membership.shape[1]
    given = one_hot(labels, classes)
    for _ in range(ROUNDS):
        # Each class takes a name of its own, even where two have the same commonest label.
        membership = membership[:, linear_sum_assignment(given.T @ membership, maximize=True)[1]]
        counts = membership.T @ given
        kept = np.trace(counts) / len(labels)
        counts += PRIOR_ROWS * np.where(np.eye(classes), kept, (1 - kept) / (classes - 1)) + 1e-3
        membership, fit = _explain(others(membership), (counts / counts.sum(1, keepdims=True)).T[labels])
    return Cleaned(labels, membership, fit)


def _explain(scores: Array, label_chance: Array) -> tuple[Array, float]:
    """The posterior and its fit, at the sharpness of `scores` that fits best. `label_chance` is p(label | class)."""

    def joint(sharpness: float) -> Array:
        return softmax(sharpness * scores, axis=1) * label_chance + 1e-30

    fit, sharpness = max((float(np.log(joint(value).sum(1)).mean()), value) for value in SHARPNESS)
    best = joint(sharpness)
    return best / best.sum(1, keepdims=True), fit
