"""Two learners that label the target from the reference, and then from their own pseudo-labels.

Each is often wrong alone. They are made to be wrong in different ways, so that their consensus seldom is.
"""

from dataclasses import dataclass

import numpy as np
from da_core.data import Array
from da_core.models.linalg import class_means, one_hot, propagate, unit
from scipy import sparse
from scipy.linalg import solve_triangular
from scipy.special import softmax

ROUNDS = 10
# The head's log-probabilities keep this weight in every round, and a class's place at home counts as this many rows.
HEAD_VOTE, PRIOR_ROWS = 0.05, 3


@dataclass(frozen=True)
class Problem:
    """Both domains' rows, centred on the reference, after a first guess at the shift is undone.

    `classes` are the reference's, one-hot, and `mix` their shares. `logits` are the head's for the target, and `graph`
    links the target's neighbours.
    """

    reference: Array
    classes: Array
    mix: Array
    target: Array
    logits: Array
    graph: sparse.csr_array

    @property
    def sharpness(self) -> float:
        """Turns scores between 0 and 1 into logits. The winner must outweigh all its rivals, however many they are."""
        return 8 + max(float(np.log(len(self.mix) / 10)), 0)


def discriminant(problem: Problem, *, shrinkage: float, balance: float, drift: float) -> Array:
    """Class probabilities from linear discriminant analysis of both domains, on ever more of the target.

    A class holds its rows of both domains, so the directions in which they differ count as noise and fade (Wang and
    Breckon, 2020). `drift` is how far its centre follows the target's rows, from 0 to 1.
    """
    x, classes, y = problem.reference, problem.classes, problem.target
    probabilities, scatter, sums = softmax(problem.logits, axis=1), x.T @ x, classes.T @ x
    for step in range(1, ROUNDS + 1):
        chosen = _surest(probabilities, step / ROUNDS)
        rows, labels = y[chosen], one_hot(probabilities[chosen].argmax(1), len(sums))
        counts = classes.sum(0) + labels.sum(0)
        means = (sums + labels.T @ rows) / counts[:, None]
        axes = _discriminant_axes((scatter + rows.T @ rows - means.T * counts @ means) / counts.sum(), means, shrinkage)
        home, away = (_directions((domain - means.mean(0)) @ axes) for domain in (x, y))
        centres = class_means(home, classes)
        found = (probabilities.T @ away + PRIOR_ROWS * centres) / (probabilities.sum(0) + PRIOR_ROWS)[:, None]
        centres += drift * (found - centres)
        closeness = away @ centres.T - np.sum(centres**2, axis=1) / 2
        logits = 1.25 * problem.sharpness * closeness + HEAD_VOTE * problem.logits
        probabilities = propagate(problem.graph, _balanced(logits, problem.mix, balance), reach=0.5)
    return probabilities


def ridge(problem: Problem) -> Array:
    """Class probabilities from ridge regression on both domains. Each row is left out, so it never confirms itself."""
    x, y = (np.pad(unit(rows), [(0, 0), (0, 1)], constant_values=1) for rows in (problem.reference, problem.target))
    weighted = x.T * (problem.classes @ (problem.mix / problem.classes.mean(0)))  # a sample favours rare classes
    influence = y @ np.linalg.inv(weighted @ x + y.T @ y + np.eye(x.shape[1], dtype=x.dtype))
    leverage, known = np.sum(influence * y, axis=1, keepdims=True), weighted @ problem.classes
    probabilities = propagate(problem.graph, softmax(problem.logits, axis=1))
    for _ in range(ROUNDS):
        scores = (influence @ (known + y.T @ probabilities) - leverage * probabilities) / (1 - leverage)
        probabilities = propagate(problem.graph, _balanced(problem.sharpness * scores, problem.mix, 0.5))
    return probabilities


def _surest(probabilities: Array, share: float) -> Array:
    """The positions of the surest `share` of each class's rows, so that an easy class does not crowd out the rest."""
    labels = probabilities.argmax(1)
    order, counts = np.lexsort((-probabilities.max(1), labels)), np.bincount(labels)
    ranks = np.arange(len(order)) - np.repeat(counts.cumsum() - counts, counts)
    return order[ranks < share * counts[labels[order]]]


def _discriminant_axes(within: Array, means: Array, shrinkage: float) -> Array:
    """Columns that span the differences of the `means`, and give unit variance to the shrunk covariance `within`."""
    level = max(np.trace(within) / len(within), 1e-4 * means.var(0).mean(), 1e-12)  # classes may be single points
    factor = np.linalg.cholesky(within + shrinkage * level * np.eye(len(within), dtype=within.dtype))
    span = np.linalg.qr(solve_triangular(factor, (means[1:] - means[0]).T, lower=True))[0]
    return solve_triangular(factor.T, span)


def _directions(z: Array) -> Array:
    """Long rows are cut to length 1. Short ones keep theirs, since in a few dimensions length carries the class."""
    return z / np.sqrt(4 + np.sum(z**2, axis=1, keepdims=True))


def _balanced(logits: Array, mix: Array, strength: float) -> Array:
    """Probabilities whose mean is drawn towards `mix`, as in unbalanced transport: wholly at 1, and not at all at 0.

    A negative `strength` expects label shift instead, and favours the classes that seem to have grown.
    """
    odds, weights = softmax(logits, axis=1), np.ones_like(mix)
    for _ in range(10):
        weights = (mix / (np.mean(odds / (odds @ weights)[:, None], axis=0) + 1e-6)) ** strength
    return odds * weights / (odds @ weights)[:, None]
